//! The native module of the cdfsql wheel. `python/cdfsql/_native.pyi` describes it to Python.

mod capsules;
mod config;
mod databricks;
mod error;
mod metadata;
mod parquet;
mod result_stream;
mod runtime;
mod serve;
mod session;
mod spark_session;
mod statement;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use cdfsql_engine::{Dialect, SERIES_SCHEMA, databricks};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::capsules::{Batch, ResultSchema};
    #[pymodule_export]
    use crate::config::{Config, Demo};
    #[pymodule_export]
    use crate::databricks::{
        credentials::{
            build_scope_contents, get_scope_setting, is_secret_setting, resolve_udf_settings,
            select_public_settings,
        },
        names::{
            find_model_schema, get_function_name, get_schema_name, get_scope_name, list_published_tables,
            map_schemas,
        },
        parameterize::{ParameterizedQuery, extract_time_series_hints, rewrite_query},
        secrets::{get_secrets, put_secrets},
    };
    #[pymodule_export]
    use crate::metadata::{Column, Function, Schema, Table};
    #[pymodule_export]
    use crate::parquet::write_parquet;
    #[pymodule_export]
    use crate::result_stream::{ReadMetrics, ResultStream};
    #[pymodule_export]
    use crate::serve::Server;
    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::statement::Statement;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("CONNECTION_PARAMETERS", cdfsql_cdf::CONNECTION_PARAMETERS)?;
        module.add("CALLER_SETTINGS", databricks::CALLER_SETTINGS)?;
        module.add("TIME_SERIES_SCHEMA", SERIES_SCHEMA)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| cdfsql::run_cli(arguments))
    }

    #[pyfunction]
    fn is_spark_only_error(sqlstate: &str) -> bool {
        databricks::is_spark_only_error(sqlstate)
    }

    #[pyfunction]
    fn quote_identifier(name: &str) -> String {
        Dialect::Databricks.quote_identifier(name)
    }

    #[pyfunction]
    fn quote_string(text: &str) -> String {
        Dialect::Databricks.quote_string(text)
    }
}
