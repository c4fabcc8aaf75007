//! The three kinds of SQL.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Postgres,
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    Mysql,
}

impl Dialect {
    /// The condition that the text in `column` has `part` in it. `part` is a user's, so it is spelled in hexadecimal.
    pub fn contains(self, column: &str, part: &str) -> String {
        let (column, part) = self.as_bytes(column, part);
        match self {
            Self::Postgres => format!("position({part} IN {column}) > 0"),
            Self::Sqlite | Self::Mysql => format!("INSTR({column}, {part}) > 0"),
        }
    }

    /// As [`Self::contains`], for the whole of the text.
    pub fn equals(self, column: &str, text: &str) -> String {
        let (column, text) = self.as_bytes(column, text);
        format!("{column} = {text}")
    }

    /// A column and a text, as two values that are compared byte for byte.
    fn as_bytes(self, column: &str, text: &str) -> (String, String) {
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        match self {
            Self::Sqlite => (column.into(), format!("CAST(X'{hex}' AS TEXT)")),
            Self::Postgres => (format!("convert_to({column}, 'UTF8')"), format!("decode('{hex}', 'hex')")),
            Self::Mysql => (format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)"), format!("X'{hex}'")),
        }
    }

    /// What follows a table's name to have it read by `index`. Left to itself, MariaDB sorts all of a job's runs.
    pub fn by_index(self, index: &str) -> String {
        match self {
            Self::Sqlite => format!("INDEXED BY {index}"),
            Self::Postgres => String::new(),
            Self::Mysql => format!("FORCE INDEX ({index})"),
        }
    }

    /// The function that gives the greatest of its arguments.
    pub fn greatest(self) -> &'static str {
        if self == Self::Sqlite { "MAX" } else { "GREATEST" }
    }

    /// The database's own clock, in epoch milliseconds, whatever the session's time zone.
    pub fn now(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
            Self::Postgres => "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)",
            Self::Mysql => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
        }
    }
}
