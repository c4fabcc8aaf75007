-- Channels other than mail, and what people have said of jobs. Programs of version 1 know none of these tables.

-- `ledger` is JSON: what the channel has been told of the job, and what it has yet to take.
CREATE TABLE IF NOT EXISTS gobblin_otel_ledgers (
    job_key BIGINT NOT NULL,
    channel VARCHAR(64) NOT NULL,
    job_name TEXT NOT NULL,
    busy BOOLEAN NOT NULL,
    ledger {long_text} NOT NULL,
    PRIMARY KEY (job_key, channel)
) {table};

CREATE INDEX gobblin_otel_ledgers_by_busy ON gobblin_otel_ledgers (busy);

-- `retired_after_ms` is the start of the job's last run when it was retired.
CREATE TABLE IF NOT EXISTS gobblin_otel_job_controls (
    job_key {own_key},
    job_name TEXT NOT NULL,
    snoozed_until_ms BIGINT,
    retired_after_ms BIGINT
) {table};

-- Its one row says when `gobblin check` last ran, and when before that.
CREATE TABLE IF NOT EXISTS gobblin_otel_checks (
    id {own_key},
    last_ms BIGINT NOT NULL,
    previous_ms BIGINT NOT NULL
) {table};
