//! Converts CDF's datapoints to record batches of a time series table.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Datum, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, concat, filter_record_batch, is_not_null, take};
use arrow::datatypes::{DataType, SchemaRef};
use cdfsql_cdf::{Aggregate, ClassicId, DatapointBatch, PointValues, SeriesId};
use cdfsql_planner::batch::build_batch;
use datafusion::common::Result;

use super::constraints::SeriesRequest;
use super::tables::{ClassicSeriesTable, ColumnKind, Partial, SeriesSource};

/// One row for each call, with the columns that all its points share, and NULL in the others.
pub(super) fn build_request_rows(source: &SeriesSource, calls: &[SeriesRequest]) -> Result<RecordBatch> {
    let schema = source.build_schema();
    let columns = source.columns.iter().zip(schema.fields()).map(|(column, field)| {
        if !column.kind.is_per_read() {
            return Ok(new_null_array(field.data_type(), calls.len()));
        }
        let text = |call: &SeriesRequest| match column.kind {
            ColumnKind::Space => call.id.as_instance_id().map(|id| id.space.clone()),
            ColumnKind::ExternalId => call.id.as_instance_id().map(|id| id.external_id.clone()),
            ColumnKind::ClassicId if let SeriesId::Classic(ClassicId::Internal(id)) = call.id => {
                Some(id.to_string())
            }
            ColumnKind::ClassicExternalId => call.classic_external_id.clone(),
            ColumnKind::Parameter(parameter) => {
                let given = call.arguments.get(&parameter).or(source.fixed.get(&parameter)).cloned();
                given.or_else(|| parameter.is_flag().then(|| false.to_string()))
            }
            _ => Some(call.id.to_string()),
        };
        cast(&calls.iter().map(text).collect::<StringArray>(), field.data_type())
    });
    let nullable: Vec<_> =
        schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
    build_batch(
        Arc::new(arrow::datatypes::Schema::new(nullable)),
        columns.collect::<Result<_, _>>()?,
        calls.len(),
    )
}

/// Where one request's points belong.
#[derive(Clone, Copy)]
pub(super) struct RequestMapping {
    /// Its row among the calls.
    pub(super) call: u32,
    /// A summary has counted these points already.
    pub(super) is_duplicate: bool,
    /// The request asked for statuses, which CDF omits for a Good point.
    pub(super) has_status: bool,
}

pub(super) struct DatapointBatchBuilder<'a> {
    pub(super) source: &'a SeriesSource,
    /// The columns to build, and their schema.
    pub(super) columns: &'a [usize],
    pub(super) schema: SchemaRef,
    /// What the aggregates table asked CDF for; empty for the other tables.
    pub(super) aggregates: &'a [Aggregate],
    pub(super) calls: RecordBatch,
    /// One for each request.
    pub(super) request_mappings: Vec<RequestMapping>,
}

impl DatapointBatchBuilder<'_> {
    pub(super) fn build_batch(&self, runs: &[DatapointBatch]) -> Result<RecordBatch> {
        let rows = runs.iter().map(|run| run.timestamps.len()).sum();
        let call_of_row = std::cell::LazyCell::new(|| {
            let mut indices = Vec::with_capacity(rows);
            runs.iter().for_each(|run| {
                indices
                    .resize(indices.len() + run.timestamps.len(), self.request_mappings[run.read_index].call)
            });
            UInt32Array::from(indices)
        });
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(index, field)| {
            match self.source.columns[*index].kind {
                kind if kind.is_per_read() => Ok(take(self.calls.column(*index), &*call_of_row, None)?),
                kind => self.build_column(runs, kind, field.data_type()),
            }
        });
        let batch = build_batch(self.schema.clone(), columns.collect::<Result<_>>()?, rows)?;
        let has_buckets = runs.iter().any(|run| matches!(run.values, PointValues::Aggregates(_)));
        if self.aggregates.is_empty() && !(has_buckets && self.has_trailing_count()) {
            return Ok(batch);
        }
        // With an interpolation CDF adds a bucket without points at the start of the range that was asked for.
        // A table's rows must not depend on that range.
        let counts = self.build_column(runs, ColumnKind::Aggregate(Aggregate::Count), &DataType::Int64)?;
        Ok(filter_record_batch(
            &batch,
            &arrow::compute::kernels::cmp::gt(&counts, &Int64Array::new_scalar(0))?,
        )?)
    }

    /// Whether each read of an aggregate also has the count, to identify empty buckets.
    fn has_trailing_count(&self) -> bool {
        self.source.classic == Some(ClassicSeriesTable::Datapoints)
    }

    fn build_column(
        &self,
        runs: &[DatapointBatch],
        kind: ColumnKind,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let arrays = runs.iter().map(|run| match self.extract_array(run, kind)? {
            Some(array) => Ok(cast(&array, data_type)?),
            None => Ok(new_null_array(data_type, run.timestamps.len())),
        });
        let arrays: Vec<_> = arrays.collect::<Result<_>>()?;
        Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    fn extract_array(&self, run: &DatapointBatch, kind: ColumnKind) -> Result<Option<ArrayRef>> {
        fn to_array_ref(array: &(impl Array + Clone + 'static)) -> ArrayRef {
            Arc::new(array.clone())
        }
        let has_status = self.request_mappings[run.read_index].has_status;
        Ok(match (kind, &run.values) {
            (ColumnKind::Partial(Partial::Time), PointValues::Summary { .. }) => None,
            (ColumnKind::Timestamp | ColumnKind::Partial(Partial::Time), _) => {
                Some(to_array_ref(&run.timestamps))
            }
            (ColumnKind::Partial(partial), _) if self.request_mappings[run.read_index].is_duplicate => {
                (partial == Partial::Points)
                    .then(|| to_array_ref(&Int64Array::from_value(0, run.timestamps.len())))
            }
            (ColumnKind::StringValue, PointValues::Raw { strings: texts, .. }) => {
                texts.as_ref().map(to_array_ref)
            }
            (ColumnKind::StatusCode, PointValues::Raw { status_codes, .. }) if has_status => {
                Some(fill_nulls(status_codes.as_ref(), &Int64Array::new_scalar(0), run.timestamps.len())?)
            }
            (ColumnKind::StatusSymbol, PointValues::Raw { status_symbols, .. }) if has_status => Some(
                fill_nulls(status_symbols.as_ref(), &StringArray::new_scalar("Good"), run.timestamps.len())?,
            ),
            (ColumnKind::Value, PointValues::Raw { numbers, .. }) => numbers.as_ref().map(to_array_ref),
            // It stands for the bucket's values in a NULL test.
            (ColumnKind::Value, PointValues::Summary { min, .. }) => Some(to_array_ref(min)),
            (ColumnKind::Value, PointValues::Aggregates(values)) => values.first().map(to_array_ref),
            (ColumnKind::Aggregate(Aggregate::Count), values) if self.has_trailing_count() => match values {
                PointValues::Aggregates(values) => values.last().map(to_array_ref),
                _ => Some(to_array_ref(&Int64Array::from_value(1, run.timestamps.len()))),
            },
            (ColumnKind::Aggregate(aggregate), PointValues::Aggregates(values)) => self
                .aggregates
                .iter()
                .zip(values)
                .find(|(requested, _)| **requested == aggregate)
                .map(|(_, values)| to_array_ref(values)),
            (ColumnKind::Partial(Partial::Points), PointValues::Summary { points, .. }) => {
                Some(to_array_ref(points))
            }
            (ColumnKind::Partial(Partial::Count), PointValues::Summary { count, .. }) => {
                Some(to_array_ref(count))
            }
            (ColumnKind::Partial(Partial::Sum), PointValues::Summary { sum, .. }) => Some(to_array_ref(sum)),
            (ColumnKind::Partial(Partial::Min), PointValues::Summary { min, .. }) => Some(to_array_ref(min)),
            (ColumnKind::Partial(Partial::Max), PointValues::Summary { max, .. }) => Some(to_array_ref(max)),
            // Any other row is a summary of itself.
            (ColumnKind::Partial(Partial::Points), _) => {
                Some(to_array_ref(&Int64Array::from_value(1, run.timestamps.len())))
            }
            (ColumnKind::Partial(Partial::Count), _) => self
                .extract_array(run, ColumnKind::Value)?
                .map(|values| is_not_null(&values))
                .transpose()?
                .as_ref()
                .map(to_array_ref),
            (ColumnKind::Partial(_), _) => self.extract_array(run, ColumnKind::Value)?,
            _ => None,
        })
    }
}

/// Returns `row_count` values: those of `array`, with `default` for each NULL or if there is no array.
fn fill_nulls(array: Option<&impl Array>, default: &dyn Datum, row_count: usize) -> Result<ArrayRef> {
    let array = match array {
        Some(array) => array.slice(0, row_count),
        None => new_null_array(default.get().0.data_type(), row_count),
    };
    Ok(zip(&is_not_null(&array)?, &array, default)?)
}
