-- What version 2 adds on SQLite alone. Triggers do the upkeep, so it holds for programs of version 1 too.

-- The first page of jobs by name.
CREATE INDEX gobblin_otel_jobs_by_name ON gobblin_otel_jobs (name);

-- The index of starts, with what a search by properties reads, so that one need not read the rows.
DROP INDEX gobblin_otel_runs_by_time;

CREATE INDEX gobblin_otel_runs_by_time ON gobblin_otel_runs (start_ms, run_key, host, properties);

-- `recent` has five numbers for each of the job's latest 14 runs, newest first, with spaces between them: the state
-- (1 committed, 2 running, 3 cancelled, 4 lost, 0 any other), the start, the duration, the records and the bytes.
-- `review` is 2 if the last run has not committed or overlaps a failure, 1 if it has alert rules, and else 0.
CREATE VIEW gobblin_otel_fresh_summaries AS
SELECT j.job_key, j.name,
    (SELECT CASE
        WHEN r.state <> 'COMMITTED' OR EXISTS (SELECT 1 FROM gobblin_otel_runs f
            WHERE f.job_key = j.job_key AND f.state = 'FAILED' AND f.start_ms >= r.start_ms - 604800000
                AND f.start_ms + f.duration_ms >= r.start_ms) THEN 2
        WHEN instr(r.supplement, '"alerts":') OR (r.supplement IS NULL AND instr(r.detail, '"mail":{')) THEN 1
        ELSE 0 END
    FROM gobblin_otel_runs r WHERE r.job_key = j.job_key ORDER BY r.start_ms DESC, r.id DESC LIMIT 1) AS review,
    (SELECT group_concat(figures, ' ') FROM (
        SELECT CASE state WHEN 'COMMITTED' THEN 1 WHEN 'RUNNING' THEN 2 WHEN 'CANCELLED' THEN 3 ELSE 4 * lost END
            || ' ' || start_ms || ' ' || MAX(duration_ms, 0) || ' ' || MAX(records, 0) || ' ' || MAX(bytes, 0) AS figures
        FROM gobblin_otel_runs WHERE job_key = j.job_key ORDER BY start_ms DESC, id DESC LIMIT 14
    )) AS recent
FROM gobblin_otel_jobs j;

CREATE TABLE gobblin_otel_job_summaries (job_key INTEGER PRIMARY KEY, name TEXT NOT NULL, review INTEGER, recent TEXT);

CREATE INDEX gobblin_otel_job_summaries_to_review ON gobblin_otel_job_summaries (review) WHERE review > 0;

INSERT INTO gobblin_otel_job_summaries SELECT * FROM gobblin_otel_fresh_summaries;

CREATE TRIGGER gobblin_otel_job_inserted AFTER INSERT ON gobblin_otel_jobs BEGIN
    DELETE FROM gobblin_otel_job_summaries WHERE job_key = NEW.job_key;
    INSERT INTO gobblin_otel_job_summaries SELECT * FROM gobblin_otel_fresh_summaries WHERE job_key = NEW.job_key;
END;

CREATE TRIGGER gobblin_otel_job_deleted AFTER DELETE ON gobblin_otel_jobs BEGIN
    DELETE FROM gobblin_otel_job_summaries WHERE job_key = OLD.job_key;
END;

CREATE TRIGGER gobblin_otel_run_inserted AFTER INSERT ON gobblin_otel_runs BEGIN
    DELETE FROM gobblin_otel_job_summaries WHERE job_key = NEW.job_key;
    INSERT INTO gobblin_otel_job_summaries SELECT * FROM gobblin_otel_fresh_summaries WHERE job_key = NEW.job_key;
END;

CREATE TRIGGER gobblin_otel_run_updated AFTER UPDATE OF state, lost, start_ms, duration_ms, records, bytes ON gobblin_otel_runs
BEGIN
    DELETE FROM gobblin_otel_job_summaries WHERE job_key = NEW.job_key;
    INSERT INTO gobblin_otel_job_summaries SELECT * FROM gobblin_otel_fresh_summaries WHERE job_key = NEW.job_key;
END;

CREATE TRIGGER gobblin_otel_run_deleted AFTER DELETE ON gobblin_otel_runs
WHEN OLD.start_ms >= (SELECT recent_from_ms FROM gobblin_otel_jobs WHERE job_key = OLD.job_key) BEGIN
    DELETE FROM gobblin_otel_job_summaries WHERE job_key = OLD.job_key;
    INSERT INTO gobblin_otel_job_summaries SELECT * FROM gobblin_otel_fresh_summaries WHERE job_key = OLD.job_key;
END;

-- A run that has just started is its job's latest. If a stored run is dated after this moment, one of the two clocks
-- is wrong, and the new run is placed right after that one. `ingest/summaries.rs` does the same on servers.
CREATE TRIGGER gobblin_otel_run_out_of_order AFTER INSERT ON gobblin_otel_runs
WHEN NEW.start_ms BETWEEN {now} - 60000 AND {now} + 1000
    AND (SELECT MAX(start_ms) FROM gobblin_otel_runs WHERE job_key = NEW.job_key) > {now} + 1000
BEGIN
    UPDATE gobblin_otel_runs SET order_ms = (SELECT MAX(start_ms) FROM gobblin_otel_runs WHERE job_key = NEW.job_key)
    WHERE run_key = NEW.run_key;
END;
