//! The `_cdf_sequences` schema: one table for each sequence that has an external id.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use cdfsql_cdf::{Client, Sequence};
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::SequenceTable;
use cdfsql_store::DefinitionKind;
use parking_lot::Mutex;

use super::source::{SchemaSource, SourceSchema, SourceTable, TableEntry};
use crate::Result;

const SEQUENCES_SCHEMA: &str = "_cdf_sequences";
/// A project can have millions of sequences, and many tools load the entire catalog when they connect.
const MAX_LISTED_SEQUENCES: usize = 1000;

/// Lives for the resolution of one name, or for one listing.
pub(super) struct SequenceSource {
    client: Client,
    /// The definitions that `list_tables` has received, by external id.
    sequences: Mutex<HashMap<String, Arc<Sequence>>>,
}

impl SequenceSource {
    pub fn new(client: Client) -> Self {
        Self { client, sequences: Mutex::default() }
    }
}

#[async_trait]
impl SchemaSource for SequenceSource {
    fn list_schemas(&self) -> Vec<Arc<SourceSchema>> {
        let description = format!(
            "The rows of each sequence. Up to {MAX_LISTED_SEQUENCES} are listed; _cdf.sequences has the names of all"
        );
        vec![SourceSchema::new_builtin(SEQUENCES_SCHEMA, &description)]
    }

    async fn list_tables(
        &self,
        _: &str,
        kind: DefinitionKind,
        requested_name: Option<&str>,
    ) -> Result<Vec<TableEntry>> {
        let exact_match = match (kind, requested_name) {
            (DefinitionKind::Function, _) => return Ok(Vec::new()),
            (_, Some(name)) => self.client.retrieve_sequence(name).await?,
            (_, None) => None,
        };
        let candidates = match exact_match {
            Some(sequence) => vec![sequence],
            None => self.client.list_sequences(MAX_LISTED_SEQUENCES).await?,
        };
        let mut entries = Vec::new();
        for sequence in candidates {
            let is_requested = |name: &String| {
                requested_name.is_none_or(|requested_name| equals_ignore_case(name, requested_name))
            };
            if let Some(name) = sequence.external_id.clone().filter(is_requested) {
                entries.push(TableEntry::from_table_name(&name));
                self.sequences.lock().insert(name, Arc::new(sequence));
            }
        }
        Ok(entries)
    }

    async fn load_tables(&self, names: &[(&str, &str)]) -> Result<Vec<Option<SourceTable>>> {
        let sequences = self.sequences.lock();
        let to_table = |sequence: &Arc<Sequence>| SourceTable {
            table: Arc::new(SequenceTable(sequence.clone())),
            description: sequence.description.clone().or_else(|| sequence.name.clone()),
            instances: None,
        };
        Ok(names.iter().map(|(_, name)| sequences.get(*name).map(to_table)).collect())
    }
}
