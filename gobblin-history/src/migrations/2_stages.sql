-- Stages, attempts, cursors and backfills. Programs of version 1 leave these columns as they are.

ALTER TABLE gobblin_otel_runs ADD COLUMN stages {long_text};

ALTER TABLE gobblin_otel_runs ADD COLUMN resume_cursor TEXT;

-- TRUE or NULL.
ALTER TABLE gobblin_otel_runs ADD COLUMN backfill BOOLEAN;

CREATE INDEX gobblin_otel_runs_by_backfill ON gobblin_otel_runs (backfill) {with_backfill};

-- What would be in `detail`, were that not rewritten by version 1. It is NULL only in runs that version 1 has stored.
ALTER TABLE gobblin_otel_runs ADD COLUMN supplement {long_text};

ALTER TABLE gobblin_otel_tasks ADD COLUMN stage TEXT;

ALTER TABLE gobblin_otel_tasks ADD COLUMN resume_cursor TEXT;

ALTER TABLE gobblin_otel_tasks ADD COLUMN earlier_attempts {long_text};

ALTER TABLE gobblin_otel_workers ADD COLUMN stages {long_text};

ALTER TABLE gobblin_otel_workers ADD COLUMN work_key BIGINT;

CREATE INDEX gobblin_otel_workers_by_work ON gobblin_otel_workers (run_key, work_key, replaced);

-- The attempts of stages and steps that each worker lies within. The ordinal 0 only says that an attempt has begun.
CREATE TABLE IF NOT EXISTS gobblin_otel_step_attempts (
    run_key BIGINT NOT NULL,
    step_key BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    clock_key BIGINT NOT NULL,
    PRIMARY KEY (run_key, step_key, attempt, start_ms, ordinal)
) {clustered_table};

-- The values of `watermark_key` under which a job's tasks have left watermarks or cursors.
CREATE TABLE IF NOT EXISTS gobblin_otel_resume_keys (
    job_key BIGINT NOT NULL,
    name_key BIGINT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    watermark_key BIGINT NOT NULL,
    PRIMARY KEY (job_key, name_key, kind, watermark_key)
) {clustered_table};
