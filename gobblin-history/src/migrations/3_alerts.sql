-- Alerts, and what each channel is owed.

-- One row for each job, which is also the lock of its rows in the next two tables. `state` is JSON: the job's rules
-- with their sources, its last run, and what each channel has been told. `watched` is false if all is well with it.
-- `name_key` is the key that the job would have with no labels, and finds its copies.
CREATE TABLE IF NOT EXISTS gobblin_otel_alert_jobs (
    job_key {own_key},
    name_key BIGINT NOT NULL,
    job_name TEXT NOT NULL,
    labels TEXT,
    watched BOOLEAN NOT NULL,
    state {long_text} NOT NULL,
    baseline {long_text}
) {table};

CREATE INDEX gobblin_otel_alert_jobs_watched ON gobblin_otel_alert_jobs (watched);

CREATE INDEX gobblin_otel_alert_jobs_of_name ON gobblin_otel_alert_jobs (name_key);

-- One row for each name in each job's `job.after`. Both names are JSON strings in ASCII, so that they stay exact.
CREATE TABLE IF NOT EXISTS gobblin_otel_upstreams (
    job_key BIGINT NOT NULL,
    upstream_key BIGINT NOT NULL,
    job_name TEXT NOT NULL,
    upstream_name TEXT NOT NULL,
    PRIMARY KEY (job_key, upstream_key)
) {table};

-- `detail` is the whole alert as JSON. The columns before it are for queries.
CREATE TABLE IF NOT EXISTS gobblin_otel_job_alerts (
    job_key BIGINT NOT NULL,
    id BIGINT NOT NULL,
    job_name TEXT NOT NULL,
    labels TEXT,
    name VARCHAR(64) NOT NULL,
    partition_name TEXT,
    run_id VARCHAR(190),
    opened_ms BIGINT NOT NULL,
    resolved_ms BIGINT,
    detail {long_text} NOT NULL,
    PRIMARY KEY (job_key, id)
) {table};

CREATE INDEX gobblin_otel_job_alerts_of_job ON gobblin_otel_job_alerts (job_key, resolved_ms);

CREATE INDEX gobblin_otel_job_alerts_by_end ON gobblin_otel_job_alerts (resolved_ms);

-- `status` is `waiting`, `set_aside` or `sent`. `notice` is what the message says.
CREATE TABLE IF NOT EXISTS gobblin_otel_deliveries (
    job_key BIGINT NOT NULL,
    number BIGINT NOT NULL,
    channel VARCHAR(64) NOT NULL,
    status VARCHAR(16) NOT NULL,
    queued_ms BIGINT NOT NULL,
    detail {long_text} NOT NULL,
    notice {long_text},
    PRIMARY KEY (job_key, number)
) {table};

CREATE INDEX gobblin_otel_deliveries_by_status ON gobblin_otel_deliveries (status, channel, queued_ms);

-- One row for each deadline of each job. A commit writes that of the coming deadline, so `due_ms` may be in the future.
CREATE TABLE IF NOT EXISTS gobblin_otel_deadlines (
    job_key BIGINT NOT NULL,
    due_ms BIGINT NOT NULL,
    met BOOLEAN NOT NULL,
    PRIMARY KEY (job_key, due_ms)
) {table};
