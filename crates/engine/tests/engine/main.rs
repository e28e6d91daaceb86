//! The one test binary of this crate.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod cache;
mod classic;
mod isolation;
mod local_files;
mod model_versions;
mod names;
mod parameter_columns;
mod parameterize;
mod project_keys;
mod pushdown;
mod raw;
mod relations;
mod secrets;
mod settings_reference;
mod small_project;
mod statements;
mod stored;
mod support;
mod syntax;
mod temporary_tables;
mod transactions;
mod transformations;
