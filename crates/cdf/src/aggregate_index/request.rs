//! One request to the aggregate endpoint.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::http::{ApiRequest, Endpoint, EndpointClass, JSON_MEDIA_TYPE, RetryPolicy, from_json};
use crate::source::INSTANCE_CAPABILITIES;
use crate::{Filter, InstanceField, InstanceId, InstanceSource, PropertyType, Reader, Result, Value};

pub(crate) const AGGREGATE: Endpoint = Endpoint {
    path: "projects/{project}/models/instances/aggregate",
    class: EndpointClass::Aggregates,
    required_capabilities: INSTANCE_CAPABILITIES,
    accept: JSON_MEDIA_TYPE,
};

/// A response with this many groups may be truncated: it has no cursor or other indicator.
pub(crate) const MAX_GROUPS: usize = 1000;
pub(crate) const MAX_MEASURES: usize = 5;
pub(crate) const MAX_LIST_VALUES: usize = 100;
/// Longer text may not be indexed in full.
pub(crate) const MAX_INDEXED_STRING_BYTES: usize = 256;
/// The index may hold and add up integers as doubles, which are exact only below this.
pub(crate) const EXACT_INTEGER_LIMIT: f64 = (1u64 << 53) as f64;

/// One number that CDF computes for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Count(InstanceField),
    Sum(InstanceField),
    Min(InstanceField),
    Max(InstanceField),
}

impl Measure {
    pub const ROWS: Measure = Measure::Count(InstanceField::ExternalId);

    pub fn to_name_and_field(self) -> (&'static str, InstanceField) {
        match self {
            Measure::Count(field) => ("count", field),
            Measure::Sum(field) => ("sum", field),
            Measure::Min(field) => ("min", field),
            Measure::Max(field) => ("max", field),
        }
    }

    pub fn from_counted_field(field: InstanceField) -> Measure {
        if is_always_set(field) { Measure::ROWS } else { Measure::Count(field) }
    }
}

pub(crate) fn is_always_set(field: InstanceField) -> bool {
    matches!(
        field,
        InstanceField::Identity
            | InstanceField::Space
            | InstanceField::ExternalId
            | InstanceField::CreatedTime
            | InstanceField::LastUpdatedTime
    )
}

/// One value of a grouping field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum GroupKey {
    Null,
    Text(String),
    Boolean(bool),
    Integer(i64),
    Instance(InstanceId),
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub keys: Vec<GroupKey>,
    /// In the order of the requested measures, of which the first is always the row count.
    pub values: Vec<Option<f64>>,
}

impl Group {
    pub fn from_row_count(row_count: u64) -> Group {
        Group { keys: Vec::new(), values: vec![Some(row_count as f64)] }
    }

    pub fn row_count(&self) -> u64 {
        self.get_count(0)
    }

    /// CDF may omit the value of a zero count.
    pub fn get_count(&self, index: usize) -> u64 {
        self.values.get(index).copied().flatten().unwrap_or(0.0) as u64
    }
}

#[derive(Deserialize)]
struct AggregateResponse {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    group: Option<Map<String, Json>>,
    aggregates: Vec<AggregateValue>,
}

#[derive(Deserialize)]
struct AggregateValue {
    aggregate: String,
    property: Option<String>,
    #[serde(default)]
    value: Json,
}

/// Returns `None` if the response has a key or a value that may be inexact.
pub(crate) async fn send_aggregate_request(
    reader: &Reader,
    source: &InstanceSource,
    filter: &Filter,
    keys: &[InstanceField],
    measures: &[Measure],
    retry_policy: RetryPolicy,
) -> Result<Option<Vec<Group>>> {
    if *filter == Filter::Nothing {
        return Ok(Some(Vec::new()));
    }
    let request = ApiRequest::new_post(
        AGGREGATE,
        format!("aggregate {source}"),
        build_aggregate_body(source, filter, keys, measures),
    );
    let response =
        reader.spawn_request(request.with_retry_policy(retry_policy), from_json::<AggregateResponse>).await?;
    reader.metrics.add_rows(response.items.len());
    let group = |item: &Item| {
        let key = |field: &InstanceField| {
            GroupKey::from_json(item.group.as_ref()?.get(source.get_field_name(*field))?, source, *field)
        };
        let value = |measure: &Measure| {
            let (name, field) = measure.to_name_and_field();
            let matches_measure = |computed: &&AggregateValue| {
                computed.aggregate == name
                    && computed.property.as_deref().is_none_or(|p| p == source.get_field_name(field))
            };
            item.aggregates.iter().find(matches_measure).map(|computed| computed.value.as_f64())
        };
        Some(Group {
            keys: keys.iter().map(key).collect::<Option<_>>()?,
            values: measures.iter().map(value).collect::<Option<_>>()?,
        })
    };
    Ok(response.items.iter().map(group).collect())
}

impl GroupKey {
    fn from_json(json: &Json, source: &InstanceSource, field: InstanceField) -> Option<GroupKey> {
        // A string of the maximum length may have been truncated.
        let is_untruncated = |text: &str| text.len() < MAX_INDEXED_STRING_BYTES - char::MAX_LEN_UTF8;
        match source.get_property(field).map(|property| &property.kind) {
            Some(PropertyType::Boolean) => json.as_bool().map(GroupKey::Boolean),
            Some(PropertyType::Int32 | PropertyType::Int64) => {
                let exact = json
                    .as_f64()
                    .filter(|number| number.abs() < EXACT_INTEGER_LIMIT && number.fract() == 0.0);
                exact.map(|number| GroupKey::Integer(number as i64))
            }
            Some(PropertyType::Direct { .. }) => InstanceId::deserialize(json).ok().map(GroupKey::Instance),
            _ => {
                json.as_str().filter(|text| is_untruncated(text)).map(|text| GroupKey::Text(text.to_owned()))
            }
        }
    }

    pub fn to_value(&self) -> Option<Value> {
        match self {
            GroupKey::Null => None,
            GroupKey::Text(text) => Some(Value::Text(text.clone())),
            GroupKey::Boolean(flag) => Some(Value::Boolean(*flag)),
            GroupKey::Integer(number) => Some(Value::Integer(*number)),
            GroupKey::Instance(id) => Some(Value::Instance(id.clone())),
        }
    }
}

pub(crate) fn build_aggregate_body(
    source: &InstanceSource,
    filter: &Filter,
    keys: &[InstanceField],
    measures: &[Measure],
) -> Json {
    let aggregate = |measure: &Measure| {
        let (name, field) = measure.to_name_and_field();
        json!({name: {"property": source.get_field_name(field)}})
    };
    let mut body = json!({
        "view": source.view.as_ref().map(|view| view.id.to_reference()),
        "instanceType": source.kind,
        "aggregates": measures.iter().map(aggregate).collect::<Json>(),
    });
    if !keys.is_empty() {
        body["groupBy"] = keys.iter().map(|key| source.get_field_name(*key)).collect();
        body["limit"] = json!(MAX_GROUPS);
    }
    if *filter != Filter::All {
        body["filter"] = filter.to_json(source);
    }
    body
}
