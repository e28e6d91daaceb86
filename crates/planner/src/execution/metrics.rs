//! The metrics of EXPLAIN ANALYZE.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{Count, MetricValue, MetricsSet, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, Metric, PlanProperties,
    ReplaceChildrenOptions,
};
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::batch::BatchStream;

/// Totals over the requests of one scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadStatistics {
    /// Requests sent, excluding retries.
    pub request_count: u64,
    /// Rows received, before local filters.
    pub row_count: u64,
    /// Bytes received over the network.
    pub byte_count: u64,
    /// Requests that were repeated.
    pub retry_count: u64,
    /// Time spent waiting because the source limited the request rate.
    pub throttled_time: Duration,
    /// Wall time during which at least one request was outstanding.
    pub wait_time: Duration,
}

/// The metrics of one of our operators, summed over all its executions.
#[derive(Clone, Debug, Default)]
pub(crate) struct OperatorMetrics {
    pub(crate) output_rows: Count,
    /// CPU time, excluding that of the inputs.
    pub(crate) compute_time: Time,

    spill_count: Count,
    spilled_bytes: Count,
}

impl OperatorMetrics {
    pub(super) fn to_metrics_set(&self) -> MetricsSet {
        let values = [
            MetricValue::OutputRows(self.output_rows.clone()),
            MetricValue::ElapsedCompute(self.compute_time.clone()),
            MetricValue::SpillCount(self.spill_count.clone()),
            MetricValue::SpilledBytes(self.spilled_bytes.clone()),
        ];
        let mut metrics = MetricsSet::new();
        values.into_iter().for_each(|value| metrics.push(Arc::new(Metric::new(value, None))));
        metrics
    }

    /// Returns `batches`, the output of `plan`. When they are dropped, the time and spill of every node of
    /// `plan` are added to these metrics.
    pub(crate) fn record_plan(&self, plan: Arc<dyn ExecutionPlan>, batches: BatchStream) -> BatchStream {
        let totals = self.clone();
        run_on_drop(batches, move || totals.add_plan(plan.as_ref())).boxed()
    }

    fn add_plan(&self, plan: &dyn ExecutionPlan) {
        let metrics = plan.metrics().unwrap_or_default();
        self.compute_time.add_duration(Duration::from_nanos(metrics.elapsed_compute().unwrap_or(0) as u64));
        self.spill_count.add(metrics.spill_count().unwrap_or(0));
        self.spilled_bytes.add(metrics.spilled_bytes().unwrap_or(0));
        plan.children().into_iter().for_each(|child| self.add_plan(child.as_ref()));
    }

    /// Returns `batches`, recording the time inside each poll as compute time.
    pub(crate) fn record_polls(&self, mut batches: BatchStream) -> BatchStream {
        let compute_time = self.compute_time.clone();
        futures::stream::poll_fn(move |task| {
            let _timer = compute_time.timer();
            batches.poll_next_unpin(task)
        })
        .boxed()
    }
}

/// Calls `callback` after `stream` is dropped.
fn run_on_drop<S: Stream + Unpin>(stream: S, callback: impl FnOnce()) -> impl Stream<Item = S::Item> {
    struct DropGuard<S, F: FnOnce()>(Option<S>, Option<F>);
    impl<S, F: FnOnce()> Drop for DropGuard<S, F> {
        fn drop(&mut self) {
            self.0 = None;
            if let Some(callback) = self.1.take() {
                callback();
            }
        }
    }
    let mut guard = DropGuard(Some(stream), Some(callback));
    futures::stream::poll_fn(move |task| {
        // Borrowing the entire guard makes the closure own it, not only its first field.
        let guard = &mut guard;
        guard.0.as_mut().map_or(std::task::Poll::Ready(None), |stream| stream.poll_next_unpin(task))
    })
}

/// The totals that EXPLAIN ANALYZE shows for one node.
pub(crate) struct NodeTotals {
    pub(crate) row_count: usize,
    pub(crate) compute_time: Duration,

    pub(crate) spill_count: usize,
    pub(crate) spilled_bytes: usize,
}

/// Wraps every node of `plan` in an [`InstrumentedExec`].
pub(crate) fn instrument_plan(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|inner| {
        let node = InstrumentedExec { inner, output_rows: Count::new(), metrics: Arc::default() };
        Ok(Transformed::yes(Arc::new(node) as _))
    })
    .data()
}

/// Keeps the metrics of a node across executions. A lookup join or a recursive query resets its input before
/// each execution, and DataFusion's operators discard their metrics when they are reset.
#[derive(Clone, Debug)]
pub(crate) struct InstrumentedExec {
    inner: Arc<dyn ExecutionPlan>,
    output_rows: Count,
    /// Keyed by address, since a node reports a metric again after each partition and each execution.
    metrics: Arc<Mutex<HashMap<usize, Arc<Metric>>>>,
}

impl InstrumentedExec {
    pub(crate) fn inner(&self) -> &Arc<dyn ExecutionPlan> {
        &self.inner
    }

    pub(crate) fn compute_totals(&self) -> NodeTotals {
        let mut metrics = MetricsSet::new();
        self.metrics.lock().values().for_each(|metric| metrics.push(metric.clone()));
        let to_duration = |nanoseconds: Option<usize>| Duration::from_nanos(nanoseconds.unwrap_or(0) as u64);
        NodeTotals {
            row_count: self.output_rows.value(),
            compute_time: to_duration(metrics.elapsed_compute()),
            spill_count: metrics.spill_count().unwrap_or(0),
            spilled_bytes: metrics.spilled_bytes().unwrap_or(0),
        }
    }

    fn with_inner(&self, inner: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { inner, ..self.clone() })
    }
}

impl DisplayAs for InstrumentedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl ExecutionPlan for InstrumentedExec {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with_inner(self.inner.clone().replace_children(children, options)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with_inner(self.inner.clone().reset_state()?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (node, output_rows) = (self.clone(), self.output_rows.clone());
        let batches = self
            .inner
            .execute(partition, context)?
            .inspect_ok(move |batch| output_rows.add(batch.num_rows()));
        let batches = run_on_drop(batches, move || {
            let metrics = node.inner.metrics().unwrap_or_default();
            node.metrics
                .lock()
                .extend(metrics.iter().map(|metric| (Arc::as_ptr(metric).addr(), metric.clone())));
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
