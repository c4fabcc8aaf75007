-- The logs of runs, and totals that outlast them. Programs of version 1 know none of these tables.

-- A row for each process that has logged in a run. `ordinal` is that of its worker, or 0 for the owner.
CREATE TABLE IF NOT EXISTS gobblin_otel_logs (
    run_key BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    job_key BIGINT NOT NULL,
    host TEXT NOT NULL,
    total_lines BIGINT NOT NULL,
    PRIMARY KEY (run_key, ordinal)
) {table};

CREATE INDEX gobblin_otel_logs_by_job ON gobblin_otel_logs (job_key, ordinal);

-- A gap in a process's numbers stands for lines that were left out.
CREATE TABLE IF NOT EXISTS gobblin_otel_log_lines (
    run_key BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    number BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    level VARCHAR(8) NOT NULL,
    stage TEXT,
    task TEXT,
    task_number BIGINT,
    from_stderr BOOLEAN NOT NULL,
    of_failure BOOLEAN NOT NULL,
    size BIGINT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (run_key, ordinal, number)
) {clustered_table};

-- `kind` is a state, `records`, `bytes`, `staged` for the runs that had stages, or `counter` with its `name`.
CREATE TABLE IF NOT EXISTS gobblin_otel_totals (
    job_key BIGINT NOT NULL,
    total_key BIGINT NOT NULL,
    kind VARCHAR(16) NOT NULL,
    name TEXT NOT NULL,
    first_run_key BIGINT NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (job_key, total_key)
) {clustered_table};

-- What the run has added to the totals, as JSON.
ALTER TABLE gobblin_otel_runs ADD COLUMN counted {long_text};
