//! The database servers that `scripts/bench` starts.

use anyhow::Context;
use diesel_async::{AsyncConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection};

/// Each one's name, the scheme of its URLs, and the variable that has its port.
pub const SERVERS: [(&str, &str, &str); 3] = [
    ("PostgreSQL", "postgres", "TEST_POSTGRES_PORT"),
    ("MariaDB", "mysql", "TEST_MARIADB_PORT"),
    ("MySQL", "mysql", "TEST_MYSQL_PORT"),
];

pub fn execute(url: &str, sql: &str) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if url.starts_with("postgres") {
            AsyncPgConnection::establish(url).await?.batch_execute(sql).await?;
        } else {
            AsyncMysqlConnection::establish(url).await?.batch_execute(sql).await?;
        }
        Ok(())
    })
}

/// Returns the server's URL as far as its host, and its port.
pub fn create_database(scheme: &str, variable: &str, name: &str) -> anyhow::Result<(String, u16)> {
    let provided = |name| std::env::var(name).with_context(|| format!("{name} is not set; run scripts/bench"));
    let port: u16 = provided(variable)?.parse()?;
    let login = format!("{scheme}://tester:{}@127.0.0.1", provided("TEST_DATABASE_PASSWORD")?);
    // Each server has a database that is named as its scheme.
    execute(&format!("{login}:{port}/{scheme}"), &format!("CREATE DATABASE {name}"))?;
    Ok((login, port))
}
