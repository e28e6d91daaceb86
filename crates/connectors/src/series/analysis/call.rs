//! Parses and checks the arguments of one call.

use std::ops::Range;

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use cdfsql_cdf::{DAY_MS, Granularity, GridStep, PointOptions, TimeGrid};
use datafusion::common::Result;

use crate::series::analysis_schema::AnalysisFunction;
use crate::series::tables::{Arguments, Parameter, SeriesSource};

/// The most rows of one call's grid.
const MAX_GRID_SIZE: u64 = 10_000_000;
/// The years 1 to 9999.
const VALID_TIMES_MS: Range<i64> = -62_135_596_800_000..253_402_300_800_001;
const NANOS_PER_MS: i64 = 1_000_000;

#[derive(Clone)]
pub(super) struct CallOptions {
    pub(super) range: Range<i64>,
    pub(super) grid: TimeGrid,
    /// Overrides the series' own `isStep`.
    pub(super) is_step: Option<bool>,
    pub(super) max_gap_ms: i64,
    pub(super) point_options: PointOptions,
}

/// Lists the parameters without a default, apart from the series' id.
pub(super) fn list_required_parameters(function: AnalysisFunction) -> &'static [Parameter] {
    match function {
        AnalysisFunction::Resample => &[Parameter::Start, Parameter::End, Parameter::GridStep],
        AnalysisFunction::Summary | AnalysisFunction::States => &[Parameter::Start, Parameter::End],
    }
}

/// Parses `given` and the constant arguments of `source`. Returns `None` if a required one is NULL or not known yet.
pub(super) fn parse_call_options(
    function: AnalysisFunction,
    source: &SeriesSource,
    given: &Arguments,
) -> Result<Option<CallOptions>> {
    let get_text = |parameter| source.get_argument(given, parameter);
    let build_error = |parameter, expected: &str| {
        let excerpt: String = get_text(parameter).unwrap_or_default().chars().take(60).collect();
        source.build_argument_error(parameter, format!("expected {expected}, got '{excerpt}'"))
    };
    let read_options = source.parse_read_options(given)?;
    source.validate_option_combination(&read_options)?;
    let step = get_text(Parameter::GridStep).map(|text| {
        parse_duration(text)
            .filter(|step| (step.months, step.days, step.milliseconds) != (0, 0, 0))
            .ok_or_else(|| {
                build_error(
                    Parameter::GridStep,
                    "a positive duration in whole milliseconds, such as '15m', '1d' or '1mo'",
                )
            })
    });
    let max_gap_ms = get_text(Parameter::MaxGap).map(|text| {
        let gap = parse_duration(text).filter(|gap| gap.months == 0);
        gap.map(|gap| i64::from(gap.days) * DAY_MS + gap.milliseconds).ok_or_else(|| {
            build_error(Parameter::MaxGap, "a duration that is not negative and has no months, such as '2h'")
        })
    });
    let is_step = get_text(Parameter::Method).map(|text| match text.to_lowercase().as_str() {
        "step" => Ok(true),
        "linear" => Ok(false),
        _ => Err(build_error(Parameter::Method, "'step' or 'linear'")),
    });
    let (step, max_gap_ms, is_step) = (step.transpose()?, max_gap_ms.transpose()?, is_step.transpose()?);
    if list_required_parameters(function).iter().any(|parameter| get_text(*parameter).is_none()) {
        return Ok(None);
    }

    let range = read_options.range;
    for (parameter, time) in [(Parameter::Start, range.start), (Parameter::End, range.end)] {
        if !VALID_TIMES_MS.contains(&time) {
            return Err(build_error(parameter, "a time in the years 1 to 9999"));
        }
    }
    if range.end < range.start {
        let start = get_text(Parameter::Start).unwrap_or_default();
        return Err(build_error(Parameter::End, &format!("a time that is not before start ('{start}')")));
    }
    let grid = TimeGrid::new(range.clone(), step, &source.query_properties.time_zone)
        .map_err(crate::metrics::to_datafusion_error)?;
    if grid.time_count() > MAX_GRID_SIZE {
        return Err(source.build_argument_error(
            Parameter::GridStep,
            format!(
                "the grid from start to end has {} rows, and the limit is {MAX_GRID_SIZE}; use a longer \
                 granularity or a shorter range",
                grid.time_count()
            ),
        ));
    }
    let max_gap_ms = max_gap_ms.unwrap_or(i64::MAX);
    Ok(Some(CallOptions { range, grid, is_step, max_gap_ms, point_options: read_options.options }))
}

/// Parses CDF's notation without its limits, or an interval that was cast to a string. Rejects a negative part.
fn parse_duration(text: &str) -> Option<GridStep> {
    // Arrow reads a number without a unit as months, and `M` as minutes.
    if !text.ends_with(|last: char| last.is_ascii_alphabetic()) || text.ends_with('M') {
        return None;
    }
    let normalized =
        text.parse::<Granularity>().map(|granularity| granularity.to_string().replace("mo", "mon"));
    let interval = parse_interval_month_day_nano(normalized.as_deref().unwrap_or(text)).ok()?;
    let is_valid = interval.nanoseconds >= 0 && interval.nanoseconds % NANOS_PER_MS == 0;
    is_valid.then_some(GridStep {
        months: interval.months.try_into().ok()?,
        days: interval.days.try_into().ok()?,
        milliseconds: interval.nanoseconds / NANOS_PER_MS,
    })
}
