//! Reads JSON Lines, and arrays of objects. The schema is inferred from all records.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use itertools::{Either, Itertools};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use crate::error::{Error, Result, check_cancellation};
use crate::limits::{check_column_count, check_dimensions};
use crate::options::ReadOptions;
use crate::paths::read_text;
use crate::table::{FileTable, ROWS_PER_BATCH};

/// The source text of one object.
#[derive(Clone, Copy)]
struct Record<'a> {
    path: &'a Path,
    file_text: &'a str,
    text: &'a str,
}

impl Record<'_> {
    fn build_error(self, message: impl std::fmt::Display) -> Error {
        let prefix = &self.file_text[..self.text.as_ptr().addr() - self.file_text.as_ptr().addr()];
        let (line, column) =
            (prefix.split('\n').count(), prefix.chars().rev().take_while(|next| *next != '\n').count() + 1);
        Error::from_data(format!("{}, line {line}, column {column}", self.path.display()), message)
    }
}

pub(crate) fn read_table(source: &str, paths: &[PathBuf], options: &ReadOptions) -> Result<FileTable> {
    let texts = paths.iter().map(|path| read_text(path)).collect::<Result<Vec<_>>>()?;
    let mut records = Vec::new();
    for (path, text) in paths.iter().zip(&texts) {
        split_records(path, text, &mut records)?;
    }
    let inferred = infer_schema(source, &records)?;
    if inferred.fields().is_empty() {
        return Err(Error::from_data(source, "there is no object with a key"));
    }
    check_dimensions(source, records.len(), inferred.flattened_fields().len())?;
    options.check_declared_names(
        source,
        &inferred.fields().iter().map(|field| field.name().as_str()).collect_vec(),
    )?;
    let to_field = |field: &Arc<Field>| {
        let inferred_type = if field.data_type().is_null() { &DataType::Utf8 } else { field.data_type() };
        Field::new(
            field.name(),
            options.find_declared_type(field.name()).unwrap_or(inferred_type).clone(),
            true,
        )
    };
    let schema = Arc::new(Schema::new(inferred.fields().iter().map(to_field).collect::<Fields>()));
    let mut batches = Vec::new();
    for chunk in records.chunks(ROWS_PER_BATCH) {
        check_cancellation()?;
        let locate_error = |cause| {
            let find_error =
                |record: &Record| Some(record.build_error(decode_records(&schema, &[*record]).err()?));
            chunk.iter().find_map(find_error).unwrap_or_else(|| Error::from_data(source, cause))
        };
        batches.extend(decode_records(&schema, chunk).map_err(locate_error)?);
    }
    Ok(FileTable { schema, batches, notices: Vec::new() })
}

fn split_records<'a>(path: &'a Path, file_text: &'a str, records: &mut Vec<Record<'a>>) -> Result<()> {
    // serde_json's message ends with the line and the column.
    let build_syntax_error = |cause: serde_json::Error| Error::from_data(path.display(), cause);
    for value in Deserializer::from_str(file_text).into_iter::<&RawValue>() {
        check_cancellation()?;
        let value = value.map_err(build_syntax_error)?;
        let items = match value.get().starts_with('[') {
            true => Either::Left(
                serde_json::from_str::<Vec<&RawValue>>(value.get()).map_err(build_syntax_error)?.into_iter(),
            ),
            false => Either::Right(std::iter::once(value)),
        };
        for item in items {
            let record = Record { path, file_text, text: item.get() };
            if !record.text.starts_with('{') {
                return Err(record.build_error("expected an object"));
            }
            records.push(record);
        }
        check_dimensions(path.display(), records.len(), 1)?;
    }
    Ok(())
}

fn infer_schema(source: &str, records: &[Record]) -> Result<Schema> {
    let (current_record, mut keys, mut failure) = (Cell::new(None), HashSet::new(), None);
    let mut parse_record = |record: &Record| -> Result<Value> {
        check_cancellation()?;
        let value: Value = serde_json::from_str(record.text).map_err(|cause| record.build_error(cause))?;
        keys.extend(value.as_object().into_iter().flat_map(|object| object.keys().cloned()));
        check_column_count(source, keys.len()).map(|()| value)
    };
    let values = records.iter().map_while(|record| {
        current_record.set(Some(*record));
        parse_record(record).map_err(|error| failure = Some(error)).ok().map(Ok)
    });
    let schema = infer_json_schema_from_iterator(values).map_err(|cause| match current_record.get() {
        Some(record) => {
            record.build_error(format!("a value has another structure than in earlier objects: {cause}"))
        }
        None => Error::from_data(source, cause),
    });
    failure.map_or(schema, Err)
}

fn decode_records(schema: &SchemaRef, records: &[Record]) -> Result<Option<RecordBatch>, ArrowError> {
    let builder =
        ReaderBuilder::new(schema.clone()).with_batch_size(records.len()).with_coerce_primitive(true);
    let mut decoder = builder.build_decoder()?;
    for record in records {
        decoder.decode(record.text.as_bytes())?;
    }
    decoder.flush()
}
