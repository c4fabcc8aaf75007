//! Runs the scripts of migrations. MySQL cannot undo one that is cut short, so there each statement bears a second run.

use std::collections::{BTreeMap, HashSet};

use diesel::sql_types::Text;

use crate::db::error::ErrorKind;
use crate::db::{Db, Dialect, Result, request};

/// What a statement does to an index or a column.
struct Change<'a> {
    table: &'a str,
    name: &'a str,
    adds: bool,
    /// The same as a clause of `ALTER TABLE`.
    clause: String,
}

#[derive(diesel::QueryableByName)]
struct Name {
    #[diesel(sql_type = Text)]
    name: String,
}

/// Runs the statements of `scripts` whose work is not done yet.
pub(super) fn run(db: &mut Db, scripts: &[&str]) -> Result<()> {
    if scripts.is_empty() {
        return Ok(());
    }
    let statements = statements(&scripts.concat(), db.dialect());
    if db.dialect() != Dialect::Mysql {
        return statements.iter().try_for_each(|statement| db.defer_sql(statement));
    }
    let mut existing = existing_parts(db)?;
    // Each `ALTER TABLE` waits for the disk and may copy the table, so a table's changes go together.
    let mut clauses = BTreeMap::<&str, Vec<String>>::new();
    for statement in &statements {
        if let Some(Change { table, name, adds, clause }) = change_of(statement) {
            let part = format!("{table}.{name}");
            let is_needed = if adds { existing.insert(part) } else { existing.remove(&part) };
            if is_needed {
                clauses.entry(table).or_default().push(clause);
            }
            continue;
        }
        if !statement.starts_with("CREATE TABLE") {
            alter_tables(db, std::mem::take(&mut clauses))?;
        }
        // Each is sent alone, so that none follows one that has failed.
        match db.batch(statement) {
            // An old table that stays does no harm, and a user needs the privilege for nothing else.
            Err(error) if error.kind() == ErrorKind::Denied && statement.starts_with("DROP TABLE") => {}
            outcome => outcome?,
        }
    }
    alter_tables(db, clauses)
}

fn alter_tables(db: &mut Db, clauses: BTreeMap<&str, Vec<String>>) -> Result<()> {
    clauses
        .into_iter()
        .try_for_each(|(table, clauses)| db.batch(&format!("ALTER TABLE {table} {}", clauses.join(", "))))
}

/// MySQL's indexes and columns, for which it has no `IF EXISTS`.
fn existing_parts(db: &mut Db) -> Result<HashSet<String>> {
    let mut requests = Vec::new();
    for (column, list) in [("index_name", "statistics"), ("column_name", "columns")] {
        let sql = format!(
            "SELECT CONCAT(table_name, '.', {column}) AS name FROM information_schema.{list} \
             WHERE table_schema = DATABASE() AND table_name LIKE 'gobblin_otel_%'"
        );
        requests.push(request!(db, diesel::sql_query(&sql) => Name)?);
    }
    let mut parts = HashSet::new();
    for request in requests {
        parts.extend(db.rows(request)?.into_iter().map(|part| part.name));
    }
    Ok(parts)
}

fn change_of(statement: &str) -> Option<Change<'_>> {
    let words: Vec<&str> = statement.split_whitespace().collect();
    let (table, name, adds, clause) = match words[..] {
        ["CREATE", "INDEX", name, "ON", table, ..] => {
            (table, name, true, format!("ADD INDEX {name} {}", words[5..].join(" ")))
        }
        ["DROP", "INDEX", name, "ON", table] => (table, name, false, format!("DROP INDEX {name}")),
        ["ALTER", "TABLE", table, "ADD", "COLUMN", name, ..]
        | ["ALTER", "TABLE", table, "CHANGE", "COLUMN", _, name, ..] => (table, name, true, words[3..].join(" ")),
        ["ALTER", "TABLE", table, "DROP", "COLUMN", name] => (table, name, false, words[3..].join(" ")),
        _ => return None,
    };
    Some(Change { table, name, adds, clause })
}

/// The statements that `script` has for this dialect, without its lines of comment.
fn statements(script: &str, dialect: Dialect) -> Vec<String> {
    let lines: Vec<&str> = script.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
    let own_mark = ["{sqlite}", "{postgres}", "{mysql}"][dialect as usize];
    let sql = spell(&lines.join("\n"), dialect).replace(own_mark, "");
    let is_ours = |statement: &&str| !statement.is_empty() && !statement.starts_with('{');
    sql.split(';').map(str::trim).filter(is_ours).map(String::from).collect()
}

pub(super) fn spell(script: &str, dialect: Dialect) -> String {
    const INNODB: &str = "ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
    const PARTIAL: &str = "WHERE watermark_key IS NOT NULL";
    // In the order of `Dialect`.
    let words = [
        ("{own_key}", ["INTEGER PRIMARY KEY", "BIGINT PRIMARY KEY", "BIGINT PRIMARY KEY"]),
        (
            "{generated_key}",
            [
                "INTEGER PRIMARY KEY",
                "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                "BIGINT AUTO_INCREMENT PRIMARY KEY",
            ],
        ),
        ("{now}", [Dialect::Sqlite.now(), Dialect::Postgres.now(), Dialect::Mysql.now()]),
        ("{long_text}", ["TEXT", "TEXT", "MEDIUMTEXT"]),
        ("{on_runs}", ["", "", "ON gobblin_otel_runs"]),
        ("{table}", ["", "", INNODB]),
        ("{clustered_table}", ["WITHOUT ROWID", "", INNODB]),
        ("{with_order}", ["WHERE order_ms IS NOT NULL", "WHERE order_ms IS NOT NULL", ""]),
        ("{with_backfill}", ["WHERE backfill IS NOT NULL", "WHERE backfill IS NOT NULL", ""]),
        ("{with_watermark}", [PARTIAL, PARTIAL, ""]),
    ];
    words.iter().fold(script.to_owned(), |script, (word, spellings)| script.replace(word, spellings[dialect as usize]))
}

#[cfg(test)]
mod tests {
    use super::super::MIGRATIONS;
    use super::*;

    #[test]
    fn on_mysql_every_statement_bears_a_second_run() {
        for script in MIGRATIONS.iter().flat_map(|migration| migration.prepare.iter().chain(migration.finish)) {
            for statement in statements(script, Dialect::Mysql) {
                let is_repeatable = ["CREATE TABLE IF NOT EXISTS", "DROP TABLE IF EXISTS", "UPDATE", "DELETE"]
                    .iter()
                    .any(|start| statement.starts_with(start));
                assert!(is_repeatable || change_of(&statement).is_some(), "{statement}");
            }
        }
    }
}
