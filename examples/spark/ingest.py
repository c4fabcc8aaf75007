"""Shards `ingest` over Spark's partitions, as one run. With `ingest` on each executor's PATH:

gobblin exec --job ingest -- spark-submit examples/spark/ingest.py FOLDER
"""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyspark import SparkContext, TaskContext

PARTITIONS = 4

# Spark tells a piped program neither its partition nor its attempt, so the first line does.
WORKER = (
    "read -r GOBBLIN_WORKER GOBBLIN_ATTEMPT; export GOBBLIN_WORKER GOBBLIN_ATTEMPT; "
    r"xargs --delimiter='\n' --no-run-if-empty ingest"
)


def with_heading(files: Iterable[str]) -> Iterator[str]:
    context = TaskContext.get()
    assert context is not None
    yield f"partition-{context.partitionId()} {context.attemptNumber() + 1}"
    yield from files


def main(folder: Path) -> None:
    files = sorted(str(path) for path in folder.resolve().rglob("*") if path.is_file())
    # `pipe` passes no environment unless it is given one, and ignores exit codes unless asked.
    wanted = ("GOBBLIN_", "OTEL_", "TRACEPARENT", "TRACESTATE", "PATH", "HOME")
    env = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
    # With `spark.speculation`, the attempt that counts need not be the last.
    env["GOBBLIN_SPECULATIVE"] = "true"
    with SparkContext(appName="ingest") as spark:
        shards = spark.parallelize(files, PARTITIONS).mapPartitions(with_heading)
        shards.pipe(shlex.join(["sh", "-c", WORKER]), env=env, checkCode=True).count()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
