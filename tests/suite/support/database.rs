//! An empty database of a test's own, on one of the real servers, and a client apart from ours.

use diesel::connection::SimpleConnection;
use diesel::{Connection, QueryableByName, RunQueryDsl, SqliteConnection};
use mysql_async::prelude::Queryable;

use super::pipeline::Sandbox;
use super::provided;
use super::proxy::Proxy;

/// The password of accounts that tests make. For PostgreSQL it is hashed in one round, and not 4,096:
/// those take an unoptimized client so long that 150 workers could not all log in.
const QUICK_PASSWORD: &str = "throwaway-quick";
const QUICK_PASSWORD_HASH: &str = "SCRAM-SHA-256$1:c2FsdA==$LJGQhYhYub0vAJkMP2QfaoPsdLW2sNZbxjfMK/phZV8=:fjK6mwol6uSNHEzFS8lcFDyzjEWbUf9SusNfoVTnNQo=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
    Mariadb,
    Mysql,
    /// MySQL 5.7, with the settings of an old and cautious site. Few tests run on it.
    OldMysql,
}

/// Makes a test of each function for each database. `scripts/test` starts the servers.
///
/// A test belongs here if it alone reaches some SQL or some behaviour of a driver. Others take [`on_file_and_server`].
macro_rules! on_each_database {
    (with_mail: $($test:ident),* $(,)?) => {
        $crate::support::database::on_each_database!(@on sqlite, Sqlite, [ignore = "needs mailpit"], $($test),*);
        $crate::support::database::on_each_database!(servers: $($test),*);
    };
    (servers: $($test:ident),* $(,)?) => {
        $crate::support::database::on_each_database!(@on postgres, Postgres, [ignore = "needs PostgreSQL"], $($test),*);
        $crate::support::database::on_each_database!(mysql_like: $($test),*);
    };
    (mysql_like: $($test:ident),* $(,)?) => {
        $crate::support::database::on_each_database!(@on mariadb, Mariadb, [ignore = "needs MariaDB"], $($test),*);
        $crate::support::database::on_each_database!(@on mysql, Mysql, [ignore = "needs MySQL"], $($test),*);
    };
    (@on $module:ident, $kind:ident, $attribute:tt, $($test:ident),*) => {
        mod $module {$(
            #[test]
            #$attribute
            fn $test() {
                super::$test(&$crate::support::database::Database::new($crate::support::database::Kind::$kind));
            }
        )*}
    };
    ($($test:ident),* $(,)?) => {
        $crate::support::database::on_each_database!(@on sqlite, Sqlite, [cfg(test)], $($test),*);
        $crate::support::database::on_each_database!(servers: $($test),*);
    };
}
pub(crate) use on_each_database;

/// Makes a test of each function for SQLite, which runs each statement at once, and for PostgreSQL, which queues them.
macro_rules! on_file_and_server {
    (ignore = $reason:literal: $($test:ident),* $(,)?) => {
        $crate::support::database::on_file_and_server!(@on [ignore = $reason], $($test),*);
    };
    (@on $attribute:tt, $($test:ident),*) => {
        mod file_and_server {
            use super::{$($test),*};

            $crate::support::database::on_each_database!(@on sqlite, Sqlite, $attribute, $($test),*);
            $crate::support::database::on_each_database!(@on postgres, Postgres, [ignore = "needs PostgreSQL"], $($test),*);
        }
    };
    ($($test:ident),* $(,)?) => {
        $crate::support::database::on_file_and_server!(@on [cfg(test)], $($test),*);
    };
}
pub(crate) use on_file_and_server;

pub struct Database {
    pub kind: Kind,
    pub name: String,
    /// Its pipelines and commands use this database.
    pub sandbox: Sandbox,
    /// What they reach a server through.
    pub proxy: Option<Proxy>,
}

impl Database {
    pub fn new(kind: Kind) -> Self {
        Self::created_with(kind, "")
    }

    /// A PostgreSQL database that programs reach through PgBouncer, in transaction mode.
    pub fn pooled() -> Self {
        let mut database = Self::new(Kind::Postgres);
        database.proxy = Some(Proxy::to(provided("TEST_PGBOUNCER_PORT").parse().unwrap()));
        database.sandbox = database.sandbox.set("job.history.store.url", database.url("127.0.0.1", ""));
        database
    }

    /// `options` end the statement that creates it.
    pub fn created_with(kind: Kind, options: &str) -> Self {
        let sandbox = Sandbox::new().set("job.history.store.enabled", "");
        let mut database = Self { kind, name: format!("test_{}", fastrand::u64(..)), sandbox, proxy: None };
        if kind != Kind::Sqlite {
            database.on_server(
                if kind == Kind::Postgres { "postgres" } else { "mysql" },
                &format!("CREATE DATABASE {} {options}", database.name),
            );
            database.proxy = Some(Proxy::to(database.port()));
            let login = database
                .sandbox
                .set("job.history.store.user", "tester")
                .set("job.history.store.password", provided("TEST_DATABASE_PASSWORD"));
            database.sandbox = login.set("job.history.store.url", database.url("127.0.0.1", ""));
        }
        database
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("a server")
    }

    /// The sandbox, with a new user who has only these privileges. On PostgreSQL, they are on the tables that exist.
    pub fn account(&self, privileges: &str) -> Sandbox {
        self.new_account(privileges, 1000)
    }

    /// The sandbox, with a new user who may do anything here, but on so many connections at most.
    pub fn account_with_connections(&self, limit: u32) -> Sandbox {
        if self.kind == Kind::Postgres {
            self.execute("GRANT CREATE ON SCHEMA public TO PUBLIC");
        }
        self.new_account("ALL", limit)
    }

    fn new_account(&self, privileges: &str, connections: u32) -> Sandbox {
        let user = format!("user_{}", fastrand::u64(..));
        self.execute(&match self.kind {
            Kind::Postgres => format!(
                "CREATE USER {user} PASSWORD '{QUICK_PASSWORD_HASH}' CONNECTION LIMIT {connections};
                 GRANT {privileges} ON ALL TABLES IN SCHEMA public TO {user}"
            ),
            _ => format!(
                "CREATE USER {user} IDENTIFIED BY '{QUICK_PASSWORD}' WITH MAX_USER_CONNECTIONS {connections};
                 GRANT {privileges} ON {}.* TO {user}",
                self.name
            ),
        });
        self.sandbox.set("job.history.store.user", user).set("job.history.store.password", QUICK_PASSWORD)
    }

    /// The rows of a server's statements, which end with `;` and a new line.
    pub fn query(&self, statements: &str) -> Vec<String> {
        self.on_server(&self.name, statements)
    }

    fn port(&self) -> u16 {
        provided(&format!("TEST_{:?}_PORT", self.kind).to_uppercase()).parse().unwrap()
    }

    /// A server's URL, without the login.
    pub fn url(&self, host: &str, options: &str) -> String {
        let scheme = format!("{:?}", self.kind).to_lowercase().replace("old", "");
        format!("{scheme}://{host}:{}/{}{options}", self.proxy.as_ref().unwrap().port, self.name)
    }

    /// What a pipeline's `set` needs to reach this database.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        match self.kind {
            Kind::Sqlite => vec![("work.dir", self.sandbox.path("work").display().to_string())],
            _ => vec![
                ("job.history.store.url", self.url("127.0.0.1", "")),
                ("job.history.store.user", "tester".into()),
                ("job.history.store.password", provided("TEST_DATABASE_PASSWORD")),
            ],
        }
    }

    pub fn sqlite(&self) -> SqliteConnection {
        std::fs::create_dir_all(self.sandbox.path("work")).unwrap();
        let mut connection =
            SqliteConnection::establish(self.sandbox.path("work/history.db").to_str().unwrap()).unwrap();
        connection.batch_execute("PRAGMA busy_timeout = 60000").unwrap();
        connection
    }

    /// Deletes the file, or drops the tables.
    pub fn delete(&self) {
        if self.kind == Kind::Sqlite {
            for suffix in ["-wal", "-shm", ""] {
                // The first two are there only while a process has the database open.
                let _ = std::fs::remove_file(self.sandbox.path(&format!("work/history.db{suffix}")));
            }
            return;
        }
        let tables = [
            "schema",
            "jobs",
            "runs",
            "tasks",
            "workers",
            "alert_jobs",
            "job_alerts",
            "deadlines",
            "upstreams",
            "step_attempts",
            "resume_keys",
            "checkpoints",
            "deliveries",
            "checks",
            "logs",
            "log_lines",
            "totals",
        ]
        .map(|table| format!("gobblin_otel_{table}"));
        self.execute(&format!("DROP TABLE IF EXISTS {} CASCADE", tables.join(", ")));
    }

    pub fn execute(&self, statements: &str) {
        match self.kind {
            Kind::Sqlite => self.sqlite().batch_execute(statements).unwrap(),
            _ => drop(self.on_server(&self.name, statements)),
        }
    }

    /// As if every run had started so much earlier.
    pub fn move_runs_back(&self, ms: u64) {
        let keys = ms * 1_000_000;
        self.execute(&format!(
            "UPDATE gobblin_otel_runs SET start_ms = start_ms - {ms}, order_key = order_key - {keys};
             UPDATE gobblin_otel_jobs SET last_order_key = last_order_key - {keys}, recent = NULL"
        ));
    }

    /// Follows an edit of runs. Readers then go by the runs themselves, until `gobblin migrate` makes new summaries.
    pub fn forget_summaries(&self) {
        self.execute("UPDATE gobblin_otel_jobs SET recent = NULL, run_count = NULL");
    }

    /// As if so much time had passed, for runs and for alerts.
    pub fn let_time_pass(&self, ms: u64) {
        self.move_runs_back(ms);
        self.execute(&format!(
            "UPDATE gobblin_otel_job_alerts SET opened_ms = opened_ms - {ms}, resolved_ms = resolved_ms - {ms};
             UPDATE gobblin_otel_deadlines SET due_ms = due_ms - {ms};
             UPDATE gobblin_otel_deliveries SET queued_ms = queued_ms - {ms}"
        ));
        for (table, column) in [("alert_jobs", "state"), ("job_alerts", "detail"), ("deliveries", "detail")] {
            let json = self.select(&[column], &format!("FROM gobblin_otel_{table}")).concat();
            let numbers =
                json.split(':').filter_map(|rest| rest.split([',', '}']).next()).filter(|number| number.len() == 13);
            let times: std::collections::BTreeSet<u64> = numbers.filter_map(|number| number.parse().ok()).collect();
            for time in times {
                self.execute(&format!(
                    "UPDATE gobblin_otel_{table} SET {column} = REPLACE({column}, ':{time}', ':{}')",
                    time - ms
                ));
            }
        }
    }

    /// As if the minutes had passed in which a claim stands, and a request to a pager may still arrive.
    pub fn pass_the_wait_for_unanswered_requests(&self) {
        // In one transaction these would lock the tables in the opposite order to a running dispatcher.
        self.execute(
            r#"UPDATE gobblin_otel_deliveries SET detail = REPLACE(detail, '"repeat_at_ms":1', '"repeat_at_ms":-1')"#,
        );
        self.execute(r#"UPDATE gobblin_otel_alert_jobs SET state = REPLACE(state, '"until_ms":1', '"until_ms":-1')"#);
    }

    /// Moves the messages years back, all by the same time, so that none waits for more of its burst.
    pub fn pass_the_wait_for_a_burst(&self) {
        self.execute(r#"UPDATE gobblin_otel_deliveries SET detail = REPLACE(detail, '"queued_ms":1', '"queued_ms":')"#);
    }

    /// `SELECT <columns> <rest>`, in a UTC session: each row as its columns with `|` between them.
    pub fn select(&self, columns: &[&str], rest: &str) -> Vec<String> {
        #[derive(QueryableByName)]
        struct Row {
            #[diesel(sql_type = diesel::sql_types::Text)]
            line: String,
        }
        if self.kind != Kind::Sqlite {
            return self.on_server(&self.name, &format!("SELECT {} {rest}", columns.join(", ")));
        }
        let joined =
            columns.iter().map(|column| format!("COALESCE({column}, 'NULL')")).collect::<Vec<_>>().join(" || '|' || ");
        let rows: Vec<Row> =
            diesel::sql_query(format!("SELECT '' || {joined} AS line {rest}")).load(&mut self.sqlite()).unwrap();
        rows.into_iter().map(|row| row.line).collect()
    }

    /// Runs `work` while another connection holds MySQL's named lock `name`.
    pub fn with_named_lock(&self, name: &str, work: impl FnOnce()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let url = format!("mysql://{}?prefer_socket=false", self.login(&self.name));
        let mut connection = runtime.block_on(mysql_async::Conn::from_url(url)).unwrap();
        let taken: Option<i64> = runtime.block_on(connection.exec_first("SELECT GET_LOCK(?, 120)", (name,))).unwrap();
        assert_eq!(taken, Some(1));
        work();
        runtime.block_on(connection.disconnect()).unwrap();
    }

    fn login(&self, database: &str) -> String {
        format!("tester:{}@127.0.0.1:{}/{database}", provided("TEST_DATABASE_PASSWORD"), self.port())
    }

    fn on_server(&self, database: &str, sql: &str) -> Vec<String> {
        let address = self.login(database);
        let join = |columns: Vec<Option<String>>| {
            columns.into_iter().map(|column| column.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            if self.kind == Kind::Postgres {
                let (client, connection) =
                    tokio_postgres::connect(&format!("postgres://{address}"), tokio_postgres::NoTls).await.unwrap();
                tokio::spawn(connection);
                client.batch_execute("SET TIME ZONE 'UTC'").await.unwrap();
                let rows = client.simple_query(sql).await.unwrap().into_iter().filter_map(|message| match message {
                    tokio_postgres::SimpleQueryMessage::Row(row) => {
                        Some(join((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect()))
                    }
                    _ => None,
                });
                return rows.collect();
            }
            let mut connection =
                mysql_async::Conn::from_url(format!("mysql://{address}?prefer_socket=false")).await.unwrap();
            connection.query_drop("SET time_zone = '+00:00', NAMES utf8mb4").await.unwrap();
            let mut lines = Vec::new();
            for statement in sql.split(";\n").filter(|statement| !statement.trim().is_empty()) {
                let rows: Vec<mysql_async::Row> = connection.query(statement).await.unwrap();
                lines.extend(
                    rows.into_iter().map(|row| join(row.unwrap().into_iter().map(mysql_async::from_value).collect())),
                );
            }
            connection.disconnect().await.unwrap();
            lines
        })
    }
}
