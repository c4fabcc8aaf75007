-- Programs of version 1 go on writing to these tables, so each new column takes NULL or has a default.

-- The time that a run is ordered by, if its own clock was found to be wrong. It is NULL for nearly all runs.
ALTER TABLE gobblin_otel_runs ADD COLUMN order_ms BIGINT;

CREATE INDEX gobblin_otel_runs_by_order ON gobblin_otel_runs (order_ms) {with_order};

CREATE INDEX gobblin_otel_runs_by_job_order ON gobblin_otel_runs (job_key, order_ms) {with_order};

-- How far retention has come, as JSON.
ALTER TABLE gobblin_otel_jobs ADD COLUMN prune_cursor TEXT;
