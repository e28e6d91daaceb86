//! The time series tables. A parameter is a column too: a row echoes the value that it was read with, so
//! filtering or joining on it is an ordinary equality that also tells the scan what to ask for.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, SchemaRef};
use cdfsql_cdf::{Aggregate, Client};
use cdfsql_planner::QueryProperties;

use super::analysis_schema::{AnalysisColumn, AnalysisFunction};
use super::read_modes::DatapointPushdown;
use crate::schema::{ColumnInfo, build_schema, build_timestamp_type};

/// A built-in time series table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SeriesTable {
    Datapoints,
    Detailed,
    Latest,
    Sql,
    Long,
    Aggregates,
    /// A function without a table, which is not in [`Self::ALL`].
    Analysis(AnalysisFunction),
}

/// A time series table that identifies its series by `id` and `externalId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClassicSeriesTable {
    Datapoints,
    StringDatapoints,
    Detailed,
    Latest,
    Aggregates,
}

impl ClassicSeriesTable {
    /// Returns the table's SQL name.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Datapoints => "datapoints",
            Self::StringDatapoints => "stringdatapoints",
            _ => self.to_series_table().get_name(),
        }
    }

    /// Returns the table that reads the same points by instance id.
    pub(crate) fn to_series_table(self) -> SeriesTable {
        match self {
            Self::Datapoints | Self::StringDatapoints => SeriesTable::Datapoints,
            Self::Detailed => SeriesTable::Detailed,
            Self::Latest => SeriesTable::Latest,
            Self::Aggregates => SeriesTable::Aggregates,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Parameter {
    Id,
    Ids,
    ClassicId,
    ClassicExternalId,
    Start,
    End,
    Aggregate,
    Granularity,
    IncludeStatus,
    IncludeUncertain,
    IncludeBad,
    TargetUnit,
    TargetUnitSystem,
    /// A granularity that CDF never receives, so its limits do not apply.
    GridStep,
    Method,
    MaxGap,
    /// A join's bound on the timestamp, which only a pushdown adds. `index` tells a scan's bounds apart.
    Bound {
        index: usize,
        is_lower: bool,
        is_strict: bool,
    },
}

/// The name of a classic function's first parameter, whose type decides which kind of id it is.
pub(super) const CLASSIC_ID_PARAMETER: &str = "id";

/// Parameters with their values, all as text.
pub(crate) type Arguments = BTreeMap<Parameter, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ColumnKind {
    Space,
    ExternalId,
    InstanceId,
    ClassicId,
    ClassicExternalId,
    Parameter(Parameter),
    Timestamp,
    Value,
    StringValue,
    StatusCode,
    StatusSymbol,
    Aggregate(Aggregate),
    Partial(Partial),
    Analysis(AnalysisColumn),
}

/// What a summarised scan gives for each bucket, in place of its points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Partial {
    Points,
    Count,
    Sum,
    Min,
    Max,
    /// The time of a row that is a single point.
    Time,
}

#[derive(Clone, Debug)]
pub(crate) struct SeriesColumn {
    pub(crate) name: String,
    pub(crate) kind: ColumnKind,
}

impl SeriesTable {
    /// Every time series table.
    pub const ALL: [Self; 6] =
        [Self::Datapoints, Self::Detailed, Self::Latest, Self::Sql, Self::Long, Self::Aggregates];

    /// Returns the table's SQL name.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Datapoints => "time_series_datapoints",
            Self::Detailed => "time_series_datapoints_detailed",
            Self::Latest => "time_series_latest_datapoints",
            Self::Sql => "time_series_sql",
            Self::Long => "time_series_datapoints_long",
            Self::Aggregates => "time_series_aggregates",
            Self::Analysis(function) => function.get_name(),
        }
    }

    /// Returns the table's comment in the catalog.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Datapoints => "The datapoints of time series",
            Self::Detailed => "Datapoints with their status codes",
            Self::Latest => "The newest datapoint of each time series",
            Self::Sql => "Datapoints, with the range and aggregate given as hints",
            Self::Long => "Datapoints, with each series named in one column",
            Self::Aggregates => "CDF's own aggregates, one row for each series and bucket",
            Self::Analysis(function) => function.get_description(),
        }
    }

    /// Returns whether the table has a `_udtf` function.
    pub fn has_function(self) -> bool {
        self != Self::Aggregates
    }

    /// The function's parameters before `base_url`.
    pub(crate) fn list_leading_parameters(self) -> &'static [(&'static str, Parameter)] {
        use Parameter::{
            Aggregate, End, Granularity, GridStep, Id, Ids, IncludeStatus, MaxGap, Method, Start,
        };
        match self {
            Self::Datapoints => &[
                ("instance_id", Id),
                ("start", Start),
                ("end", End),
                ("aggregates", Aggregate),
                ("granularity", Granularity),
            ],
            Self::Detailed => &[
                ("instance_ids", Ids),
                ("start", Start),
                ("end", End),
                ("aggregates", Aggregate),
                ("granularity", Granularity),
            ],
            Self::Latest => &[("instance_ids", Ids), ("before", End), ("include_status", IncludeStatus)],
            Self::Sql => &[
                ("instance_ids", Ids),
                ("start_hint", Start),
                ("end_hint", End),
                ("aggregate_hint", Aggregate),
                ("granularity_hint", Granularity),
            ],
            Self::Long => &[("instance_ids", Ids), ("start", Start), ("end", End)],
            Self::Aggregates => &[("granularity", Granularity), ("start", Start), ("end", End)],
            Self::Analysis(function) => {
                const PARAMETERS: &[(&str, Parameter)] = &[
                    ("instance_id", Id),
                    ("start", Start),
                    ("end", End),
                    ("granularity", GridStep),
                    ("method", Method),
                    ("max_gap", MaxGap),
                ];
                match function {
                    AnalysisFunction::Resample => PARAMETERS,
                    AnalysisFunction::Summary => &PARAMETERS[..4],
                    AnalysisFunction::States => &PARAMETERS[..3],
                }
            }
        }
    }

    pub(crate) const OPTIONS: [(&'static str, Parameter); 4] = [
        ("include_uncertain", Parameter::IncludeUncertain),
        ("include_bad", Parameter::IncludeBad),
        ("target_unit", Parameter::TargetUnit),
        ("target_unit_system", Parameter::TargetUnitSystem),
    ];

    /// The columns of the function's result.
    pub(crate) fn list_result_columns(self) -> Vec<SeriesColumn> {
        let (timestamp, value, text) = (
            ("timestamp", ColumnKind::Timestamp),
            ("value", ColumnKind::Value),
            ("string_value", ColumnKind::StringValue),
        );
        let (code, symbol) =
            (("status_code", ColumnKind::StatusCode), ("status_symbol", ColumnKind::StatusSymbol));
        let combined_id = ("time_series_external_id", ColumnKind::InstanceId);
        let [space, external_id, instance_id] = IDS;
        let columns = match self {
            Self::Datapoints => vec![timestamp, value, space, external_id, text],
            Self::Detailed => vec![timestamp, value, code, symbol, external_id, space, text],
            Self::Latest => vec![combined_id, timestamp, value, code, text],
            Self::Sql => vec![timestamp, value, external_id, space, text],
            Self::Long => vec![combined_id, timestamp, value, text],
            Self::Aggregates => {
                let aggregates =
                    Aggregate::ALL.map(|aggregate| (aggregate.name(), ColumnKind::Aggregate(aggregate)));
                [space, external_id, instance_id, timestamp].into_iter().chain(aggregates).collect()
            }
            Self::Analysis(function) => function
                .list_columns()
                .iter()
                .map(|(name, column)| (*name, ColumnKind::Analysis(*column)))
                .collect(),
        };
        columns.into_iter().map(SeriesColumn::from).collect()
    }

    /// The columns of the table: the function's, the series' ids, and the parameters.
    pub(crate) fn list_table_columns(self) -> Vec<SeriesColumn> {
        let parameters = self
            .list_leading_parameters()
            .iter()
            .chain(&Self::OPTIONS)
            .map(|(name, parameter)| (*name, ColumnKind::Parameter(*parameter)));
        let all = self
            .list_result_columns()
            .into_iter()
            .chain(IDS.into_iter().chain(parameters).map(SeriesColumn::from));
        itertools::Itertools::unique_by(all, |column| column.name.clone()).collect()
    }
}

const IDS: [(&str, ColumnKind); 3] = [
    ("space", ColumnKind::Space),
    ("external_id", ColumnKind::ExternalId),
    ("instance_id", ColumnKind::InstanceId),
];

impl From<(&str, ColumnKind)> for SeriesColumn {
    fn from((name, kind): (&str, ColumnKind)) -> Self {
        Self { name: name.to_owned(), kind }
    }
}

impl Parameter {
    /// The parameters that name series.
    pub(crate) const SERIES: [Self; 4] = [Self::Id, Self::Ids, Self::ClassicId, Self::ClassicExternalId];

    pub(crate) fn is_flag(self) -> bool {
        matches!(self, Self::IncludeStatus | Self::IncludeUncertain | Self::IncludeBad)
    }

    fn get_description(self) -> &'static str {
        match self {
            Self::Id => "Parameter: the series, as space:external_id",
            Self::Ids => "Parameter: series as space:external_id, separated by commas",
            Self::ClassicId | Self::ClassicExternalId => "Parameter: the series' id or externalId",
            Self::Start => "Parameter: the first time to read, such as '2w-ago'",
            Self::End => "Parameter: the time to read up to, such as 'now'",
            Self::Aggregate => "Parameter: one of CDF's aggregates, to put in value",
            Self::Granularity | Self::GridStep => "Parameter: the length of a bucket, such as '1h'",
            Self::Method => "Parameter: 'step' or 'linear'",
            Self::MaxGap => "Parameter: the longest gap to fill, such as '1h'",
            Self::IncludeStatus => "Parameter: fill in status_code",
            Self::IncludeUncertain => "Parameter: read Uncertain points too",
            Self::IncludeBad => "Parameter: read Bad and Uncertain points too",
            Self::TargetUnit => "Parameter: convert to this unit, such as 'temperature:deg_f'",
            Self::TargetUnitSystem => "Parameter: convert to this system's unit, such as 'Imperial'",
            Self::Bound { .. } => "Parameter: a bound on the timestamp, in microseconds",
        }
    }
}

impl ColumnKind {
    /// Whether all points of one read have the same value here.
    pub(crate) fn is_per_read(self) -> bool {
        self.is_series_key() || matches!(self, Self::Space | Self::ExternalId | Self::Parameter(_))
    }

    /// Whether one value of this column identifies a series.
    pub(crate) fn is_series_key(self) -> bool {
        matches!(self, Self::InstanceId | Self::ClassicId | Self::ClassicExternalId)
    }
}

impl SeriesColumn {
    pub(crate) fn build_info(&self, time_zone: &str) -> ColumnInfo {
        use Aggregate::{
            Count, CountBad, CountGood, CountUncertain, DurationBad, DurationGood, DurationUncertain,
        };
        let (data_type, description) = match self.kind {
            ColumnKind::Space => (DataType::Utf8, "The series' space"),
            ColumnKind::ExternalId => (DataType::Utf8, "The series' id within its space"),
            ColumnKind::InstanceId => (DataType::Utf8, "The series, as space:external_id"),
            ColumnKind::ClassicId => (DataType::Int64, "The series' id in timeseries"),
            ColumnKind::ClassicExternalId => (DataType::Utf8, "The series' externalId in timeseries"),
            ColumnKind::Parameter(parameter) if parameter.is_flag() => {
                (DataType::Boolean, parameter.get_description())
            }
            ColumnKind::Parameter(bound @ Parameter::Bound { .. }) => {
                (DataType::Int64, bound.get_description())
            }
            ColumnKind::Parameter(parameter) => (DataType::Utf8, parameter.get_description()),
            ColumnKind::Timestamp | ColumnKind::Partial(Partial::Time) => {
                (build_timestamp_type(time_zone), "The time of the point, or the start of the bucket")
            }
            ColumnKind::Analysis(column) => (column.get_data_type(time_zone), column.get_description()),
            ColumnKind::Value => (DataType::Float64, "The value of a numeric series"),
            ColumnKind::StringValue => (DataType::Utf8, "The value of a text or state series"),
            ColumnKind::StatusCode => (DataType::Int64, "The OPC UA status code; 0 for a Good point"),
            ColumnKind::StatusSymbol => (DataType::Utf8, "The status code in words"),
            ColumnKind::Aggregate(Aggregate::Average) => {
                (DataType::Float64, "The time-weighted average; SQL's AVG is sum / count")
            }
            ColumnKind::Aggregate(Count | CountGood | CountUncertain | CountBad)
            | ColumnKind::Partial(Partial::Points | Partial::Count) => {
                (DataType::Int64, "A number of points in the bucket")
            }
            ColumnKind::Aggregate(DurationGood | DurationUncertain | DurationBad) => {
                (DataType::Int64, "Milliseconds with that status")
            }
            ColumnKind::Aggregate(_) | ColumnKind::Partial(_) => {
                (DataType::Float64, "CDF's aggregate of that name")
            }
        };
        let nullable = !matches!(
            self.kind,
            ColumnKind::Space
                | ColumnKind::ExternalId
                | ColumnKind::InstanceId
                | ColumnKind::ClassicId
                | ColumnKind::Timestamp
        );
        ColumnInfo {
            name: self.name.clone(),
            data_type,
            nullable,
            description: Some(description.to_owned()),
            unit: None,
            target: None,
        }
    }
}

/// The defaults of a [`SeriesSource`] that a predicate can still override.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingDefaults {
    /// The parameters that a predicate on `timestamp` removes from the fixed arguments.
    pub(super) range_parameters: Vec<Parameter>,
    /// Whether a predicate on a status column includes Bad and Uncertain points.
    pub(super) has_status_default: bool,
}

/// One use of a time series table or function in a plan.
#[derive(Clone)]
pub(crate) struct SeriesSource {
    pub(crate) table: SeriesTable,
    /// The variant of `table` that identifies its series by classic ids, if this is one.
    pub(crate) classic: Option<ClassicSeriesTable>,
    pub(crate) client: Client,
    pub(crate) query_properties: QueryProperties,
    pub(crate) columns: Vec<SeriesColumn>,
    /// What holds unless a parameter column says otherwise: a function's constant arguments, and the defaults.
    pub(crate) fixed: Arguments,
    /// The parameter columns stand for arguments, so they must be given values.
    pub(crate) is_call: bool,
    pub(crate) pending_defaults: PendingDefaults,
    pub(crate) pushdown: Option<DatapointPushdown>,
}

impl SeriesSource {
    pub(crate) fn from_table(table: SeriesTable, client: Client, query_properties: &QueryProperties) -> Self {
        let default = (table == SeriesTable::Aggregates).then(|| (Parameter::Granularity, "1d".to_owned()));
        let fixed = default.into_iter().collect();
        Self {
            table,
            classic: None,
            client,
            query_properties: query_properties.clone(),
            columns: table.list_table_columns(),
            fixed,
            is_call: false,
            pending_defaults: PendingDefaults {
                range_parameters: Vec::new(),
                has_status_default: matches!(table, SeriesTable::Detailed | SeriesTable::Latest),
            },
            pushdown: None,
        }
    }

    pub(crate) fn get_table_name(&self) -> &'static str {
        self.classic.map_or_else(|| self.table.get_name(), ClassicSeriesTable::get_name)
    }

    pub(crate) fn build_schema(&self) -> SchemaRef {
        let time_zone = &self.query_properties.time_zone;
        build_schema(&self.columns.iter().map(|column| column.build_info(time_zone)).collect::<Vec<_>>())
    }

    /// Returns the name of the table or function in SQL.
    pub(crate) fn format_sql_name(&self) -> String {
        let has_suffix = self.is_call && !matches!(self.table, SeriesTable::Analysis(_));
        format!("{}{}", self.get_table_name(), if has_suffix { "_udtf" } else { "" })
    }

    /// The name that the user knows the parameter by.
    pub(crate) fn get_parameter_name(&self, parameter: Parameter) -> &'static str {
        if (self.classic, parameter) == (Some(ClassicSeriesTable::Datapoints), Parameter::Aggregate) {
            return "aggregation";
        }
        if matches!(parameter, Parameter::ClassicId | Parameter::ClassicExternalId) {
            return CLASSIC_ID_PARAMETER;
        }
        let mut declared = self.table.list_leading_parameters().iter().chain(&SeriesTable::OPTIONS);
        declared.find(|(_, candidate)| *candidate == parameter).map_or("an argument", |(name, _)| name)
    }
}
