import subprocess

import gobblin


def fetch(region: str, page: int) -> list[str]:
    """Stands in for an API that has ten pages."""
    return [f"{region}-{page}-{row}" for row in range(100)] if page < 10 else []


def next_page(region: str) -> int:
    printed = subprocess.check_output(["gobblin", "cursor", "orders", "--task", region], text=True)
    return int(printed or 0)


for region in ["eu", "us"]:
    with gobblin.task(region) as task:
        page = next_page(region)
        while rows := fetch(region, page):
            print(*rows, sep="\n", flush=True)
            task.add_records(len(rows))
            page += 1
            task.checkpoint(page)
