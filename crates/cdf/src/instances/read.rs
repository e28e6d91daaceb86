//! The description of an instance read, and its request body.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::filter::{MAX_CLAUSES, MAX_LIST_VALUES};
use crate::{Column, Filter, InstanceField, InstanceKind, InstanceSource, PropertyType, Value};

/// The most rows in one page of the query endpoint.
pub const MAX_PAGE_ROWS: usize = 10_000;
/// The name of the one result set in every query.
pub(crate) const RESULT_SET: &str = "rows";

/// The rows whose `field` is one of `values`, or, for a list, holds one of them. Any number may be given.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub field: InstanceField,
    pub values: Vec<Value>,
}

/// A read of `columns` from the instances of `source` that match `filter` and `keys`.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceRead {
    pub source: InstanceSource,
    /// With none, batches carry only a row count.
    pub columns: Vec<Column>,
    pub filter: Filter,
    pub keys: Option<Keys>,
    /// Estimated row count that the caller consumes. Sets the page size; never truncates the result.
    pub limit_hint: Option<usize>,
}

/// One key of a sort that CDF performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub field: InstanceField,
    pub descending: bool,
    pub nulls_first: bool,
}

impl InstanceRead {
    /// A read of every row.
    pub fn new(source: InstanceSource, columns: Vec<Column>) -> Self {
        Self { source, columns, filter: Filter::All, keys: None, limit_hint: None }
    }

    /// Builds the body of the first request, for `EXPLAIN`.
    pub fn build_request_body(&self) -> Json {
        self.build_sorted_request_body(&[], self.limit_hint.unwrap_or(MAX_PAGE_ROWS))
    }

    /// Builds the request body of a top-k read, for `EXPLAIN`.
    pub fn build_sorted_request_body(&self, sort: &[SortKey], row_count: usize) -> Json {
        let batch = self.build_key_batches().into_iter().next().unwrap_or(Filter::Nothing);
        self.build_query_body(
            &Filter::and([self.filter.clone(), batch]),
            sort,
            row_count.clamp(1, MAX_PAGE_ROWS),
        )
    }

    /// The query for these columns of the rows that match `filter`, which replaces the read's own.
    pub(crate) fn build_query_body(&self, filter: &Filter, sort: &[SortKey], limit: usize) -> Json {
        let source = &self.source;
        // Naming a view among the sources does not filter by it.
        let mut terms: Vec<Json> =
            source.view.iter().map(|v| json!({"hasData": [v.id.to_reference()]})).collect();
        if *filter != Filter::All {
            let mut encoded = filter.to_json(source);
            match encoded.get_mut("and").and_then(Json::as_array_mut) {
                Some(inner) => terms.append(inner),
                None => terms.push(encoded),
            }
        }
        let selection = match terms.len() {
            0 => json!({}),
            1 => Json::from_iter([("filter", terms.remove(0))]),
            _ => Json::from_iter([("filter", Json::from_iter([("and", terms)]))]),
        };
        let kind = if source.kind == InstanceKind::Node { "nodes" } else { "edges" };
        let mut set = Json::from_iter([(kind, selection), ("limit", json!(limit))]);
        if !sort.is_empty() {
            set["sort"] = sort.iter().flat_map(|key| key.encode_json(source)).collect();
        }
        // An empty list of properties would return all of them.
        let select = match (&source.view, self.get_property_names()) {
            (Some(view), names) if !names.is_empty() => {
                json!({"sources": [{"source": view.id.to_reference(), "properties": names}]})
            }
            _ => json!({}),
        };
        Json::from_iter([
            ("with", Json::from_iter([(RESULT_SET, set)])),
            ("select", Json::from_iter([(RESULT_SET, select)])),
        ])
    }

    pub(crate) fn get_property_names(&self) -> Vec<&str> {
        let properties = self.columns.iter().filter_map(|column| self.source.get_property(column.field));
        properties.map(|property| property.name.as_str()).unique().collect()
    }

    /// Builds one filter per request-sized batch of keys; without keys, a single `Filter::All`.
    pub(crate) fn build_key_batches(&self) -> Vec<Filter> {
        let Some(Keys { field, values }) = &self.keys else { return vec![Filter::All] };
        let field = *field;
        // The clauses that `self.filter` leaves, minus the view term and the global space term.
        let clauses = MAX_CLAUSES.saturating_sub(self.filter.measure_size(&self.source).clauses + 8).max(3);
        if field == InstanceField::Identity {
            return build_identity_batches(values, clauses / 3);
        }
        let size = match self.source.get_property(field).map(|property| &property.kind) {
            Some(PropertyType::Enum { .. }) => clauses,
            _ => MAX_LIST_VALUES,
        };
        let build_filter = if self.source.is_list(field) { Filter::ContainsAny } else { Filter::In };
        values.chunks(size).map(|chunk| build_filter(field, chunk.to_vec())).collect()
    }
}

fn build_identity_batches(values: &[Value], max_spaces: usize) -> Vec<Filter> {
    let ids = values.iter().filter_map(|value| match value {
        Value::Instance(id) if id.is_valid() => Some(id),
        _ => None,
    });
    let mut batches: Vec<Vec<Value>> = Vec::new();
    let (mut spaces, mut last_space) = (0, "");
    for id in ids.sorted_unstable().dedup() {
        spaces += usize::from(id.space != last_space);
        last_space = &id.space;
        match batches.last_mut() {
            Some(batch) if batch.len() < MAX_LIST_VALUES && spaces <= max_spaces => {
                batch.push(Value::Instance(id.clone()));
            }
            _ => {
                batches.push(vec![Value::Instance(id.clone())]);
                spaces = 1;
            }
        }
    }
    batches.into_iter().map(|batch| Filter::In(InstanceField::Identity, batch)).collect()
}

impl SortKey {
    fn encode_json(&self, source: &InstanceSource) -> Vec<Json> {
        let fields = match self.field {
            InstanceField::Identity => vec![InstanceField::Space, InstanceField::ExternalId],
            field => vec![field],
        };
        let direction = if self.descending { "descending" } else { "ascending" };
        let first = self.nulls_first;
        let key = |field| json!({"property": source.build_property_path(field), "direction": direction, "nullsFirst": first});
        fields.into_iter().map(key).collect()
    }
}
