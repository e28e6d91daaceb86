//! CDF's resources as tables and table functions. Each module implements the planner's connector traits.

mod arguments;
mod classic;
mod id_joins;
mod instances;
mod metrics;
mod notices;
mod raw;
mod schema;
mod series;
mod splits;
mod state;
mod table;

pub use arguments::{BoundTableFunction, ParameterInfo};
pub use classic::{ClassicTable, SequenceTable};
pub use id_joins::report_mismatched_id_joins;
pub use instances::{JoinSyntax, ViewRelation};
pub use instances::{plan_search, plan_transformation_scan};
pub use raw::{RESCUED_DATA_COLUMN, RawTable};
pub use schema::ColumnInfo;
pub use series::{
    AnalysisFunction, ClassicAnalysisFunction, ClassicSeriesTable, SeriesTable, find_series_columns,
};
pub use state::ConnectorState;
pub use table::Table;
