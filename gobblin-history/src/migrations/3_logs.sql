-- What is known of a process's log beyond its lines.

-- The line that its program has begun and not ended, such as a progress bar, as JSON.
ALTER TABLE gobblin_otel_logs ADD COLUMN unfinished TEXT;

-- Whether it is known that no other process of the run has logged its lines again.
ALTER TABLE gobblin_otel_logs ADD COLUMN has_no_echoes BOOLEAN;
