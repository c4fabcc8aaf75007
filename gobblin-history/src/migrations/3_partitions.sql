-- What a run is of, besides its job: its partition, its version, and the run that started it.

ALTER TABLE gobblin_otel_runs ADD COLUMN partition_name TEXT;

-- The digits of a month, a date or an hour, such as 20261201. Any other partition has a negative fingerprint.
ALTER TABLE gobblin_otel_runs ADD COLUMN partition_key BIGINT;

ALTER TABLE gobblin_otel_runs ADD COLUMN version VARCHAR(190);

ALTER TABLE gobblin_otel_runs ADD COLUMN parent_id VARCHAR(190);

{sqlite} CREATE INDEX gobblin_otel_runs_of_partition ON gobblin_otel_runs (partition_key, job_key, order_key) WHERE partition_key IS NOT NULL;

{postgres} CREATE INDEX gobblin_otel_runs_of_partition ON gobblin_otel_runs (partition_key, job_key, order_key) WHERE partition_key IS NOT NULL;

{mysql} CREATE INDEX gobblin_otel_runs_of_partition ON gobblin_otel_runs (partition_key, job_key, order_key);

{sqlite} CREATE INDEX gobblin_otel_runs_of_parent ON gobblin_otel_runs (parent_id, order_key, run_key) WHERE parent_id IS NOT NULL;

{postgres} CREATE INDEX gobblin_otel_runs_of_parent ON gobblin_otel_runs (parent_id, order_key, run_key) WHERE parent_id IS NOT NULL;

{mysql} CREATE INDEX gobblin_otel_runs_of_parent ON gobblin_otel_runs (parent_id, order_key, run_key);

-- `job.partitions.cron`, and the start of the run that brought it.
ALTER TABLE gobblin_otel_jobs ADD COLUMN partitions_cron TEXT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN partitions_cron_ms BIGINT;

-- The `deployment.environment.name` of the last run that had one, the value before that, and when it changed.
ALTER TABLE gobblin_otel_jobs ADD COLUMN environment TEXT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN earlier_environment TEXT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN environment_changed_ms BIGINT;

-- Retention leaves these rows alone. `run_id`, `state`, `lost` and `order_key` are those of the partition's latest run.
CREATE TABLE IF NOT EXISTS gobblin_otel_partitions (
    job_key BIGINT NOT NULL,
    partition_key BIGINT NOT NULL,
    partition_name TEXT NOT NULL,
    run_id VARCHAR(190) NOT NULL,
    state VARCHAR(16) NOT NULL,
    lost BOOLEAN NOT NULL,
    order_key BIGINT NOT NULL,
    committed_run_id VARCHAR(190),
    pruned_commit_id VARCHAR(190),
    PRIMARY KEY (job_key, partition_key)
) {clustered_table};
