-- Version 3 begins. A statement that starts with a dialect's name in braces is for that dialect alone.

-- It is NULL in a run that has yet to be converted.
ALTER TABLE gobblin_otel_runs ADD COLUMN order_key BIGINT;

-- NULL, or why the run's success is unconfirmed: `span_closed` or `future_closed`.
ALTER TABLE gobblin_otel_runs ADD COLUMN evidence VARCHAR(16);

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_job_inserted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_job_deleted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_inserted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_updated;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_deleted;

{sqlite} DROP VIEW IF EXISTS gobblin_otel_fresh_summaries;

{sqlite} DROP TABLE IF EXISTS gobblin_otel_job_summaries;

-- Programs look at the version only when they connect. One that is connected now fails on the new name, and connects again.
{sqlite} ALTER TABLE gobblin_otel_runs RENAME COLUMN sequence TO last_sequence;

{postgres} ALTER TABLE gobblin_otel_runs RENAME COLUMN sequence TO last_sequence;

{mysql} ALTER TABLE gobblin_otel_runs CHANGE COLUMN sequence last_sequence BIGINT NOT NULL;
