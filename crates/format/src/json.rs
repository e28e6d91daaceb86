//! JSON: an object for each row, with a key for every column.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::Value;

use crate::Result;
use crate::batches::{Batches, deduplicate_column_names};

pub(crate) static ENCODER_OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(LosslessEncoderFactory))
});

/// Writes one JSON object for each row, one on each line.
pub fn write_json_lines(schema: &Schema, batches: Batches, writer: &mut dyn Write) -> Result<()> {
    let keys = format_keys(schema);
    for batch in batches {
        writer.write_all(&encode_objects(&keys, &batch?, || "", "\n")?)?;
    }
    Ok(())
}

/// Writes a JSON array with one object for each row.
pub fn write_json_array(schema: &Schema, batches: Batches, writer: &mut dyn Write) -> Result<()> {
    let keys = format_keys(schema);
    let mut is_empty = true;
    for batch in batches {
        let get_separator = || if std::mem::take(&mut is_empty) { "[\n" } else { ",\n" };
        writer.write_all(&encode_objects(&keys, &batch?, get_separator, "")?)?;
    }
    Ok(writer.write_all(if is_empty { b"[]\n" } else { b"\n]\n" })?)
}

fn format_keys(schema: &Schema) -> Vec<String> {
    let key = |(index, name)| format!("{}{}:", if index > 0 { "," } else { "" }, Value::String(name));
    deduplicate_column_names(schema).into_iter().enumerate().map(key).collect()
}

fn encode_objects(
    keys: &[String],
    batch: &RecordBatch,
    mut get_prefix: impl FnMut() -> &'static str,
    suffix: &str,
) -> Result<Vec<u8>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let mut encoders = columns
        .map(|(field, array)| make_encoder(field, array, &ENCODER_OPTIONS))
        .collect::<Result<Vec<_>, _>>()?;
    let mut text = Vec::new();
    for row in 0..batch.num_rows() {
        text.extend_from_slice(get_prefix().as_bytes());
        text.push(b'{');
        for (key, encoder) in keys.iter().zip(&mut encoders) {
            text.extend_from_slice(key.as_bytes());
            push_value(encoder, row, &mut text);
        }
        text.push(b'}');
        text.extend_from_slice(suffix.as_bytes());
    }
    Ok(text)
}

fn push_value(encoder: &mut NullableEncoder, row: usize, text: &mut Vec<u8>) {
    if encoder.is_null(row) { text.extend_from_slice(b"null") } else { encoder.encode(row, text) }
}

/// Encodes the values that Arrow's encoders turn into NULL or reject: NaN, infinities and non-string map keys.
#[derive(Debug)]
struct LosslessEncoderFactory;

impl EncoderFactory for LosslessEncoderFactory {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 => Box::new(FloatEncoder(array.as_primitive::<Float32Type>().values())),
            DataType::Float64 => Box::new(FloatEncoder(array.as_primitive::<Float64Type>().values())),
            DataType::Map(..) => Box::new(MapEncoder {
                offsets: array.as_map().offsets(),
                keys: ArrayFormatter::try_new(array.as_map().keys(), &FormatOptions::new())?,
                values: make_encoder(field, array.as_map().values(), options)?,
            }),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct FloatEncoder<'a, F>(&'a [F]);

impl<F: ryu::Float + Into<f64>> Encoder for FloatEncoder<'_, F> {
    fn encode(&mut self, row: usize, text: &mut Vec<u8>) {
        let mut digits = ryu::Buffer::new();
        let literal = match self.0[row].into() {
            f64::INFINITY => "\"Infinity\"",
            f64::NEG_INFINITY => "\"-Infinity\"",
            number if number.is_nan() => "\"NaN\"",
            _ => digits.format_finite(self.0[row]),
        };
        text.extend_from_slice(literal.as_bytes());
    }
}

struct MapEncoder<'a> {
    offsets: &'a OffsetBuffer<i32>,
    keys: ArrayFormatter<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, text: &mut Vec<u8>) {
        let entries = self.offsets[row] as usize..self.offsets[row + 1] as usize;
        text.push(b'{');
        for entry in entries.clone() {
            let separator = if entry > entries.start { "," } else { "" };
            let key = Value::String(self.keys.value(entry).to_string());
            text.extend_from_slice(format!("{separator}{key}:").as_bytes());
            push_value(&mut self.values, entry, text);
        }
        text.push(b'}');
    }
}
