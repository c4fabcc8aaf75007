-- A job's labels, as a JSON object in ASCII. It is NULL if there are none. `job_key` stands for the name with the labels.

ALTER TABLE gobblin_otel_jobs ADD COLUMN labels TEXT;

ALTER TABLE gobblin_otel_runs ADD COLUMN labels TEXT;

-- Lists of jobs then pass over the summaries, which are most of the table.
{sqlite} DROP INDEX gobblin_otel_jobs_by_name;

{sqlite} CREATE INDEX gobblin_otel_jobs_by_name ON gobblin_otel_jobs (name, labels);
