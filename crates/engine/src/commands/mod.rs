//! Statement execution, by statement kind.

mod cache;
mod create_definition;
mod ddl;
mod describe;
mod dispatch;
mod grants;
mod query;
mod securables;
mod show;
mod show_create;
mod store_write;
mod temporary_table;
mod user_settings;

pub(crate) use self::describe::list_temporary_tables;
pub(crate) use self::dispatch::{describe_statement, execute_statement};
pub(crate) use self::query::{execute_query, plan_bound_query, plan_splits};
