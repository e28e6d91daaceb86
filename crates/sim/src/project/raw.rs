//! RAW: databases of schemaless tables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{FIRST_CREATED_MS, Project};

/// The tables of each database, by name.
pub(crate) type RawDatabases = BTreeMap<String, BTreeMap<String, Arc<RawTable>>>;

/// The rows of a table, in the order in which their keys were first written.
#[derive(Clone, Default)]
pub(crate) struct RawTable {
    pub rows: Vec<RawRow>,
    indexes_by_key: HashMap<Arc<str>, usize>,
}

#[derive(Clone)]
pub(crate) struct RawRow {
    pub key: Arc<str>,
    /// The text of a JSON object.
    pub columns: Box<str>,
    pub last_updated_ms: i64,
}

/// The body of `/_sim/raw`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawWrite {
    pub database: String,
    pub table: String,
    /// The columns of each row, by key.
    pub rows: serde_json::Map<String, Json>,
}

impl RawTable {
    pub fn find_row(&self, key: &str) -> Option<&RawRow> {
        self.indexes_by_key.get(key).map(|index| &self.rows[*index])
    }
}

impl Project {
    /// Writes `rows`, each a key and a JSON object, to a RAW table, which it creates if necessary.
    /// A row replaces the one with its key. Before the project is served, row `n` is written at second `n`.
    pub fn with_raw_rows(
        mut self,
        database: &str,
        table: &str,
        rows: impl IntoIterator<Item = (String, Json)>,
    ) -> Self {
        let tables = self.raw.entry(database.to_owned()).or_default();
        let table = Arc::make_mut(tables.entry(table.to_owned()).or_default());
        let mut result = Ok(());
        for (key, columns) in rows {
            if key.is_empty() || !columns.is_object() {
                result = Err(format!("a RAW row needs a key and an object, got {}", json!([key, columns])));
                break;
            }
            let key = Arc::<str>::from(key);
            let index = *table.indexes_by_key.entry(key.clone()).or_insert(table.rows.len());
            let last_updated_ms = self.write_time_ms.unwrap_or(FIRST_CREATED_MS + index as i64 * 1000);
            let row = RawRow { key, columns: columns.to_string().into(), last_updated_ms };
            match table.rows.get_mut(index) {
                Some(existing) if existing.columns == row.columns => {}
                Some(existing) => *existing = row,
                None => table.rows.push(row),
            }
        }
        self.record_error(result)
    }

    /// Deletes a RAW table, and keeps its database.
    pub fn without_raw_table(mut self, database: &str, table: &str) -> Self {
        if let Some(tables) = self.raw.get_mut(database) {
            tables.remove(table);
        }
        self
    }
}
