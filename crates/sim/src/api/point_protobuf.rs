//! Datapoints as a `DataPointListResponse`, written straight to bytes with no message tree.
//!
//! As in proto3, fields that hold their default value are left out.

use super::buckets::{Aggregate, AggregateValue, Bucket};
use super::point_response::{Points, ResponseItem};
use super::series_query::SeriesQuery;
use crate::project::{Sample, SeriesKind};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;

pub fn encode_response(items: &[ResponseItem]) -> Vec<u8> {
    let count = |item: &ResponseItem| if let Points::Raw(samples) = &item.points { samples.len() } else { 0 };
    let mut out = MessageWriter(Vec::with_capacity(items.iter().map(|item| 200 + 18 * count(item)).sum()));
    for ResponseItem { series_query, points, cursor } in items {
        let series = series_query.series;
        out.write_message(1, |out| {
            out.write_integer(1, series.internal_id);
            out.write_string(2, series.classic_external_id.as_deref().unwrap_or_default());
            write_points(series_query, points, out);
            out.write_integer(6, i64::from(series.kind == SeriesKind::Text));
            out.write_integer(7, i64::from(series.is_step));
            out.write_string(9, cursor.as_deref().unwrap_or_default());
            out.write_string(10, series_query.conversion.unit.unwrap_or_default());
            if let Some((space, external_id)) = series.get_instance_id() {
                out.write_message(11, |out| {
                    out.write_string(1, space);
                    out.write_string(2, external_id);
                });
            }
            out.write_integer(12, series.kind as i64 + 1);
        });
    }
    out.0
}

fn write_points(series_query: &SeriesQuery, points: &Points, out: &mut MessageWriter) {
    let (raw_field, aggregate_field) = match series_query.series.kind {
        SeriesKind::Numeric => (3, 5),
        SeriesKind::Text => (4, 5),
        SeriesKind::State => (13, 15),
    };
    match points {
        Points::Raw(samples) if !samples.is_empty() => out.write_message(raw_field, |out| {
            let is_numeric = series_query.series.kind == SeriesKind::Numeric;
            for sample in samples {
                if !(is_numeric && out.try_write_common_point(sample)) {
                    out.write_message(1, |out| write_sample(series_query, sample, out));
                }
            }
        }),
        Points::Buckets(aggregates, buckets) if !buckets.is_empty() => {
            out.write_message(aggregate_field, |out| {
                buckets.iter().for_each(|bucket| {
                    out.write_message(1, |out| write_bucket(series_query, aggregates, bucket, out))
                });
            })
        }
        _ => {}
    }
}

fn write_bucket(
    series_query: &SeriesQuery,
    aggregates: &[Aggregate],
    bucket: &Bucket,
    out: &mut MessageWriter,
) {
    out.write_integer(1, bucket.timestamp);
    for (aggregate, value) in aggregates.iter().zip(&bucket.values) {
        let field = aggregate.protobuf_field;
        match value {
            AggregateValue::Number(number) => out.write_double(field, *number),
            AggregateValue::Point(sample) => {
                out.write_message(field, |out| write_sample(series_query, sample, out))
            }
            AggregateValue::Missing if aggregate.name.ends_with("Datapoint") => {}
            AggregateValue::Missing => out.write_double(field, f64::NAN),
        }
    }
}

fn write_sample(series_query: &SeriesQuery, sample: &Sample, out: &mut MessageWriter) {
    let kind = series_query.series.kind;
    out.write_integer(1, sample.timestamp);
    match (kind, sample.value) {
        (_, None) => {}
        (SeriesKind::Numeric, Some(value)) => out.write_double(2, value),
        (SeriesKind::Text, _) => out.write_string(2, series_query.get_label(sample).unwrap_or_default()),
        (SeriesKind::State, Some(state)) => {
            // An optional field is sent even when it is zero.
            out.write_tag(2, VARINT);
            out.write_varint(state as i64 as u64);
            out.write_string(3, series_query.get_label(sample).unwrap_or_default());
        }
    }
    if let Some((code, symbol)) = series_query.get_status(sample) {
        out.write_message(if kind == SeriesKind::State { 4 } else { 3 }, |out| {
            out.write_integer(1, i64::from(code));
            out.write_string(2, symbol);
        });
    }
    out.write_integer(4, i64::from(sample.value.is_none() && kind != SeriesKind::State));
}

struct MessageWriter(Vec<u8>);

impl MessageWriter {
    fn write_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    fn write_tag(&mut self, field: u8, wire_type: u64) {
        self.write_varint(u64::from(field) << 3 | wire_type);
    }

    fn write_integer(&mut self, field: u8, number: i64) {
        if number != 0 {
            self.write_tag(field, VARINT);
            self.write_varint(number as u64);
        }
    }

    fn write_double(&mut self, field: u8, number: f64) {
        if number.to_bits() != 0 {
            self.write_tag(field, FIXED_64);
            self.0.extend_from_slice(&number.to_le_bytes());
        }
    }

    fn write_string(&mut self, field: u8, text: &str) {
        if !text.is_empty() {
            self.write_message(field, |out| out.0.extend_from_slice(text.as_bytes()));
        }
    }

    fn write_message(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.write_tag(field, DELIMITED);
        let start = self.0.len();
        self.0.push(0);
        write(self);
        match self.0.len() - start - 1 {
            length @ ..0x80 => self.0[start] = length as u8,
            length => {
                let mut prefix = Self(Vec::new());
                prefix.write_varint(length as u64);
                self.0.splice(start..=start, prefix.0);
            }
        }
    }

    /// Fast path for a Good, non-zero point whose timestamp is a six-byte varint (1971 to 2109).
    #[inline(always)]
    fn try_write_common_point(&mut self, sample: &Sample) -> bool {
        let Sample { timestamp: time @ 0x8_0000_0000..0x400_0000_0000, value: Some(value), status: 0 } =
            *sample
        else {
            return false;
        };
        if value == 0.0 {
            return false;
        }
        let v = value.to_le_bytes();
        #[rustfmt::skip]
        self.0.extend_from_slice(&[
            0x0A, 16,
            0x08, time as u8 | 0x80, (time >> 7) as u8 | 0x80, (time >> 14) as u8 | 0x80,
            (time >> 21) as u8 | 0x80, (time >> 28) as u8 | 0x80, (time >> 35) as u8,
            0x11, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7],
        ]);
        true
    }
}
