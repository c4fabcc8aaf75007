//! CSV that a spreadsheet reads as it is meant.

use std::io;

use super::display;

/// Without it, Excel takes UTF-8 for its locale's code page.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

pub fn time(epoch_ms: i64) -> String {
    display::local(epoch_ms, "%Y-%m-%dT%H:%M:%S%.3f%:z")
}

/// A line for each row.
pub fn lines<R: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = R>) -> io::Result<String> {
    let mut table = ::csv::WriterBuilder::new().quote_style(::csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        table.write_record(row.into_iter().map(|cell| as_text(cell.as_ref())))?;
    }
    String::from_utf8(table.into_inner().map_err(::csv::IntoInnerError::into_error)?).map_err(io::Error::other)
}

/// All the lines of a file, after the byte order mark if they need it.
pub fn file(lines: String) -> String {
    if lines.is_ascii() { lines } else { format!("{BYTE_ORDER_MARK}{lines}") }
}

/// A cell that no spreadsheet takes for a formula, and no terminal for a command.
fn as_text(cell: &str) -> String {
    let cell = Vec::from_iter(display::lines(cell)).join("\n");
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && !is_number;
    if is_formula { format!("'{cell}") } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_and_numbers_stay_numbers() {
        let cells = ["=1+1", "\t@SUM(A1)", "\r=1", "\n+A1", "-2+3", "-inf", "-1", "a=b"].map(as_text);
        assert_eq!(cells, ["'=1+1", "'    @SUM(A1)", "\\r=1", "'\n+A1", "'-2+3", "'-inf", "-1", "a=b"]);
    }
}
