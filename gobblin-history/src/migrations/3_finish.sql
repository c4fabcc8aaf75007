-- Version 3 ends, once every run is converted.

-- Alerts and deliveries are rows now. The ledgers go first: without them, a migration that goes on converts no more.
DROP TABLE IF EXISTS gobblin_otel_ledgers;

DROP TABLE IF EXISTS gobblin_otel_job_controls;

DROP TABLE IF EXISTS gobblin_otel_alerts;

DROP INDEX gobblin_otel_runs_by_mail {on_runs};

ALTER TABLE gobblin_otel_runs DROP COLUMN mail_due;

-- Programs of version 1 have pruned runs without knowing of these tables.
DELETE FROM gobblin_otel_log_lines WHERE run_key IN (
    SELECT l.run_key FROM gobblin_otel_logs l LEFT JOIN gobblin_otel_runs r ON r.run_key = l.run_key WHERE r.run_key IS NULL
);

DELETE FROM gobblin_otel_logs WHERE NOT EXISTS (SELECT 1 FROM gobblin_otel_runs r WHERE r.run_key = gobblin_otel_logs.run_key);

DELETE FROM gobblin_otel_step_attempts
WHERE NOT EXISTS (SELECT 1 FROM gobblin_otel_runs r WHERE r.run_key = gobblin_otel_step_attempts.run_key);

DELETE FROM gobblin_otel_totals WHERE kind = 'swept';

-- Both are now a part of `detail`.
ALTER TABLE gobblin_otel_runs DROP COLUMN supplement;

ALTER TABLE gobblin_otel_runs DROP COLUMN counted;

-- `order_key` and the summaries take the place of these.
DROP INDEX gobblin_otel_runs_by_order {on_runs};

DROP INDEX gobblin_otel_runs_by_job_order {on_runs};

DROP INDEX gobblin_otel_runs_by_job_state {on_runs};

DROP INDEX gobblin_otel_runs_by_state {on_runs};

ALTER TABLE gobblin_otel_runs DROP COLUMN order_ms;

ALTER TABLE gobblin_otel_jobs DROP COLUMN recent_from_ms;

ALTER TABLE gobblin_otel_jobs DROP COLUMN last_start_ms;

{sqlite} DROP INDEX gobblin_otel_runs_by_time;

{sqlite} CREATE INDEX gobblin_otel_runs_by_time ON gobblin_otel_runs (start_ms);

-- On SQLite it has what a search by properties reads, so that one need not read the rows.
{sqlite} CREATE INDEX gobblin_otel_runs_in_order ON gobblin_otel_runs (order_key, run_key, host, properties);

{postgres} CREATE INDEX gobblin_otel_runs_in_order ON gobblin_otel_runs (order_key, run_key);

{mysql} CREATE INDEX gobblin_otel_runs_in_order ON gobblin_otel_runs (order_key, run_key);

-- It has all that a list or a chart shows, as the rows of one job lie far apart.
CREATE INDEX gobblin_otel_runs_of_job ON gobblin_otel_runs (job_key, order_key, run_key, id, state, lost, backfill, deadline_ms, deadline_state, start_ms, duration_ms, records, bytes, version);

CREATE INDEX gobblin_otel_runs_of_job_state ON gobblin_otel_runs (job_key, state, backfill, order_key, run_key);

CREATE INDEX gobblin_otel_runs_of_state ON gobblin_otel_runs (state, order_key, run_key);
