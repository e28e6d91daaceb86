//! PostgreSQL's `json`, `jsonb` and `char(n)`, which are strings with their own operators.
//!
//! Arrow has no such types, so within a statement each is a struct with one reserved field name. That
//! survives subqueries, joins and arrays. The statement's result has plain strings.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StringKind {
    /// Valid JSON, as it was written.
    Json,
    /// JSON in the normal form of `JsonValue`.
    Jsonb,
    /// `char(n)`: trailing spaces are shown, but ignored in comparisons and casts.
    Padded,
}

impl StringKind {
    pub fn from_type(data_type: &DataType) -> Option<Self> {
        let DataType::Struct(fields) = data_type else { return None };
        let [field] = &fields[..] else { return None };
        let name = field.name().strip_prefix('$')?;
        [Self::Json, Self::Jsonb, Self::Padded].into_iter().find(|kind| kind.get_type_name() == name)
    }

    pub fn to_type(self) -> DataType {
        DataType::Struct(vec![Field::new(format!("${}", self.get_type_name()), DataType::Utf8, true)].into())
    }

    pub fn get_type_name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Padded => "character",
        }
    }
}

pub(crate) fn is_json(data_type: &DataType) -> bool {
    matches!(StringKind::from_type(data_type), Some(StringKind::Json | StringKind::Jsonb))
}

/// Returns `data_type` with every [`StringKind`] in it replaced by `Utf8`.
pub(crate) fn erase_string_kinds(data_type: &DataType) -> DataType {
    let erase = |field: &Field| Arc::new(field.clone().with_data_type(erase_string_kinds(field.data_type())));
    match data_type {
        _ if StringKind::from_type(data_type).is_some() => DataType::Utf8,
        DataType::List(item) => DataType::List(erase(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| erase(field)).collect()),
        other => other.clone(),
    }
}

/// Casts `array` to `to` as Arrow does, and adds or removes a [`StringKind`] without changing a string.
pub(crate) fn relabel_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    Ok(match (from, to) {
        _ if from == to => Arc::clone(array),
        _ if StringKind::from_type(from).is_some() => relabel_array(&array.as_struct().flatten().1[0], to)?,
        (DataType::Utf8, DataType::Struct(fields)) => {
            Arc::new(StructArray::try_new(fields.clone(), vec![Arc::clone(array)], array.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                offsets,
                relabel_array(&values, item.data_type())?,
                nulls,
            )?)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let pairs = array.as_struct().columns().iter().zip(fields);
            let columns = pairs.map(|(column, field)| relabel_array(column, field.data_type()));
            Arc::new(StructArray::try_new(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                array.nulls().cloned(),
            )?)
        }
        _ => cast(array, to)?,
    })
}
