//! Datapoints as JSON.

use serde_json::json;

use super::buckets::{Aggregate, AggregateValue, Bucket};
use super::point_response::{Points, ResponseItem};
use super::series_query::SeriesQuery;
use super::{close_bracket, write_member, write_name};
use crate::project::{Sample, SeriesKind};

pub fn encode_response(items: &[ResponseItem]) -> Vec<u8> {
    let mut body = b"{\"items\":[".to_vec();
    let out = &mut body;
    for ResponseItem { series_query, points, cursor } in items {
        let series = series_query.series;
        out.push(b'{');
        write_member("id", &series.internal_id, out);
        series.classic_external_id.iter().for_each(|id| write_member("externalId", id, out));
        if let Some((space, external_id)) = series.get_instance_id() {
            write_member("instanceId", &json!({"space": space, "externalId": external_id}), out);
        }
        write_member("type", series.kind.as_str(), out);
        write_member("isString", &(series.kind == SeriesKind::Text), out);
        write_member("isStep", &series.is_step, out);
        series_query.conversion.unit.iter().for_each(|unit| write_member("unitExternalId", unit, out));
        cursor.iter().for_each(|cursor| write_member("nextCursor", cursor, out));
        out.extend_from_slice(b"\"datapoints\":[");
        match points {
            Points::Raw(samples) => samples.iter().for_each(|sample| write_sample(series_query, sample, out)),
            Points::Buckets(names, buckets) => {
                buckets.iter().for_each(|bucket| write_bucket(series_query, names, bucket, out))
            }
        }
        close_bracket(out, b']');
        out.extend_from_slice(b"},");
    }
    close_bracket(out, b']');
    out.push(b'}');
    body
}

fn write_point(timestamp: i64, out: &mut Vec<u8>, write_rest: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'{');
    write_member("timestamp", &timestamp, out);
    write_rest(out);
    close_bracket(out, b'}');
    out.push(b',');
}

fn write_bucket(series_query: &SeriesQuery, aggregates: &[Aggregate], bucket: &Bucket, out: &mut Vec<u8>) {
    write_point(bucket.timestamp, out, |out| {
        for (aggregate, value) in aggregates.iter().zip(&bucket.values) {
            match value {
                AggregateValue::Missing => {}
                AggregateValue::Number(number) if aggregate.is_integer() => {
                    write_member(aggregate.name, &(*number as i64), out)
                }
                AggregateValue::Number(number) => write_number(aggregate.name, *number, out),
                AggregateValue::Point(sample) => {
                    write_name(aggregate.name, out);
                    write_sample(series_query, sample, out);
                }
            }
        }
    });
}

fn write_sample(series_query: &SeriesQuery, sample: &Sample, out: &mut Vec<u8>) {
    write_point(sample.timestamp, out, |out| {
        match (series_query.series.kind, sample.value) {
            (_, None) => {}
            (SeriesKind::Numeric, Some(value)) => write_number("value", value, out),
            (SeriesKind::Text, _) => {
                write_member("value", series_query.get_label(sample).unwrap_or_default(), out)
            }
            (SeriesKind::State, Some(state)) => {
                write_member("numericValue", &(state as i64), out);
                series_query
                    .get_label(sample)
                    .iter()
                    .for_each(|label| write_member("stringValue", label, out));
            }
        }
        if let Some((code, symbol)) = series_query.get_status(sample) {
            write_member("status", &json!({"code": code, "symbol": symbol}), out);
        }
    });
}

fn write_number(name: &str, number: f64, out: &mut Vec<u8>) {
    match number {
        f64::INFINITY => write_member(name, "Infinity", out),
        f64::NEG_INFINITY => write_member(name, "-Infinity", out),
        _ if number.is_nan() => write_member(name, "NaN", out),
        _ => write_member(name, &number, out),
    }
}
