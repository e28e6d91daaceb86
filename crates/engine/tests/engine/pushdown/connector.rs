//! A connector written against the planner's public traits alone.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use cdfsql_planner::batch::{BatchStream, build_batch};
use cdfsql_planner::connector::{
    LookupSupport, RemoteScan, RemoteTable, RowEstimate, ScanRequest, build_table_scan,
};
use cdfsql_planner::dynamic_filter::{KeyComparison, ScanDynamicFilter};
use cdfsql_planner::expressions::{RowFilter, as_in_list};
use cdfsql_planner::{
    ExecutionContext, PlannerOptions, PreparedPlan, QueryProperties, Split, create_session_state,
    prepare_plan,
};
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, col, lit};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

const ROW_COUNT: i64 = 1_000;

/// Rows of `id` and `square`. The source can select by id only.
#[derive(Default)]
struct Squares {
    /// The number of rows that each read returned.
    read_sizes: Mutex<Vec<usize>>,
}

struct SquaresScan {
    table: Arc<Squares>,
    projection: Vec<usize>,
    ids: Vec<i64>,
    local_filters: Vec<Expr>,
    id_filter: Option<ScanDynamicFilter>,
}

impl RemoteTable for Squares {
    fn get_name(&self) -> &str {
        "squares"
    }

    fn get_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(["id", "square"].map(|name| Field::new(name, DataType::Int64, false)).to_vec()))
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        let (split_index, split_count) =
            request.context.options.decode_split::<(i64, i64)>()?.unwrap_or((0, 1));
        let mut ids: Vec<_> = (0..ROW_COUNT).filter(|id| id % split_count == split_index).collect();
        let mut local_filters = Vec::new();
        for filter in request.get_filters() {
            match as_in_list(&filter).filter(|(subject, _)| **subject == col("id")) {
                Some((_, values)) => ids.retain(|id| values.contains(&&ScalarValue::from(*id))),
                None => local_filters.push(filter),
            }
        }
        let is_id_equality =
            |filter: &&ScanDynamicFilter| filter.subject == 0 && filter.comparison == KeyComparison::Equal;
        let id_filter = request.dynamic_filters.iter().find(is_id_equality).cloned();
        Ok(Arc::new(SquaresScan {
            table: self,
            projection: request.get_projection(),
            ids,
            local_filters,
            id_filter,
        }))
    }
}

impl SquaresScan {
    fn read_batch(&self, context: &ExecutionContext) -> Result<RecordBatch> {
        let mut ids = self.ids.clone();
        if let Some(filter) = &self.id_filter
            && let Some(keys) = filter.get_values(context)?
        {
            ids.retain(|id| keys.contains(&ScalarValue::from(*id)));
        }
        self.table.read_sizes.lock().push(ids.len());
        let build_column =
            |power| Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| id.pow(power)))) as _;
        let batch = build_batch(self.table.get_schema(), vec![build_column(1), build_column(2)], ids.len())?;
        let filter = RowFilter::new(self.local_filters.clone(), &batch.schema(), &context.state)?;
        Ok(filter.filter_batch(batch)?.project(&self.projection)?)
    }
}

impl RemoteScan for SquaresScan {
    fn describe_scan(&self) -> Vec<String> {
        vec![format!("Squares: {} ids", self.ids.len())]
    }

    fn execute_scan(self: Arc<Self>, context: ExecutionContext) -> BatchStream {
        futures::stream::once(async move { self.read_batch(&context) }).boxed()
    }

    fn get_lookup_support(&self) -> LookupSupport {
        if self.id_filter.is_some() { LookupSupport::Optional } else { LookupSupport::Unsupported }
    }

    fn estimate_rows(&self) -> RowEstimate {
        RowEstimate {
            row_count: self.ids.len() as f64,
            rows_per_key: self.id_filter.is_some().then_some(1.0),
        }
    }

    fn plan_splits(&self, split_count: usize, _: ExecutionContext) -> BoxFuture<'_, Result<Vec<Split>>> {
        let splits = (0..split_count).map(|index| Split::encode_description(&(index, split_count)));
        std::future::ready(splits.collect()).boxed()
    }
}

fn scan_squares(name: &str, table: &Arc<Squares>) -> LogicalPlanBuilder {
    build_table_scan(name, table.clone()).unwrap().into()
}

async fn prepare_statement(plan: &LogicalPlan, split: Option<Split>) -> PreparedPlan {
    let state = create_session_state(cdfsql_dialect::build_session_config("UTC"), Arc::default());
    let properties = QueryProperties { time_zone: "UTC".to_owned(), now_ms: 0, notices: Default::default() };
    let options = PlannerOptions { split, ..PlannerOptions::default() };
    prepare_plan(plan.clone(), &state, &properties, &options, ()).await.unwrap()
}

/// Returns the sorted values of the first column.
async fn collect_values(plan: &LogicalPlan, split: Option<Split>) -> Vec<i64> {
    let batches: Vec<_> = prepare_statement(plan, split).await.execute_stream().try_collect().await.unwrap();
    let columns = batches.iter().map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
    itertools::sorted(columns.flatten()).collect()
}

#[tokio::test]
async fn connector_receives_filters() -> Result<()> {
    let table = Arc::default();
    let predicate =
        col("id").in_list(vec![lit(2_i64), lit(3_i64), lit(4_i64)], false).and(col("square").gt(lit(4_i64)));
    let plan = scan_squares("a", &table).filter(predicate)?.project([col("square")])?.build()?;
    assert_eq!(collect_values(&plan, None).await, [9, 16]);
    assert_eq!(*table.read_sizes.lock(), [3]);
    Ok(())
}

#[tokio::test]
async fn connector_is_probe_side_of_lookup_join() -> Result<()> {
    let table = Arc::default();
    let build_side =
        scan_squares("b", &table).filter(col("id").in_list(vec![lit(2_i64), lit(3_i64)], false))?.build()?;
    let plan = scan_squares("a", &table)
        .join_on(build_side, JoinType::Inner, [col("a.id").eq(col("b.square"))])?
        .project([col("a.square")])?
        .build()?;
    assert_eq!(collect_values(&plan, None).await, [16, 81]);
    assert_eq!(*table.read_sizes.lock(), [2, 2]);
    Ok(())
}

#[tokio::test]
async fn connector_splits_return_each_row_once() -> Result<()> {
    let table = Arc::default();
    let plan = scan_squares("a", &table).filter(col("square").lt(lit(100_i64)))?.build()?;
    let mut values = Vec::new();
    for split in prepare_statement(&plan, None).await.plan_splits(4).await? {
        values.extend(collect_values(&plan, Some(split)).await);
    }
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..10));
    assert_eq!(*table.read_sizes.lock(), [250; 4]);
    Ok(())
}
