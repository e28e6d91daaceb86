//! Reads Parquet files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use cdfsql_common::equals_ignore_case;
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::error::{Error, Result, check_cancellation};
use crate::limits::{ByteCounter, check_column_count, check_dimensions};
use crate::options::ReadOptions;
use crate::table::{FileTable, ROWS_PER_BATCH};

fn open_reader(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    let file = File::open(path).map_err(|cause| Error::from_io(path, cause))?;
    ParquetRecordBatchReaderBuilder::try_new(file).map_err(|cause| Error::from_data(path.display(), cause))
}

pub(crate) fn read_table(source: &str, paths: &[PathBuf], options: &ReadOptions) -> Result<FileTable> {
    let schema = merge_schemas(source, paths, options)?;
    let (mut batches, mut counter) = (Vec::new(), ByteCounter::default());
    for path in paths {
        let reader = open_reader(path)?.with_batch_size(ROWS_PER_BATCH).build();
        for batch in reader.map_err(|cause| Error::from_data(path.display(), cause))? {
            check_cancellation()?;
            let batch = batch.map_err(|cause| Error::from_data(path.display(), cause))?;
            // Dictionary and run-length encoding can expand far beyond the size in the footer.
            let sizes =
                batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
            counter.add_bytes(source, sizes.sum::<usize>() as u64)?;
            batches.push(convert_batch(path, &batch, &schema)?);
        }
    }
    Ok(FileTable { schema, batches, notices: Vec::new() })
}

/// Reads only the footers, and checks the limits against them.
fn merge_schemas(source: &str, paths: &[PathBuf], options: &ReadOptions) -> Result<SchemaRef> {
    let (mut fields, mut row_count, mut counter) = (Vec::<Field>::new(), 0_usize, ByteCounter::default());
    for path in paths {
        let reader = open_reader(path)?;
        check_column_count(path.display(), reader.parquet_schema().num_columns())?;
        for group in reader.metadata().row_groups() {
            counter.add_bytes(source, group.total_byte_size().unsigned_abs())?;
            row_count = row_count.saturating_add(group.num_rows().try_into().unwrap_or(usize::MAX));
        }
        let file_fields = reader.schema().fields();
        if let Some(name) =
            file_fields.iter().map(|field| field.name()).duplicates_by(|name| name.to_lowercase()).next()
        {
            return Err(Error::from_data(path.display(), format!("two columns are named {name}")));
        }
        for field in file_fields {
            let data_type = options.find_declared_type(field.name()).unwrap_or(field.data_type());
            match fields.iter_mut().find(|earlier| equals_ignore_case(earlier.name(), field.name())) {
                None => fields.push(Field::new(field.name(), data_type.clone(), true)),
                Some(earlier) if earlier.data_type().is_null() => earlier.set_data_type(data_type.clone()),
                Some(earlier) if earlier.data_type() == data_type || data_type.is_null() => {}
                Some(earlier) => {
                    let message =
                        format!("its type is {data_type}, but {} in an earlier file", earlier.data_type());
                    return Err(Error::from_data(
                        format!("{}, column {}", path.display(), field.name()),
                        message,
                    )
                    .with_hint("use read_files with schema => 'column TYPE'"));
                }
            }
        }
        check_dimensions(source, row_count, fields.len())?;
    }
    options.check_declared_names(source, &fields.iter().map(|field| field.name().as_str()).collect_vec())?;
    Ok(Arc::new(Schema::new(fields)))
}

fn convert_batch(path: &Path, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let convert_column = |field: &FieldRef| -> Result<ArrayRef> {
        let mut names = batch.schema_ref().fields().iter().map(|own| own.name());
        let Some(index) = names.position(|name| equals_ignore_case(name, field.name())) else {
            return Ok(new_null_array(field.data_type(), batch.num_rows()));
        };
        cast_with_options(
            batch.column(index),
            field.data_type(),
            &CastOptions { safe: false, ..CastOptions::default() },
        )
        .map_err(|cause| Error::from_data(format!("{}, column {}", path.display(), field.name()), cause))
    };
    let columns = schema.fields().iter().map(convert_column).collect::<Result<_>>()?;
    RecordBatch::try_new(schema.clone(), columns).map_err(|cause| Error::from_data(path.display(), cause))
}
