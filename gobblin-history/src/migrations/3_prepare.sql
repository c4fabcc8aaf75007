-- Version 3 begins. A statement that starts with a dialect's name in braces is for that dialect alone.

-- It is NULL in a run that has yet to be converted.
ALTER TABLE gobblin_otel_runs ADD COLUMN order_key BIGINT;

-- A job's summary. It is worked out from the job's runs wherever `recent` is NULL.
ALTER TABLE gobblin_otel_jobs ADD COLUMN recent TEXT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN last_success TEXT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN last_run_key BIGINT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN last_order_key BIGINT;

ALTER TABLE gobblin_otel_jobs ADD COLUMN run_count BIGINT;

-- NULL, or why the run's success is in doubt: `span_closed`, `future_closed` or `lines_unread`.
ALTER TABLE gobblin_otel_runs ADD COLUMN evidence VARCHAR(16);

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_job_inserted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_job_deleted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_inserted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_updated;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_deleted;

{sqlite} DROP TRIGGER IF EXISTS gobblin_otel_run_out_of_order;

{sqlite} DROP VIEW IF EXISTS gobblin_otel_fresh_summaries;

{sqlite} DROP TABLE IF EXISTS gobblin_otel_job_summaries;

-- Programs look at the version only when they connect. One that is connected now fails on the new name, and connects again.
{sqlite} ALTER TABLE gobblin_otel_runs RENAME COLUMN sequence TO last_sequence;

{postgres} ALTER TABLE gobblin_otel_runs RENAME COLUMN sequence TO last_sequence;

{mysql} ALTER TABLE gobblin_otel_runs CHANGE COLUMN sequence last_sequence BIGINT NOT NULL;
