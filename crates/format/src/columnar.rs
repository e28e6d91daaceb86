//! Parquet and Arrow.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, RecordBatchWriter};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, DurationMicrosecondType, FieldRef, Fields, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::batches::{Batches, deduplicate_column_names};
use crate::{Error, Result};

/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 16 << 20;
const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

/// Writes a Snappy-compressed Parquet file.
///
/// An interval column becomes a duration, in which a day is 24 hours, if its first row group has no months.
/// Other intervals are written as strings.
pub fn write_parquet(schema: &Schema, batches: Batches, writer: &mut (dyn Write + Send)) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .build();
    let (mut first_batches, mut byte_count) = (Vec::new(), 0);
    while schema.fields().iter().any(|field| *field.data_type() == INTERVAL)
        && byte_count < ROW_GROUP_BYTES
        && let Some(batch) = batches.next().transpose()?
    {
        byte_count += batch.get_array_memory_size();
        first_batches.push(batch);
    }
    let select_type = |(index, field): (usize, &FieldRef)| {
        let is_duration = *field.data_type() == INTERVAL
            && first_batches.iter().all(|batch| to_durations(batch.column(index)).is_some());
        if is_duration {
            Arc::new(field.as_ref().clone().with_data_type(DURATION))
        } else {
            to_parquet_field(field)
        }
    };
    let schema = Schema::new(schema.fields().iter().enumerate().map(select_type).collect::<Fields>());
    write_batches(&schema, &mut first_batches.into_iter().map(Ok).chain(batches), |schema| {
        Ok(ArrowWriter::try_new(writer, schema.clone(), Some(properties))?)
    })
}

/// Returns `None` if an interval has months, or is not a whole number of microseconds within range.
fn to_durations(intervals: &ArrayRef) -> Option<ArrayRef> {
    let to_micros = |interval: IntervalMonthDayNano| {
        let micros =
            i64::from(interval.days).checked_mul(86_400_000_000)?.checked_add(interval.nanoseconds / 1000);
        micros.filter(|_| interval.months == 0 && interval.nanoseconds % 1000 == 0)
    };
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let durations =
        intervals.try_unary::<_, DurationMicrosecondType, _>(|interval| to_micros(interval).ok_or(()));
    Some(Arc::new(durations.ok()?))
}

fn convert_column(array: &ArrayRef, field: &FieldRef) -> Result<ArrayRef> {
    if (array.data_type(), field.data_type()) == (&INTERVAL, &DURATION) {
        return to_durations(array).ok_or_else(|| Error::MixedIntervals(field.name().clone()));
    }
    Ok(cast(array, field.data_type())?)
}

/// Parquet has no type that holds an interval exactly.
fn to_parquet_field(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Interval(_) => DataType::Utf8,
        DataType::List(item) => DataType::List(to_parquet_field(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(to_parquet_field(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(to_parquet_field).collect()),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Writes the Arrow IPC file format.
pub fn write_arrow_file(schema: &Schema, batches: Batches, writer: &mut (dyn Write + Send)) -> Result<()> {
    write_batches(schema, batches, |schema| Ok(FileWriter::try_new_buffered(writer, schema)?))
}

/// Writes the Arrow IPC stream format, for a reader that cannot seek.
pub fn write_arrow_stream(schema: &Schema, batches: Batches, writer: &mut (dyn Write + Send)) -> Result<()> {
    write_batches(schema, batches, |schema| Ok(StreamWriter::try_new_buffered(writer, schema)?))
}

fn write_batches<W: RecordBatchWriter>(
    schema: &Schema,
    batches: Batches,
    create_writer: impl FnOnce(&SchemaRef) -> Result<W>,
) -> Result<()> {
    let renamed = schema.fields().iter().zip(deduplicate_column_names(schema));
    let fields: Fields = renamed.map(|(field, name)| field.as_ref().clone().with_name(name)).collect();
    let schema = Arc::new(Schema::new(fields));
    // Read one batch first, so that a statement that fails immediately does not write a file header.
    let first = batches.next().transpose()?;
    let mut writer = create_writer(&schema)?;
    for batch in first.map(Ok).into_iter().chain(batches) {
        let batch = batch?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let columns = batch.columns().iter().zip(schema.fields());
        let columns = columns.map(|(array, field)| convert_column(array, field)).collect::<Result<_, _>>()?;
        writer.write(&RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)?;
    }
    Ok(writer.close()?)
}
