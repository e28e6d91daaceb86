//! `search`: the rows of a view that CDF's full-text search ranks highest.
//!
//! The search index only supplies ids and ranks. They are joined to the view, so the values are current.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use cdfsql_cdf::{
    Client, FieldComponent, InstanceField, InstanceSearch, InstanceSource, MAX_SEARCH_MATCHES, PropertyType,
    Reader,
};
use cdfsql_planner::batch::BatchStream;
use cdfsql_planner::connector::{RemoteScan, RemoteTable, RowEstimate, ScanRequest, build_table_scan};
use cdfsql_planner::explain::{format_request, format_sql};
use cdfsql_planner::expressions::{RowFilter, as_string, build_column, generate_unique_name, get_list_items};
use cdfsql_planner::{ExecutionContext, QueryProperties, ReadStatistics, evaluate_constant};
use datafusion::common::{JoinType, Result, ScalarValue, TableReference, internal_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{FutureExt, StreamExt};

use super::columns::ViewTable;
use crate::arguments::format_suggestion;
use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};

/// The parameters after the view's name, in positional order.
const PARAMETER_NAMES: [&str; 4] = ["query", "limit", "properties", "operator"];
const DEFAULT_LIMIT: usize = 100;

/// Plans `search(view, arguments...)`: the columns of `source` and `rank`, in the order of `rank`.
pub fn plan_search(
    source: &InstanceSource,
    arguments: Vec<(Option<String>, Expr)>,
    name: TableReference,
    client: Client,
    query_properties: &QueryProperties,
) -> Result<LogicalPlan> {
    let search = bind_arguments(source, arguments, query_properties)?;
    let view = ViewTable::new(source.clone(), client.clone(), query_properties);
    let id_index = (view.find_column_index(InstanceField::Identity, FieldComponent::InstanceId))
        .ok_or_else(|| internal_datafusion_err!("a view has no instance_id column"))?;
    let mut rank_name = "rank".to_owned();
    while view.schema.column_with_name(&rank_name).is_some() {
        rank_name.push('_');
    }
    let fields = [("match_id", DataType::Utf8), ("match_rank", DataType::Int64)]
        .map(|(purpose, data_type)| Field::new(generate_unique_name(purpose), data_type, false));
    let matches = MatchTable { search, client, schema: Arc::new(Schema::new(fields.to_vec())) };
    let matches = build_table_scan("search", Arc::new(matches))?;
    let rows = build_table_scan(name, Arc::new(view))?;
    let [match_id, rank] = [0, 1].map(|index| build_column(matches.schema(), index));
    let condition = match_id.eq(build_column(rows.schema(), id_index));
    let columns: Vec<Expr> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    LogicalPlanBuilder::from(matches)
        .join_on(rows, JoinType::Inner, [condition])?
        .sort([rank.clone().sort(true, false)])?
        .project(columns.into_iter().chain([rank.alias(rank_name)]))?
        .build()
}

/// Returns `None` if the query is NULL, which matches nothing.
fn bind_arguments(
    source: &InstanceSource,
    arguments: Vec<(Option<String>, Expr)>,
    query_properties: &QueryProperties,
) -> Result<Option<InstanceSearch>> {
    let mut values = [const { None }; PARAMETER_NAMES.len()];
    for (position, (name, argument)) in arguments.into_iter().enumerate() {
        let index = match name {
            None if position < values.len() => position,
            None => return plan_err!("search takes at most {} arguments", values.len() + 1),
            Some(name) => {
                match PARAMETER_NAMES.iter().position(|candidate| candidate.eq_ignore_ascii_case(&name)) {
                    Some(index) => index,
                    None => {
                        let suggestion = format_suggestion(&name, PARAMETER_NAMES.into_iter());
                        return plan_err!("search has no parameter {name}{suggestion}");
                    }
                }
            }
        };
        let Some(value) = evaluate_constant(&argument, query_properties)? else {
            return plan_err!(
                "search: {} must be a constant, and cannot be a column",
                PARAMETER_NAMES[index]
            );
        };
        if values[index].replace(value).is_some() {
            return plan_err!("search: the argument {} is given twice", PARAMETER_NAMES[index]);
        }
    }
    if values[0].is_none() {
        return plan_err!("search needs the words to search for, as in search('Pump', 'cooling water')");
    }
    let [query, limit, properties, operator] =
        values.map(|value| value.filter(|value: &ScalarValue| !value.is_null()));
    let limit = match limit {
        None => DEFAULT_LIMIT,
        Some(value) => match value.to_string().parse() {
            Ok(limit @ 1..=MAX_SEARCH_MATCHES) => limit,
            _ => {
                return plan_err!(
                    "search: limit must be an integer from 1 to {MAX_SEARCH_MATCHES}, got {value}"
                );
            }
        },
    };
    let requires_all_words = match operator.map(|value| value.to_string().to_uppercase()).as_deref() {
        None | Some("OR") => false,
        Some("AND") => true,
        Some(other) => return plan_err!("search: operator must be 'AND' or 'OR', got {other}"),
    };
    let properties =
        properties.map_or_else(Vec::new, |value| get_list_items(&value).unwrap_or_else(|| vec![value]));
    let properties =
        properties.iter().map(|name| resolve_property(source, &name.to_string())).collect::<Result<_>>()?;
    let Some(query) = query else { return Ok(None) };
    match as_string(&query).map(str::trim) {
        None | Some("") => plan_err!("search: query must be a string with at least one word, got '{query}'"),
        Some(words) => Ok(Some(InstanceSearch {
            source: source.clone(),
            words: words.to_owned(),
            properties,
            requires_all_words,
            limit,
        })),
    }
}

fn resolve_property(source: &InstanceSource, name: &str) -> Result<String> {
    let properties = source.view.iter().flat_map(|view| &view.properties);
    let text_properties = properties.filter(|property| matches!(property.kind, PropertyType::Text { .. }));
    let names = text_properties.map(|property| property.name.as_str());
    let matches = names.clone().filter(|candidate| candidate.eq_ignore_ascii_case(name));
    match matches.min_by_key(|candidate| *candidate != name) {
        Some(property_name) => Ok(property_name.to_owned()),
        None => plan_err!("search: {source} has no text property {name}{}", format_suggestion(name, names)),
    }
}

/// The instance id and the rank of each match.
struct MatchTable {
    search: Option<InstanceSearch>,
    client: Client,
    schema: SchemaRef,
}

impl RemoteTable for MatchTable {
    fn get_name(&self) -> &str {
        "search"
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        Ok(Arc::new(SearchExec {
            reader: self.client.create_reader(create_scan_metrics(request.context)),
            projection: request.get_projection(),
            filters: request.get_filters(),
            table: self,
        }))
    }
}

struct SearchExec {
    table: Arc<MatchTable>,
    reader: Reader,
    projection: Vec<usize>,
    filters: Vec<Expr>,
}

impl RemoteScan for SearchExec {
    fn describe_scan(&self) -> Vec<String> {
        let Some(search) = &self.table.search else { return vec!["CdfSearch: no row can match".to_owned()] };
        [
            format!("CdfSearch: {}", search.source),
            format_request("/models/instances/search", search.build_request_body()),
        ]
        .into_iter()
        .chain(self.filters.iter().map(|filter| format!("local: {}", format_sql(filter))))
        .collect()
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        async move {
            let ids = match &self.table.search {
                Some(search) => self.reader.search_instances(search).await.map_err(to_datafusion_error)?,
                None => Vec::new(),
            };
            let columns: Vec<ArrayRef> = vec![
                Arc::new(StringArray::from_iter_values(ids.iter().map(ToString::to_string))),
                Arc::new(Int64Array::from_iter_values(1..=ids.len() as i64)),
            ];
            let matches = RecordBatch::try_new(self.table.schema.clone(), columns)?;
            let filter = RowFilter::new(self.filters.clone(), &self.table.schema, &context.state)?;
            Ok(filter.filter_batch(matches)?.project(&self.projection)?)
        }
        .into_stream()
        .boxed()
    }

    fn estimate_rows(&self) -> RowEstimate {
        RowEstimate {
            row_count: self.table.search.as_ref().map_or(1, |search| search.limit) as f64,
            rows_per_key: None,
        }
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(self.reader.metrics()))
    }
}
