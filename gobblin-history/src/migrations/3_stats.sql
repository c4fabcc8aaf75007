-- The start of the job's latest run that has been pruned. A gap before that is no missed start.
ALTER TABLE gobblin_otel_jobs ADD COLUMN pruned_start_ms BIGINT;
