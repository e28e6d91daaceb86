//! Optimizer rules, decorrelation, joins and execution for statements over remote tables.
//!
//! A statement passes through [`prepare_plan`] once: subqueries become joins, DataFusion pushes filters and
//! projections down to the scans, and lowering replaces each remote scan and each join with an operator of
//! ours. A data source implements [`connector::RemoteTable`]; the other public modules are helpers for that.

mod balance;
mod barrier_ranges;
pub mod batch;
mod cancellation;
mod concatenation;
pub mod connector;
mod constant_row;
mod cte_marker;
mod decorrelate;
pub mod dynamic_filter;
mod execution;
pub mod explain;
pub mod expressions;
pub mod final_aggregate;
mod join;
pub mod lineage;
mod lower;
mod materialized_cte;
mod monotonic;
mod notices;
mod optimize;
mod options;
mod parameter_columns;
mod predicate_defaults;
mod predicate_search;
pub mod preimage;
mod prepare;
mod pushdown;
mod recursive;
mod remote_scan;
mod runtime_input;
mod scan_filters;
mod security_barrier;
mod shared_cte;
mod splits;
pub mod struct_fields;
mod table;
mod time_ranges;
pub mod time_shift;
mod window;

pub use cte_marker::mark_cte;
pub use decorrelate::bound_by_each_time;
pub use execution::{ExecutionContext, ReadStatistics, RuntimeInputId, execute_logical_plan};
pub use expressions::evaluate_constant;
pub use join::is_lateral_input;
pub use notices::{Notice, NoticeSink};
pub use optimize::{create_session_state, optimize_plan};
pub use options::{PlannerOptions, QueryProperties, Split};
pub use parameter_columns::{list_parameter_columns, seal_parameter_columns};
pub use prepare::{PreparedPlan, list_full_scan_reasons, prepare_plan};
pub use remote_scan::build_scan_plan;
pub use security_barrier::{add_security_barrier, is_security_barrier};
pub use table::get_projection;
