-- Version 3 ends, once every run is converted.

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
