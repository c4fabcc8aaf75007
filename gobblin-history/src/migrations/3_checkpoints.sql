-- Checkpoints.

-- The last that a task's attempt has made, for its report.
ALTER TABLE gobblin_otel_tasks ADD COLUMN last_checkpoint TEXT;

-- The last checkpoint of each job and each task. A row has its run's place in the order, and so outlasts that run.
-- For a job's own, `name_key` and `owner_key` are 0.
CREATE TABLE IF NOT EXISTS gobblin_otel_checkpoints (
    job_key BIGINT NOT NULL,
    name_key BIGINT NOT NULL,
    owner_key BIGINT NOT NULL,
    run_key BIGINT NOT NULL,
    time_us BIGINT NOT NULL,
    run_id TEXT NOT NULL,
    start_ms BIGINT NOT NULL,
    order_key BIGINT NOT NULL,
    stage TEXT,
    task TEXT,
    resume_cursor TEXT NOT NULL,
    PRIMARY KEY (job_key, name_key, owner_key, run_key, time_us)
) {clustered_table};
