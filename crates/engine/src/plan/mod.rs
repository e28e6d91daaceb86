//! Plans a query as one logical plan, with every stored view and function inlined.
//!
//! Names are resolved first, which may wait for CDF (`resolve`). The dialect then plans synchronously,
//! and requests the plan of each table and function reference (`relations`).

mod arguments;
mod functions;
mod relations;
mod resolve;
mod result_columns;
mod stack;
mod table_functions;
mod types;

pub(crate) use self::relations::{
    PlannedStatement, SecurityContext, check_defaults, list_body_columns, plan_query, plan_resolved_query,
};
pub(crate) use self::resolve::{ResolutionMode, resolve_names};
pub(crate) use self::result_columns::{get_result_columns, get_result_schema, project_result_columns};
