-- A worker may be a later attempt in two ways at once: of its place in the engine, and of a named step.

ALTER TABLE gobblin_otel_workers ADD COLUMN second_slot_key BIGINT;

ALTER TABLE gobblin_otel_workers ADD COLUMN second_slot_rank BIGINT;

CREATE INDEX gobblin_otel_workers_by_second_slot ON gobblin_otel_workers (run_key, second_slot_key, second_slot_rank);
