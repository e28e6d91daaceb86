//! `table_changes`: the instances of a view that were written or deleted since a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, TimestampMillisecondArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use async_stream::try_stream;
use cdfsql_cdf::{
    Column, DELETE_RETENTION_MS, FieldComponent, InstanceField, InstanceId, InstanceRead, Keys,
    MAX_PAGE_ROWS, Reader, Value, parse_time,
};
use cdfsql_planner::batch::{BatchStream, build_batch};
use cdfsql_planner::connector::{RemoteScan, RemoteTable, ScanRequest};
use cdfsql_planner::explain::format_sql;
use cdfsql_planner::expressions::{RowFilter, as_string};
use cdfsql_planner::{ExecutionContext, QueryProperties, ReadStatistics, evaluate_constant};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::columns::{ViewColumn, ViewTable, ids_to_json};
use crate::metrics::{create_scan_metrics, to_datafusion_error, to_read_statistics};

const CHANGE_TYPE_COLUMN: &str = "_change_type";

pub(crate) struct ChangesTable {
    view: ViewTable,
    /// The view's columns, then [`CHANGE_TYPE_COLUMN`].
    schema: SchemaRef,
    /// `None` if the argument is not a constant, such as an unbound parameter.
    since_ms: Option<i64>,
}

impl ChangesTable {
    pub(crate) fn new(view: ViewTable, since: &Expr, query_properties: &QueryProperties) -> Result<Self> {
        let since_ms = evaluate_constant(since, query_properties)?
            .map(|value| to_epoch_ms(&value, query_properties))
            .transpose()?;
        if since_ms.is_some_and(|since_ms| since_ms < query_properties.now_ms - DELETE_RETENTION_MS) {
            return plan_err!(
                "table_changes: since must be within the last 3 days, which is how long CDF keeps deletes, got {}",
                format_sql(since)
            );
        }
        let fields = view.schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let fields = fields.chain([Field::new(CHANGE_TYPE_COLUMN, DataType::Utf8, true)]).collect_vec();
        Ok(Self { view, schema: Arc::new(Schema::new(fields)), since_ms })
    }

    /// Builds rows from one array for each of the view's columns.
    fn build_rows(&self, columns: Vec<ArrayRef>, change_type: &str) -> Result<RecordBatch> {
        let row_count = columns[0].len();
        let change_types = StringArray::from_iter_values(std::iter::repeat_n(change_type, row_count));
        let columns =
            columns.into_iter().chain([Arc::new(change_types) as ArrayRef]).zip(self.schema.fields());
        let columns = columns.map(|(array, field)| cast(&array, field.data_type())).try_collect()?;
        build_batch(self.schema.clone(), columns, row_count)
    }

    /// A deleted instance has only its id and its time of deletion.
    fn build_delete_rows(&self, deletes: &[(InstanceId, i64)]) -> Result<RecordBatch> {
        let build_ids = |format_id: fn(&InstanceId) -> String| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(deletes.iter().map(|(id, _)| format_id(id))))
        };
        let build_column = |column: &ViewColumn| match column.read.field {
            InstanceField::Space => build_ids(|id| id.space.clone()),
            InstanceField::ExternalId => build_ids(|id| id.external_id.clone()),
            InstanceField::Identity => build_ids(InstanceId::to_string),
            InstanceField::LastUpdatedTime | InstanceField::DeletedTime => Arc::new(
                TimestampMillisecondArray::from_iter_values(deletes.iter().map(|(_, time)| *time))
                    .with_timezone("UTC"),
            ),
            _ => new_null_array(&column.info.data_type, deletes.len()),
        };
        self.build_rows(self.view.columns.iter().map(build_column).collect(), "delete")
    }
}

fn to_epoch_ms(
    value: &ScalarValue,
    QueryProperties { time_zone, now_ms, .. }: &QueryProperties,
) -> Result<i64> {
    if let Some(text) = as_string(value) {
        return parse_time(text, *now_ms, time_zone).map_err(to_datafusion_error);
    }
    let is_time = matches!(value.data_type(), DataType::Timestamp(..) | DataType::Date32);
    match value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.as_str().into()))) {
        // CDF's times are whole milliseconds, so rounding up selects the same rows.
        Ok(ScalarValue::TimestampMicrosecond(Some(micros), _)) if is_time => {
            Ok(micros.saturating_add(999).div_euclid(1000))
        }
        _ => plan_err!(
            "table_changes: since must be a timestamp, a date or a string such as '1h-ago', got {value}"
        ),
    }
}

impl RemoteTable for ChangesTable {
    fn get_name(&self) -> &str {
        self.view.get_name()
    }

    fn get_schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        Ok(Arc::new(ChangesScanExec {
            since_ms: self
                .since_ms
                .ok_or_else(|| plan_datafusion_err!("table_changes: since must be a constant"))?,
            reader: self.view.client.create_reader(create_scan_metrics(request.context)),
            projection: request.get_projection(),
            filters: request.get_filters(),
            table: self,
        }))
    }
}

struct ChangesScanExec {
    table: Arc<ChangesTable>,
    since_ms: i64,
    reader: Reader,
    projection: Vec<usize>,
    filters: Vec<Expr>,
}

impl RemoteScan for ChangesScanExec {
    fn describe_scan(&self) -> Vec<String> {
        let since = chrono::DateTime::from_timestamp_millis(self.since_ms).unwrap_or_default();
        let title = format!("CdfChanges: {} since {since}", self.table.get_name());
        std::iter::once(title)
            .chain(self.filters.iter().map(|filter| format!("local: {}", format_sql(filter))))
            .collect()
    }

    fn get_read_statistics(&self) -> Option<ReadStatistics> {
        Some(to_read_statistics(self.reader.metrics()))
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        try_stream! {
            let (table, view) = (&self.table, &self.table.view);
            let filter = RowFilter::new(self.filters.clone(), &table.schema, &context.state)?;
            let changes = self.reader.list_changes_since(&view.source, self.since_ms).await.map_err(to_datafusion_error)?;
            // The feed's order is unknown, so an instance is deleted only if it cannot be read now.
            let values = changes.keys().cloned().map(Value::Instance).collect();
            let to_delete = |(id, time): (InstanceId, Option<i64>)| Some((id.to_string(), (id, time?)));
            let mut deletes: BTreeMap<_, _> = changes.into_iter().filter_map(to_delete).collect();
            let id_column = Column { field: InstanceField::Identity, component: FieldComponent::InstanceId };
            let columns = view.columns.iter().map(|column| column.read).chain([id_column]).collect();
            let keys = Some(Keys { field: InstanceField::Identity, values });
            let mut pages = self.reader.read_instances(InstanceRead { keys, ..InstanceRead::new(view.source.clone(), columns) });
            while let Some(page) = pages.try_next().await.map_err(to_datafusion_error)? {
                for id in page.column(view.columns.len()).as_string::<i32>().iter().flatten() {
                    deletes.remove(id);
                }
                let columns = view.columns.iter().zip(page.columns());
                let columns = columns.map(|(column, array)| if column.ids_as_json { ids_to_json(array) } else { array.clone() });
                yield filter.filter_batch(table.build_rows(columns.collect(), "upsert")?)?.project(&self.projection)?;
            }
            for chunk in deletes.into_values().collect_vec().chunks(MAX_PAGE_ROWS) {
                yield filter.filter_batch(table.build_delete_rows(chunk)?)?.project(&self.projection)?;
            }
        }
        .boxed()
    }
}
