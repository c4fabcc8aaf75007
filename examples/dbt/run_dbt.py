"""Runs dbt, and reports each model, seed, snapshot and test as a task.

gobblin exec --job shop -- python run_dbt.py build
"""

import sys
from typing import Any

import gobblin
from dbt.cli.main import dbtRunner

running: dict[str, gobblin.Task] = {}


def report(event: Any) -> None:
    if event.info.name == "NodeStart":
        node = event.data.node_info
        running[node.unique_id] = gobblin.task(f"{node.resource_type} {node.node_name}").start()
    elif event.info.name == "NodeFinished":
        end(running.pop(event.data.node_info.unique_id), event.data.run_result)


def end(task: gobblin.Task, result: Any) -> None:
    if "rows_affected" in result.adapter_response:
        task.add_records(max(int(result.adapter_response["rows_affected"]), 0))
    if result.num_failures:
        task.count("failing rows", result.num_failures)
    if result.status == "skipped":
        task.cancel("skipped, as a model or a test before it has failed")
        return
    if result.status not in ("success", "pass", "warn", "no-op"):
        task.fail(result.message)
    task.end()


if __name__ == "__main__":
    outcome = dbtRunner(callbacks=[report]).invoke(sys.argv[1:])
    if outcome.exception:
        raise outcome.exception
    sys.exit(0 if outcome.success else 1)
