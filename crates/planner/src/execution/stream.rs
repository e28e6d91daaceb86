//! Streams that are already running, as inputs of DataFusion's operators.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use parking_lot::Mutex;

use crate::batch::BatchStream;

/// Returns the properties of a bounded plan that yields to the runtime between batches.
pub(super) fn build_properties(
    equivalences: EquivalenceProperties,
    partition_count: usize,
) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partition_count);
    let properties =
        PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Returns `consumer_count` streams that together yield each batch of `input` once. A batch goes to the
/// consumer that polls first, and none is prefetched.
pub(crate) fn share_stream(input: BatchStream, consumer_count: usize) -> Vec<BatchStream> {
    if consumer_count == 1 {
        return vec![input];
    }
    let shared = Arc::new(tokio::sync::Mutex::new(input.fuse()));
    let create_consumer = |_| {
        let batches = futures::stream::unfold(shared.clone(), |shared| async move {
            let batch = shared.lock().await.next().await;
            Some((batch?, shared))
        });
        batches.fuse().boxed()
    };
    (0..consumer_count).map(create_consumer).collect()
}

/// A leaf with one stream for each partition. Each partition can be executed once.
pub(crate) struct StreamExec {
    partitions: Vec<Mutex<Option<BatchStream>>>,
    properties: Arc<PlanProperties>,
}

impl StreamExec {
    /// Returns a plan whose `partitions` have `schema` and no known order.
    pub(crate) fn from_schema(schema: SchemaRef, partitions: Vec<BatchStream>) -> Arc<dyn ExecutionPlan> {
        Self::from_equivalences(EquivalenceProperties::new(schema), partitions)
    }

    /// Returns a plan each of whose `partitions` has the orderings and constants of `equivalences`.
    pub(crate) fn from_equivalences(
        equivalences: EquivalenceProperties,
        partitions: Vec<BatchStream>,
    ) -> Arc<dyn ExecutionPlan> {
        let properties = build_properties(equivalences, partitions.len());
        let partitions = partitions.into_iter().map(|stream| Mutex::new(Some(stream))).collect();
        Arc::new(Self { partitions, properties })
    }
}

impl fmt::Debug for StreamExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StreamExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StreamExec {
    fn name(&self) -> &str {
        "StreamExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // Only a nested loop join executes an input twice, which it does after running out of memory.
        let Some(stream) = self.partitions[partition].lock().take() else {
            return resources_err!("a join without an equality does not fit in memory");
        };
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), stream))))
    }
}
