//! `/aggregate`, with the semantics of the search index that serves it in CDF.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::filter::FilterParser;
use super::filter_evaluation::{self, Filter, Row};
use super::property_reference::PropertyReference;
use super::request_body::{self, RequestObject};
use super::{ApiError, ApiRequest, ApiResponse, ApiResult, Service, close_bracket, write_member, write_name};
use crate::Behaviour;
use crate::project::StoredView;
use crate::store::{Column, ColumnTransform, InstanceKind, Scalar, Value};

const MAX_GROUPS: usize = 1000;
const MAX_LIST_LENGTH: usize = 5;

struct Metric<'a> {
    function: &'a str,
    property: Option<&'a str>,
    /// The aggregated property. `None` counts instances.
    target: Option<PropertyReference>,
}

#[derive(Clone, Default)]
struct Accumulator<'a> {
    count: usize,
    sum: f64,
    exact_sum: i128,
    min_max: Option<(&'a Value, &'a Value)>,
}

struct Group<'a> {
    key: Vec<&'a Value>,
    row_count: usize,
    accumulators: Vec<Accumulator<'a>>,
}

pub fn aggregate_instances(api_request: &ApiRequest) -> ApiResult {
    let unsupported = ["query", "properties", "targetUnits"];
    let known_fields =
        ["view", "instanceType", "filter", "limit", "groupBy", "aggregates", "operator", "includeTyping"];
    let request = RequestObject::new(api_request.body, "", &[&known_fields[..], &unsupported].concat())?;
    // An empty `query` matches every instance, so it is accepted.
    let request = request.reject_unsupported(&unsupported[usize::from(api_request.body["query"] == "")..])?;
    let behaviour = &api_request.service.options.behaviour;
    let view =
        request_body::resolve_view(&api_request.service.project.schema, request.require_field("view")?)?;
    let kind = request.get_instance_kind()?;
    let limit = request.get_integer("limit", 1..=MAX_GROUPS)?.unwrap_or(100);
    let names = request
        .get_strings("groupBy", usize::from(request.get_field("groupBy").is_some())..=MAX_LIST_LENGTH)?;
    let keys = names
        .iter()
        .map(|name| parse_group_key(name, view, kind, behaviour))
        .collect::<ApiResult<Vec<_>>>()?;
    let metrics = request.get_list("aggregates", usize::from(keys.is_empty())..=MAX_LIST_LENGTH)?;
    let metrics = metrics
        .iter()
        .map(|json| Metric::parse_json(json, view, kind, behaviour))
        .collect::<ApiResult<Vec<_>>>()?;

    let table_count = count_indexed_tables(api_request.service);
    let cache_key =
        format!("index {table_count} {} {} {}", kind.as_str(), view.key, api_request.body["filter"]);
    let rows = api_request.service.selection_cache.get_or_select(&cache_key, || {
        select_indexed_rows(api_request, view, kind, request.get_field("filter"), table_count)
    })?;
    let mut groups = group_rows(api_request.service, &rows, &keys, &metrics);
    if behaviour.groups_survive_by_key {
        groups.sort_unstable_by(|a, b| b.key.cmp(&a.key));
    } else {
        groups.sort_unstable_by(|a, b| b.row_count.cmp(&a.row_count).then_with(|| a.key.cmp(&b.key)));
    }
    groups.truncate(limit);

    let mut response = ApiResponse { body: b"{\"items\":[".to_vec(), ..ApiResponse::default() };
    response.counts.groups = groups.len() as u64;
    let out = &mut response.body;
    for group in &groups {
        out.push(b'{');
        write_member("instanceType", kind.as_str(), out);
        if !keys.is_empty() {
            out.extend_from_slice(b"\"group\":{");
            for ((name, key), value) in
                names.iter().zip(&keys).zip(&group.key).filter(|(_, value)| !value.is_null())
            {
                write_name(name, out);
                value.serialize_json(&key.kind.scalar, behaviour.other_spellings, out);
                out.push(b',');
            }
            close_bracket(out, b'}');
            out.push(b',');
        }
        out.extend_from_slice(b"\"aggregates\":[");
        metrics.iter().zip(&group.accumulators).for_each(|(metric, accumulator)| {
            metric.write_result(group.row_count, accumulator, behaviour, out)
        });
        close_bracket(out, b']');
        out.extend_from_slice(b"},");
    }
    close_bracket(out, b']');
    out.push(b'}');
    Ok(response)
}

/// Returns how many of the project's tables are old enough to be in the search index.
pub fn count_indexed_tables(service: &Service) -> usize {
    let lag_ms = service.options.index_lag.as_millis() as i64;
    let is_indexed = |written_ms| lag_ms == 0 || written_ms + lag_ms <= service.options.get_clock_ms();
    service.project.tables.iter().take_while(|table| table.written_ms.is_none_or(is_indexed)).count()
}

pub fn select_indexed_rows(
    api_request: &ApiRequest,
    view: &StoredView,
    kind: InstanceKind,
    filter: Option<&Json>,
    table_count: usize,
) -> ApiResult<Vec<Row>> {
    let project = &api_request.service.project;
    let mut reader = FilterParser::for_aggregate(api_request.service, kind, view);
    let filter = Filter::And(vec![reader.build_view_filter(view)?, reader.parse_filter(filter)?]);
    let mut rows = filter_evaluation::select_rows_as_of(
        api_request.service,
        kind,
        &filter,
        &reader.named_spaces,
        table_count,
    );
    if let lag @ 1.. = api_request.service.options.aggregate_lag {
        rows.retain(|row| row.row_index() + lag < row.get_table(project).order.count);
    }
    Ok(rows)
}

fn parse_group_key(
    name: &str,
    view: &StoredView,
    kind: InstanceKind,
    behaviour: &Behaviour,
) -> ApiResult<PropertyReference> {
    let mut target = PropertyReference::from_name(name, view, kind)?.with_search_index_transforms(behaviour);
    let has_wrong_type =
        matches!(target.kind.scalar, Scalar::Timestamp | Scalar::Date | Scalar::Json | Scalar::Reference);
    if has_wrong_type || (target.is_base() && !target.is_id()) {
        return Err(ApiError::bad_request(format!(
            "Cannot group by the property '{name}': its type is not supported"
        )));
    }
    if behaviour.aggregate_keys_folded && target.is_text() && !target.is_id() {
        target.transforms.push(ColumnTransform::LowerCase);
    }
    Ok(target)
}

fn get_items(column: Option<&Column>, row: Row) -> &[Value] {
    column.map_or(&[], |column| column.get_value(row.row_index()).as_items())
}

fn group_rows<'a>(
    service: &'a Service,
    rows: &[Row],
    keys: &[PropertyReference],
    metrics: &[Metric],
) -> Vec<Group<'a>> {
    let new_group =
        |key| Group { key, row_count: 0, accumulators: vec![Accumulator::default(); metrics.len()] };
    let mut groups = if keys.is_empty() { vec![new_group(Vec::new())] } else { Vec::new() };
    if keys.is_empty() && metrics.iter().all(|metric| metric.target.is_none()) {
        groups[0].row_count = rows.len();
        return groups;
    }
    let mut group_indexes: HashMap<Vec<&Value>, usize> = HashMap::new();
    let (mut choices, mut key) = (Vec::new(), Vec::new());
    for run in rows.chunk_by(|a, b| a.table == b.table) {
        let table = run[0].get_table(&service.project);
        let key_columns: Vec<_> = keys.iter().map(|key| key.get_column(table)).collect();
        let metric_columns: Vec<_> =
            metrics.iter().map(|metric| metric.target.as_ref()?.get_column(table)).collect();
        for row in run {
            // A list puts its instance in one group for each item.
            choices.clear();
            let mut combinations = 1;
            for column in &key_columns {
                let items = match get_items(*column, *row) {
                    [] if service.options.behaviour.null_groups_kept => const { &[Value::Null] },
                    items => items,
                };
                combinations *= items.len();
                choices.push(items);
            }
            for mut combination in 0..combinations {
                key.clear();
                for items in &choices {
                    key.push(&items[combination % items.len()]);
                    combination /= items.len();
                }
                let existing_index = if keys.is_empty() { Some(0) } else { group_indexes.get(&key).copied() };
                let group_index = existing_index.unwrap_or_else(|| {
                    group_indexes.insert(key.clone(), groups.len());
                    groups.push(new_group(key.clone()));
                    groups.len() - 1
                });
                let group = &mut groups[group_index];
                group.row_count += 1;
                for (accumulator, column) in group.accumulators.iter_mut().zip(&metric_columns) {
                    get_items(*column, *row).iter().for_each(|item| accumulator.add_value(item));
                }
            }
        }
    }
    groups
}

impl<'a> Accumulator<'a> {
    fn add_value(&mut self, value: &'a Value) {
        self.count += 1;
        match value {
            Value::Integer(number) => {
                self.sum += *number as f64;
                self.exact_sum += i128::from(*number);
            }
            Value::Float(number) => self.sum += number,
            _ => return,
        }
        self.min_max =
            Some(self.min_max.map_or((value, value), |(min, max)| (min.min(value), max.max(value))));
    }
}

impl<'a> Metric<'a> {
    fn parse_json(
        json: &'a Json,
        view: &StoredView,
        kind: InstanceKind,
        behaviour: &Behaviour,
    ) -> ApiResult<Self> {
        let functions = ["count", "sum", "avg", "min", "max", "histogram"];
        let entry = RequestObject::new(json, "aggregates", &functions)?.reject_unsupported(&["histogram"])?;
        let named_functions: Vec<_> =
            functions.into_iter().filter(|function| entry.get_field(function).is_some()).collect();
        let [function] = named_functions[..] else {
            return Err(ApiError::bad_request("An aggregate must name exactly one function"));
        };
        let property =
            RequestObject::new(&json[function], function, &["property"])?.get_string("property")?;
        let target = property.map(|name| PropertyReference::from_name(name, view, kind)).transpose()?;
        let is_numeric =
            target.as_ref().is_some_and(|target| target.kind.scalar.is_number() && !target.is_base());
        if function != "count" && !is_numeric {
            return Err(ApiError::bad_request(format!(
                "The aggregate '{function}' needs a numeric property"
            )));
        }
        let target = target
            .filter(|target| !target.is_id())
            .map(|target| target.with_search_index_transforms(behaviour));
        Ok(Self { function, property, target })
    }

    fn write_result(
        &self,
        row_count: usize,
        accumulator: &Accumulator,
        behaviour: &Behaviour,
        out: &mut Vec<u8>,
    ) {
        out.push(b'{');
        write_member("aggregate", self.function, out);
        if let Some(property) = self.property {
            write_member("property", property, out);
        }
        let count = if self.target.is_some() { accumulator.count } else { row_count };
        let is_integer = self.target.as_ref().is_some_and(|target| target.kind.scalar.is_integer());
        let exact = is_integer && behaviour.integer_aggregates_exact;
        let value = match (self.function, accumulator.min_max) {
            _ if count == 0 && behaviour.empty_aggregates_lack_value => Value::Null,
            ("count", _) => Value::Integer(count as i64),
            ("sum", _) if exact => Value::Raw(accumulator.exact_sum.to_string().into()),
            ("sum", _) => Value::Float(accumulator.sum),
            (_, None) => Value::Null,
            ("min", Some((min, _))) => min.clone(),
            ("max", Some((_, max))) => max.clone(),
            _ => Value::Float(accumulator.sum / count as f64),
        };
        let value = match value {
            Value::Integer(number) if self.function != "count" && !exact => Value::Float(number as f64),
            Value::Float(number) if !number.is_finite() => {
                Value::new_string(if number > 0.0 { "Infinity" } else { "-Infinity" })
            }
            value => value,
        };
        if !value.is_null() {
            write_name("value", out);
            value.serialize_json(&Scalar::Float64, behaviour.other_spellings, out);
        }
        close_bracket(out, b'}');
        out.push(b',');
    }
}
