//! The settings of secret scopes and of UDF calls.

use cdfsql_engine::databricks::{self, Settings};
use pyo3::prelude::*;

use crate::error::OrRaise;

#[pyfunction]
pub(crate) fn get_scope_setting(key: &str) -> Option<&'static str> {
    databricks::get_scope_setting(key)
}

#[pyfunction]
pub(crate) fn is_secret_setting(setting: &str) -> bool {
    databricks::is_secret_setting(setting)
}

#[pyfunction]
pub(crate) fn select_public_settings(settings: Settings) -> Settings {
    databricks::select_public_settings(settings)
}

#[pyfunction]
pub(crate) fn build_scope_contents(settings: Settings) -> Option<Settings> {
    databricks::build_scope_contents(settings)
}

#[pyfunction]
pub(crate) fn resolve_udf_settings(owner: Settings, caller: Option<Settings>) -> PyResult<Settings> {
    databricks::resolve_udf_settings(owner, caller).or_raise()
}
