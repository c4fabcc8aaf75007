-- Words in braces are spelled by each dialect. A released migration is never edited.

CREATE TABLE IF NOT EXISTS gobblin_otel_jobs (
    job_key {own_key},
    name TEXT NOT NULL,
    recent_from_ms BIGINT NOT NULL,
    last_start_ms BIGINT NOT NULL
) {table};

CREATE TABLE IF NOT EXISTS gobblin_otel_runs (
    run_key {generated_key},
    id VARCHAR(190) NOT NULL UNIQUE,
    job_key BIGINT NOT NULL,
    job_name TEXT NOT NULL,
    state VARCHAR(16) NOT NULL,
    lost BOOLEAN NOT NULL,
    start_ms BIGINT NOT NULL,
    duration_ms BIGINT NOT NULL,
    deadline_ms BIGINT,
    sequence BIGINT NOT NULL,
    records BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    tasks BIGINT NOT NULL,
    succeeded_tasks BIGINT NOT NULL,
    failed_tasks BIGINT NOT NULL,
    cancelled_tasks BIGINT NOT NULL,
    low_watermark BIGINT,
    high_watermark BIGINT,
    peak_memory BIGINT NOT NULL,
    cpu_ms BIGINT NOT NULL,
    host TEXT NOT NULL,
    pid BIGINT NOT NULL,
    trace_id VARCHAR(32),
    error TEXT,
    counters {long_text},
    properties {long_text},
    detail {long_text} NOT NULL,
    mail_due BOOLEAN NOT NULL
) {table};

CREATE INDEX gobblin_otel_runs_by_time ON gobblin_otel_runs (start_ms);

CREATE INDEX gobblin_otel_runs_by_job ON gobblin_otel_runs (job_key, start_ms, id, state, deadline_ms, duration_ms, records, bytes);

CREATE INDEX gobblin_otel_runs_by_job_state ON gobblin_otel_runs (job_key, state, start_ms);

CREATE INDEX gobblin_otel_runs_by_state ON gobblin_otel_runs (state, start_ms);

CREATE INDEX gobblin_otel_runs_by_deadline ON gobblin_otel_runs (deadline_ms);

CREATE INDEX gobblin_otel_runs_by_mail ON gobblin_otel_runs (mail_due);

CREATE TABLE IF NOT EXISTS gobblin_otel_tasks (
    run_key BIGINT NOT NULL,
    number BIGINT NOT NULL,
    id VARCHAR(190),
    name TEXT NOT NULL,
    state VARCHAR(16) NOT NULL,
    attempt BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    duration_us BIGINT NOT NULL,
    records BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    low_watermark BIGINT,
    high_watermark BIGINT,
    watermark_key BIGINT,
    error TEXT,
    counters {long_text},
    properties {long_text},
    PRIMARY KEY (run_key, number)
) {clustered_table};

CREATE INDEX gobblin_otel_tasks_by_watermark ON gobblin_otel_tasks (watermark_key, start_ms) {with_watermark};

CREATE TABLE IF NOT EXISTS gobblin_otel_workers (
    run_key BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    id VARCHAR(190) NOT NULL UNIQUE,
    host TEXT NOT NULL,
    slot_key BIGINT,
    slot_rank BIGINT NOT NULL,
    replaced BOOLEAN NOT NULL,
    state VARCHAR(16) NOT NULL,
    lost BOOLEAN NOT NULL,
    deadline_ms BIGINT,
    record {long_text} NOT NULL,
    PRIMARY KEY (run_key, ordinal)
) {table};

CREATE INDEX gobblin_otel_workers_by_slot ON gobblin_otel_workers (run_key, slot_key, slot_rank);

CREATE INDEX gobblin_otel_workers_by_deadline ON gobblin_otel_workers (run_key, deadline_ms);

CREATE TABLE IF NOT EXISTS gobblin_otel_alerts (
    run_id VARCHAR(190) NOT NULL,
    occasion VARCHAR(32) NOT NULL,
    kind VARCHAR(32) NOT NULL,
    job_key BIGINT NOT NULL,
    claimed_until_ms BIGINT NOT NULL,
    sent_ms BIGINT,
    PRIMARY KEY (run_id, occasion)
) {clustered_table};

CREATE INDEX gobblin_otel_alerts_by_job ON gobblin_otel_alerts (job_key, sent_ms);
