-- Runs that await their workers, and speculative attempts.

-- Set in a run whose owner has ended before its workers: the state that it has once `deadline_ms` has passed.
ALTER TABLE gobblin_otel_runs ADD COLUMN deadline_state VARCHAR(16);

-- Earlier versions committed such a run, and gave it a deadline.
UPDATE gobblin_otel_runs SET state = 'RUNNING', deadline_state = 'FAILED' WHERE state = 'COMMITTED' AND deadline_ms IS NOT NULL;

-- The share of an engine that may run several attempts at once. A replaced worker keeps it only if its attempt has lost.
ALTER TABLE gobblin_otel_workers ADD COLUMN speculative_key BIGINT;

CREATE INDEX gobblin_otel_workers_by_speculation ON gobblin_otel_workers (run_key, speculative_key);
