#!/usr/bin/env bash
# One element of an array: it ingests its share of the files in a folder. With `ingest` on the PATH:
#
#     gobblin exec --job ingest -- sbatch --wait --array=0-3 examples/slurm/ingest.sbatch FOLDER
#
# To build it: cargo build --release -p gobblin-examples --example ingest --features cluster
#
#SBATCH --job-name=ingest
#SBATCH --requeue
set -euo pipefail

find "$1" -type f | sort |
    awk -v shards="$SLURM_ARRAY_TASK_COUNT" -v shard="$SLURM_ARRAY_TASK_ID" 'NR % shards == shard' |
    xargs --delimiter='\n' --no-run-if-empty ingest
