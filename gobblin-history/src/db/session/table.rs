//! A server's reply to one statement, in a form that Diesel can decode.

use std::collections::HashMap;
use std::ops::Range;

use diesel::backend::Backend;
use diesel::deserialize::FromSqlRow;
use diesel::result::Error as DieselError;
use diesel::row::{Field, PartialRow, Row, RowIndex, RowSealed};

use crate::db::error::Result;

/// A Diesel backend whose values can be made from bytes and their column's type.
pub(crate) trait ValueSource: Backend + 'static {
    type ColumnType;

    fn value<'a>(bytes: &'a [u8], column_type: &'a Self::ColumnType) -> Self::RawValue<'a>;
}

pub(crate) struct Table<B: ValueSource> {
    /// The name and the type of each column. It may be empty if there are no rows.
    pub columns: Vec<(String, B::ColumnType)>,
    /// How many rows a write matched.
    pub matched: u64,
    /// Where each value lies in `bytes`, row after row. `None` is NULL.
    cells: Vec<Option<Range<usize>>>,
    bytes: Vec<u8>,
}

impl<B: ValueSource> Table<B> {
    pub fn new() -> Self {
        Self { columns: Vec::new(), matched: 0, cells: Vec::new(), bytes: Vec::new() }
    }

    /// Adds the next value, in the form in which Diesel's backend reads it.
    pub fn push(&mut self, value: Option<&[u8]>) {
        let Some(value) = value else {
            self.cells.push(None);
            return;
        };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value);
        self.cells.push(Some(start..self.bytes.len()));
    }

    /// The memory that its values take.
    #[cfg(feature = "mysql")]
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.cells)
    }

    pub fn decode<SqlType, T: FromSqlRow<SqlType, B>>(&self) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        for cells in self.cells.chunks_exact(self.columns.len().max(1)) {
            let row = T::build_from_row(&TableRow { table: self, cells });
            rows.push(row.map_err(DieselError::DeserializationError)?);
        }
        Ok(rows)
    }

    /// Reads two columns of text as names and values.
    pub fn text_pairs(&self) -> HashMap<String, String> {
        let text = |cell: &Option<Range<usize>>| {
            String::from_utf8_lossy(&self.bytes[cell.clone().unwrap_or_default()]).into_owned()
        };
        self.cells.chunks_exact(2).map(|pair| (text(&pair[0]), text(&pair[1]))).collect()
    }
}

struct TableRow<'a, B: ValueSource> {
    table: &'a Table<B>,
    cells: &'a [Option<Range<usize>>],
}

impl<B: ValueSource> RowSealed for TableRow<'_, B> {}

impl<B: ValueSource> RowIndex<usize> for TableRow<'_, B> {
    fn idx(&self, index: usize) -> Option<usize> {
        (index < self.cells.len()).then_some(index)
    }
}

impl<B: ValueSource> RowIndex<&str> for TableRow<'_, B> {
    fn idx(&self, name: &str) -> Option<usize> {
        self.table.columns.iter().position(|(column, _)| column == name)
    }
}

impl<'a, B: ValueSource> Row<'a, B> for TableRow<'a, B> {
    type Field<'f>
        = TableField<'f, B>
    where
        'a: 'f,
        Self: 'f;
    type InnerPartialRow = Self;

    fn field_count(&self) -> usize {
        self.cells.len()
    }

    fn get<'b, I>(&'b self, index: I) -> Option<Self::Field<'b>>
    where
        'a: 'b,
        Self: RowIndex<I>,
    {
        let index = self.idx(index)?;
        let (name, column_type) = self.table.columns.get(index)?;
        let bytes = self.cells.get(index)?.clone().map(|range| &self.table.bytes[range]);
        Some(TableField { name, column_type, bytes })
    }

    fn partial_row(&self, range: Range<usize>) -> PartialRow<'_, Self> {
        PartialRow::new::<B>(self, range)
    }
}

struct TableField<'a, B: ValueSource> {
    name: &'a str,
    column_type: &'a B::ColumnType,
    bytes: Option<&'a [u8]>,
}

impl<'a, B: ValueSource> Field<'a, B> for TableField<'a, B> {
    fn field_name(&self) -> Option<&str> {
        Some(self.name)
    }

    fn value(&self) -> Option<B::RawValue<'_>> {
        Some(B::value(self.bytes?, self.column_type))
    }
}
