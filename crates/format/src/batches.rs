//! The input of the file writers.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::Result;

/// The batches of one result. Wrap an error of the source in [`crate::Error::Input`].
pub type Batches<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

/// For formats whose readers would keep only one of two columns with the same name: `id`, `id_1`, `id_2`.
pub(crate) fn deduplicate_column_names(schema: &Schema) -> Vec<String> {
    let mut used_names: HashSet<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
    let mut emitted_names = HashSet::new();
    let distinct = |name: &String| {
        let mut candidate = name.clone();
        let mut suffix = 0;
        while !emitted_names.insert(name.clone()) && !used_names.insert(candidate.clone()) {
            suffix += 1;
            candidate = format!("{name}_{suffix}");
        }
        candidate
    };
    schema.fields().iter().map(|field| field.name()).map(distinct).collect()
}
