//! Addresses and certificates as people have them, and SQLite files that several users share.

use std::path::Path;

use crate::support::database::{Database, Kind, on_each_database};
use crate::support::pipeline::Sandbox;
use crate::support::{assert_has, free_port, provided};

on_each_database!(servers: the_first_host_that_answers_is_used, nothing_is_sent_where_security_cannot_be_given);

const URL: &str = "job.history.store.url";

fn run_count(sandbox: &Sandbox) -> usize {
    sandbox.query(&["runs"]).as_array().unwrap().len()
}

fn the_first_host_that_answers_is_used(database: &Database) {
    let dead = format!("127.0.0.1:{}", free_port());
    let several = database.sandbox.set(URL, database.url(&format!("{dead},127.0.0.1"), ""));
    several.run(&[]).quiet();
    assert_eq!((run_count(&several), run_count(&database.sandbox)), (1, 1));
    database.proxy.as_ref().unwrap().cut();
    assert_has(several.gobblin(&["runs"]).code(1).stderr, &format!("{dead}: "));
}

fn nothing_is_sent_where_security_cannot_be_given(database: &Database) {
    let option = if database.kind == Kind::Postgres { "gssencmode=require" } else { "socksProxyHost=localhost" };
    let sandbox = database.sandbox.set(URL, database.url("127.0.0.1", &format!("?{option}")));
    let finished = sandbox.set("shutdown.timeout", "1s").run(&[]).code(0);
    assert_has(finished.stderr, &format!("`{}` is not supported", option.split_once('=').unwrap().0));
    assert!(database.proxy.as_ref().unwrap().heard.lock().unwrap().is_empty());

    let tuned = database.sandbox.set(URL, database.url("127.0.0.1", "?tcpKeepAlive=true&madeUp=1"));
    let stderr = tuned.run(&[]).code(0).stderr;
    assert!(stderr.contains("`madeUp` is ignored") && !stderr.contains("tcpKeepAlive"), "{stderr}");
}

#[cfg(unix)]
fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

#[cfg(unix)]
mod libpq {
    mod postgres {
        use super::super::*;

        /// The database, and a sandbox with a home folder but no password.
        fn without_password() -> (Database, Sandbox) {
            let database = Database::new(Kind::Postgres);
            let sandbox = database.sandbox.set("job.history.store.password", "").env("HOME", database.sandbox.path(""));
            (database, sandbox)
        }

        #[test]
        #[ignore = "needs PostgreSQL"]
        fn a_password_is_found_where_libpq_looks_and_is_masked() {
            let (database, sandbox) = without_password();
            let password = provided("TEST_DATABASE_PASSWORD");
            sandbox.gobblin(&["runs"]).code(1);
            sandbox.env("PGPASSWORD", &password).run(&[]).quiet();

            let name = &database.name;
            let lines =
                format!("# a comment\n*:*:other:*:wrong\n127.0.0.1:*:{name}:t\\ester:{password}\n*:*:*:*:wrong\n");
            std::fs::write(sandbox.path(".pgpass"), lines).unwrap();
            set_mode(&sandbox.path(".pgpass"), 0o644);
            assert_has(sandbox.gobblin(&["runs"]).code(1).stderr, "chmod 600");
            set_mode(&sandbox.path(".pgpass"), 0o600);
            sandbox.run(&["fail=1", &format!("error=denied for {password}")]).quiet();
            assert_has(sandbox.query(&["show", "orders"])["exception"].as_str().unwrap(), "denied for ***");
            assert_eq!(run_count(&sandbox), 2);
        }

        #[test]
        #[ignore = "needs PostgreSQL"]
        fn a_service_or_the_variables_can_name_the_database() {
            let (database, sandbox) = without_password();
            let password = provided("TEST_DATABASE_PASSWORD");
            let port = database.proxy.as_ref().unwrap().port.to_string();
            let name = &database.name;
            let services = format!(
                "[a]\nport=1\n[etl]\nhost=127.0.0.1\nport={port}\n\ndbname={name}\npassword={password}\n[b]\nport=2\n"
            );
            std::fs::write(sandbox.path(".pg_service.conf"), services).unwrap();
            sandbox.set(URL, "postgres://?service=etl").env("PGPORT", "3").run(&[]).quiet();
            assert_has(sandbox.set(URL, "postgres://?service=lost").gobblin(&["runs"]).code(1).stderr, "`lost`");

            let bare = sandbox.set(URL, "postgresql://").env("PGHOST", "127.0.0.1").env("PGPORT", port);
            assert_eq!(run_count(&bare.env("PGDATABASE", name).env("PGPASSWORD", password)), 1);
        }

        #[test]
        #[ignore = "needs PostgreSQL"]
        fn libpqs_variables_for_security_are_obeyed() {
            let database = Database::new(Kind::Postgres);
            let sandbox = database.sandbox.env("HOME", database.sandbox.path(""));
            let refusal = |sandbox: Sandbox| sandbox.gobblin(&["runs"]).code(1).stderr;
            assert_has(refusal(sandbox.env("PGSSLMODE", "verify-ca")), "name its file in sslrootcert");
            std::fs::create_dir(sandbox.path(".postgresql")).unwrap();
            std::fs::copy(provided("TEST_DATABASE_CA"), sandbox.path(".postgresql/root.crt")).unwrap();
            sandbox.env("PGSSLMODE", "verify-ca").env("PGSSLMINPROTOCOLVERSION", "TLSv1.3").gobblin(&["runs"]).code(0);

            // The server's certificate names `localhost` alone.
            let strict = sandbox.env("PGSSLMODE", "verify-full");
            assert_has(refusal(strict.clone()), "certificate");
            strict.set(URL, database.url("localhost", "?hostaddr=127.0.0.1")).gobblin(&["runs"]).code(0);

            let bound = sandbox.env("PGCHANNELBINDING", "require");
            bound.gobblin(&["runs"]).code(0);
            assert_has(refusal(bound.env("PGSSLMODE", "disable")), "channel binding");
            assert_has(refusal(sandbox.env("PGREQUIREAUTH", "scram-sha-256")), "PGREQUIREAUTH");
            assert_has(refusal(sandbox.env("PGTARGETSESSIONATTRS", "read-only")), "not read only");
        }
    }
}

#[cfg(unix)]
mod shared_file {
    use std::os::unix::process::CommandExt;

    use super::*;
    use crate::support::files_under;
    use crate::support::pipeline::{Finished, gobblin_program};

    /// A history with one run, in a folder of its own.
    fn history() -> Sandbox {
        let sandbox = Sandbox::new().set("job.history.store.enabled", "true");
        let sandbox = sandbox.set(URL, format!("sqlite:{}", sandbox.path("shared/history.db").display()));
        sandbox.run(&[]).quiet();
        sandbox
    }

    /// Runs `gobblin` as a user who may read the history and not write it, with its folder in `folder_mode`.
    fn as_guest(sandbox: &Sandbox, folder_mode: u32, arguments: &[&str]) -> Finished {
        // SAFETY: it takes no argument, and cannot fail.
        let is_root = unsafe { libc::geteuid() } == 0;
        let files = files_under(&sandbox.path("shared"));
        for file in &files {
            set_mode(file, 0o444);
        }
        set_mode(&sandbox.path("shared"), folder_mode);
        let mut command = sandbox.command(gobblin_program(), arguments);
        if is_root {
            // Rights do not hold root back, and the build may lie where no other user can look.
            let program = sandbox.path("gobblin");
            if !program.exists() && std::fs::hard_link(gobblin_program(), &program).is_err() {
                sandbox.command("/bin/cp", &[gobblin_program().to_str().unwrap(), "gobblin"]).status().unwrap();
            }
            set_mode(&sandbox.path(""), 0o755);
            command = sandbox.set("work.dir", "/nonexistent").command(program, arguments);
            command.uid(61002).gid(61002);
        }
        let finished = sandbox.launch(command).finish();
        set_mode(&sandbox.path("shared"), 0o755);
        for file in &files {
            set_mode(file, 0o644);
        }
        finished
    }

    #[test]
    fn a_guest_reads_and_leaves_nothing_behind() {
        let sandbox = history();
        let before = files_under(&sandbox.path("shared"));
        for folder_mode in [0o555, 0o1777] {
            assert_has(as_guest(&sandbox, folder_mode, &["runs"]).code(0).stdout, "COMMITTED");
            assert_has(
                as_guest(&sandbox, folder_mode, &["prune", "--older-than", "1s"]).code(1).stderr,
                "may not write",
            );
            assert_eq!(files_under(&sandbox.path("shared")), before);
        }
    }

    #[test]
    fn a_guest_sees_what_is_still_in_a_writers_log() {
        use diesel::connection::SimpleConnection;
        use diesel::{Connection, SqliteConnection};

        let sandbox = history();
        // While this is open, no writer is the last, and so none empties the log.
        let mut other = SqliteConnection::establish(sandbox.path("shared/history.db").to_str().unwrap()).unwrap();
        other.batch_execute("SELECT count(*) FROM sqlite_master").unwrap();
        sandbox.run(&["job=later"]).quiet();
        assert!(std::fs::metadata(sandbox.path("shared/history.db-wal")).unwrap().len() > 0);
        assert_has(as_guest(&sandbox, 0o555, &["runs"]).code(0).stdout, "later");
    }
}
