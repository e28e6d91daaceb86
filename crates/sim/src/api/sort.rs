//! Custom sorts of instances.

use std::cmp::Ordering;

use serde_json::Value as Json;

use super::filter_evaluation::Row;
use super::property_reference::PropertyReference;
use super::request_body::RequestObject;
use super::{ApiError, ApiResult, Service};
use crate::store::{ColumnTransform, InstanceKind, Scalar, Value};

pub struct Sort<'a> {
    service: &'a Service,
    keys: Vec<SortKey>,
}

struct SortKey {
    target: PropertyReference,
    descending: bool,
    nulls_first: bool,
}

impl<'a> Sort<'a> {
    pub fn parse_keys(service: &'a Service, kind: InstanceKind, keys: &[Json]) -> ApiResult<Self> {
        let key = |json| {
            let fields = RequestObject::new(json, "sort", &["property", "direction", "nullsFirst"])?;
            let mut target = PropertyReference::from_path(
                &fields.get_strings("property", 1..=3)?,
                &service.project.schema,
                kind,
            )?;
            if target.kind.list || target.kind.scalar == Scalar::Json {
                return Err(ApiError::bad_request(format!("Cannot sort by the property '{}'", target.key)));
            }
            target
                .transforms
                .extend(target.is_collated(&service.options.behaviour).then_some(ColumnTransform::Collated));
            let descending = fields.get_choice("direction", &["ascending", "descending"])? == "descending";
            Ok(SortKey { target, descending, nulls_first: fields.get_bool("nullsFirst")?.unwrap_or(false) })
        };
        Ok(Self { service, keys: keys.iter().map(key).collect::<ApiResult<_>>()? })
    }

    pub fn is_default(&self) -> bool {
        self.keys.is_empty()
    }

    /// An index is read forwards with nulls last, or backwards with nulls first.
    pub fn is_indexed(&self) -> bool {
        let Some(first) = self.keys.first() else { return true };
        let has_one_direction = self
            .keys
            .iter()
            .all(|key| key.descending == first.descending && key.nulls_first == key.descending);
        let keys: Vec<_> = self.keys.iter().map(|key| key.target.key.as_str()).collect();
        let by_id = matches!(keys[..], ["space"] | ["externalId"] | ["space", "externalId"]);
        has_one_direction && (by_id || self.service.project.schema.has_cursorable_index(&keys))
    }

    /// Compares two rows as [`Self::select_top_k`] orders them.
    pub fn compare_rows(&self, a: Row, b: Row) -> Ordering {
        let project = &self.service.project;
        let mut orders = self.keys.iter().map(|key| {
            let get_value = |row: Row| {
                let column = key.target.get_column(row.get_table(project));
                column.map_or(&Value::Null, |column| column.get_value(row.row_index()))
            };
            key.compare_values(get_value(a), get_value(b))
        });
        let order = orders.find(|order| order.is_ne());
        order.unwrap_or_else(|| a.get_internal_id(project).cmp(&b.get_internal_id(project)))
    }

    /// The first `count` rows. Ties keep the default order.
    pub fn select_top_k(&self, rows: &[Row], count: usize) -> Vec<Row> {
        let values = |key: &SortKey| {
            let mut values = Vec::with_capacity(rows.len());
            for run in rows.chunk_by(|a, b| a.table == b.table) {
                let column = key.target.get_column(run[0].get_table(&self.service.project));
                values.extend(
                    run.iter()
                        .map(|row| column.map_or(&Value::Null, |column| column.get_value(row.row_index()))),
                );
            }
            values
        };
        let keys: Vec<_> = self.keys.iter().map(|key| (key, values(key))).collect();
        let compare = |a: &usize, b: &usize| {
            let mut orders = keys.iter().map(|(key, values)| key.compare_values(values[*a], values[*b]));
            orders.find(|order| order.is_ne()).unwrap_or_else(|| a.cmp(b))
        };
        let mut indexes: Vec<_> = (0..rows.len()).collect();
        if count < indexes.len() {
            indexes.select_nth_unstable_by(count, compare);
            indexes.truncate(count);
        }
        indexes.sort_unstable_by(compare);
        indexes.iter().map(|index| rows[*index]).collect()
    }
}

impl SortKey {
    fn compare_values(&self, a: &Value, b: &Value) -> Ordering {
        // A null is the least value.
        let reversed = if a.is_null() || b.is_null() { !self.nulls_first } else { self.descending };
        if reversed { b.cmp(a) } else { a.cmp(b) }
    }
}
