//! Conversions between time zones.

use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::definition::{FunctionDefinition, define_common};
use crate::Dialect;
use crate::types::{INTERVAL, LOCAL_TIMESTAMP};
use crate::values::{
    ExprBuilder, Kernel, TimeZoneRules, TypedExpr, build_out_of_range_error, parse_zone_argument,
};

pub(super) const FUNCTIONS: &[FunctionDefinition] = &[
    define_common("current_timezone()", "The session time zone.", |builder, _| {
        Ok(TypedExpr::from_literal(&*builder.zone))
    }),
    define_common(
        "from_utc_timestamp(time, zone)",
        "Shifts `time` by the UTC offset of `zone`.",
        |builder, args| {
            build_zone_conversion(
                &builder.with_dialect(Dialect::Databricks),
                &builder.coerce_to_instant(&args[0])?,
                &args[1],
                true,
                builder.get_timestamp_type(),
            )
        },
    ),
    define_common("to_utc_timestamp(time, zone)", "Reverses `from_utc_timestamp`.", |builder, args| {
        build_zone_conversion(
            &builder.with_dialect(Dialect::Databricks),
            &builder.coerce_to_instant(&args[0])?,
            &args[1],
            false,
            builder.get_timestamp_type(),
        )
    }),
    define_common(
        "convert_timezone([source_zone], target_zone, time)",
        "Converts a local time between zones.",
        |builder, args| {
            let (builder, session) =
                (&builder.with_dialect(Dialect::Databricks), TypedExpr::from_literal(&*builder.zone));
            let (from, rest) = if args.len() == 3 { (&args[0], &args[1..]) } else { (&session, args) };
            build_zone_conversion(
                builder,
                &build_zone_conversion(
                    builder,
                    &builder.coerce_to(&rest[1], &LOCAL_TIMESTAMP)?,
                    from,
                    false,
                    LOCAL_TIMESTAMP,
                )?,
                &rest[0],
                true,
                LOCAL_TIMESTAMP,
            )
        },
    ),
    define_common("timezone(zone, time)", "`time AT TIME ZONE zone`.", |builder, args| {
        match args[1].data_type {
            LOCAL_TIMESTAMP => {
                build_zone_conversion(builder, &args[1], &args[0], false, builder.get_timestamp_type())
            }
            _ => build_zone_conversion(
                builder,
                &builder.coerce_to_instant(&args[1])?,
                &args[0],
                true,
                LOCAL_TIMESTAMP,
            ),
        }
    }),
];

/// Converts an instant to local time in `zone`, or the reverse, and types the result as `return_type`.
fn build_zone_conversion(
    builder: &ExprBuilder,
    time: &TypedExpr,
    zone: &TypedExpr,
    to_local_time: bool,
    return_type: DataType,
) -> Result<TypedExpr> {
    if zone.data_type == INTERVAL {
        let kernel =
            Kernel::new("shift_by_offset", return_type).with_captured_setting(to_local_time.to_string());
        return Ok(kernel.map_rows(&[time.clone(), zone.clone()], move |row| {
            let offset = Some(row.get_interval(1)).filter(|offset| (offset.months, offset.days) == (0, 0));
            let offset = offset.ok_or_else(build_out_of_range_error)?.nanoseconds / 1000;
            Ok(Some(row.get_micros(0).saturating_add(if to_local_time { offset } else { -offset })))
        }));
    }
    let (session, dialect) = (builder.get_zone_rules(&time.data_type), builder.dialect);
    let kernel =
        builder.create_kernel(if to_local_time { "to_wall_clock" } else { "from_wall_clock" }, return_type);
    Ok(kernel.map_rows(&[time.clone(), builder.coerce_to_string(zone)?], move |row| {
        let (zone, utc) = (
            TimeZoneRules { zone: Some(parse_zone_argument(row.get_string(1), dialect)?), ..session },
            TimeZoneRules::new(None),
        );
        let (from, to) = if to_local_time { (zone, utc) } else { (utc, zone) };
        from.to_local(row.get_micros(0))
            .and_then(|time| to.to_instant(time))
            .ok_or_else(build_out_of_range_error)
            .map(Some)
    }))
}
