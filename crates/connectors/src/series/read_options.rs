//! Parses the string arguments of the time series tables.

use std::ops::Range;

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use cdfsql_cdf::{
    Aggregate, ClassicId, END_TIMESTAMP_MS, Granularity, InstanceId, MIN_TIMESTAMP_MS, PointOptions,
    SeriesId, parse_time,
};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};

use super::tables::{Arguments, Parameter, SeriesSource, SeriesTable};

pub(super) const ALL_TIME: Range<i64> = MIN_TIMESTAMP_MS..END_TIMESTAMP_MS;
/// Starts, and then separates, ids that came as an array. Unlike a comma, no id can hold it.
pub(super) const ID_SEPARATOR: &str = "\0";

pub(super) struct ReadOptions {
    pub(super) range: Range<i64>,
    pub(super) aggregate: Option<Aggregate>,
    pub(super) granularity: Option<Granularity>,
    pub(super) options: PointOptions,
}

impl SeriesSource {
    /// A blank argument means the default.
    pub(super) fn get_argument<'a>(&'a self, given: &'a Arguments, parameter: Parameter) -> Option<&'a str> {
        [given, &self.fixed]
            .into_iter()
            .filter_map(|arguments| Some(arguments.get(&parameter)?.trim()))
            .find(|text| !text.is_empty())
    }

    pub(super) fn parse_read_options(&self, given: &Arguments) -> Result<ReadOptions> {
        let text = |parameter| self.get_argument(given, parameter);
        let time = |parameter| {
            let parsed = text(parameter)
                .map(|text| parse_time(text, self.query_properties.now_ms, &self.query_properties.time_zone));
            parsed.transpose().map_err(|error| self.wrap_argument_error(parameter, &error))
        };
        let flag = |parameter| match text(parameter).map(str::to_lowercase).as_deref() {
            Some("true" | "1" | "yes" | "on") => Ok(true),
            None | Some("false" | "0" | "no" | "off") => Ok(false),
            Some(other) => {
                Err(self.build_argument_error(parameter, format!("expected true or false, found '{other}'")))
            }
        };
        let aggregate = text(Parameter::Aggregate).map(|name| match name.eq_ignore_ascii_case("avg") {
            true => Ok(Aggregate::Average),
            false => name.parse().map_err(|error| self.wrap_argument_error(Parameter::Aggregate, &error)),
        });
        let granularity = text(Parameter::Granularity).map(|text| {
            parse_granularity(text).map_err(|error| self.wrap_argument_error(Parameter::Granularity, &error))
        });
        let options = PointOptions {
            include_status: self.table == SeriesTable::Detailed || flag(Parameter::IncludeStatus)?,
            include_uncertain: flag(Parameter::IncludeUncertain)?,
            include_bad: flag(Parameter::IncludeBad)?,
            target_unit: text(Parameter::TargetUnit).map(str::to_owned),
            target_unit_system: text(Parameter::TargetUnitSystem).map(str::to_owned),
        };
        Ok(ReadOptions {
            range: time(Parameter::Start)?.unwrap_or(ALL_TIME.start)
                ..time(Parameter::End)?.unwrap_or(ALL_TIME.end),
            aggregate: aggregate.transpose()?,
            granularity: granularity.transpose()?,
            options,
        })
    }

    /// Checks the arguments that only make sense together, once all are known.
    pub(super) fn validate_option_combination(&self, read_options: &ReadOptions) -> Result<()> {
        let needs = |one, other, example| {
            Err(self.build_argument_error(
                one,
                format!("it needs {} as well, such as '{example}'", self.get_parameter_name(other)),
            ))
        };
        match (read_options.aggregate, &read_options.granularity, &read_options.options) {
            (Some(_), None, _) => needs(Parameter::Aggregate, Parameter::Granularity, "1h"),
            (None, Some(_), _) if self.table != SeriesTable::Aggregates => {
                needs(Parameter::Granularity, Parameter::Aggregate, "average")
            }
            (.., PointOptions { target_unit: Some(_), target_unit_system: Some(_), .. }) => Err(self
                .build_argument_error(
                    Parameter::TargetUnit,
                    "give either this or target_unit_system".to_owned(),
                )),
            _ => Ok(()),
        }
    }

    /// The series that the arguments name, if they name any.
    pub(super) fn parse_series_ids(&self, given: &Arguments) -> Result<Option<Vec<SeriesId>>> {
        let find = |parameter| Some((parameter, given.get(&parameter).or(self.fixed.get(&parameter))?));
        let Some((parameter, text)) = Parameter::SERIES.into_iter().find_map(find) else {
            return Ok(None);
        };
        let segments: Vec<_> = match text.strip_prefix(ID_SEPARATOR) {
            Some(array) => array.split(ID_SEPARATOR).collect(),
            None if parameter == Parameter::Ids => text.split(',').collect(),
            None => vec![text],
        };
        if matches!(parameter, Parameter::ClassicId | Parameter::ClassicExternalId) {
            let parse = |segment: &str| match parameter {
                Parameter::ClassicId => segment.parse().ok().map(ClassicId::Internal),
                _ => (!segment.is_empty()).then(|| ClassicId::External(segment.to_owned())),
            };
            return Ok(Some(segments.into_iter().filter_map(parse).map(SeriesId::from).collect()));
        }
        let is_array = text.starts_with(ID_SEPARATOR);
        // An id that is built from a row's columns has an empty component where a relation is not set.
        let from_a_row = given.contains_key(&parameter);
        let is_unset = |segment: &str| match segment.split_once(':') {
            Some((space, id)) => from_a_row && (space.trim().is_empty() || id.trim().is_empty()),
            None => segment.trim().is_empty() && (from_a_row || is_array || parameter == Parameter::Ids),
        };
        let is_typed_list = segments.len() > 1 && !is_array;
        // Whitespace around a literal id is trimmed, but a stored external id may begin or end with it.
        let parse = |segment: &str| match segment.split_once(':') {
            Some((space, id)) if from_a_row && !is_typed_list && space.trim() == space => {
                Ok(InstanceId::new(space, id))
            }
            _ => InstanceId::parse(segment),
        };
        let ids = segments
            .into_iter()
            .filter(|segment| !is_unset(segment))
            .map(|segment| parse(segment).map(SeriesId::from));
        ids.collect::<Result<_, _>>().map(Some).map_err(|error| self.wrap_argument_error(parameter, &error))
    }

    fn wrap_argument_error(&self, parameter: Parameter, error: &cdfsql_cdf::Error) -> DataFusionError {
        self.build_argument_error(
            parameter,
            error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}")),
        )
    }

    pub(super) fn build_argument_error(&self, parameter: Parameter, message: String) -> DataFusionError {
        plan_datafusion_err!("{}: {}: {message}", self.format_sql_name(), self.get_parameter_name(parameter))
    }
}

/// Parses CDF's notation, or an interval that was cast to a string, such as `1 hours 30 mins`.
fn parse_granularity(text: &str) -> cdfsql_cdf::Result<Granularity> {
    let convert_interval = || {
        let interval = parse_interval_month_day_nano(text).ok().filter(|_| text.trim().contains(' '))?;
        let nanoseconds = i128::from(interval.days) * 86_400_000_000_000 + i128::from(interval.nanoseconds);
        if interval.months != 0 {
            return (nanoseconds == 0).then(|| format!("{}mo", interval.months));
        }
        let units = [("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)]
            .map(|(unit, seconds)| (unit, seconds * 1_000_000_000));
        let (unit, length) = units.into_iter().find(|(_, length)| nanoseconds % length == 0)?;
        Some(format!("{}{unit}", nanoseconds / length))
    };
    text.parse().or_else(|error| convert_interval().map_or(Err(error), |text| text.parse()))
}
