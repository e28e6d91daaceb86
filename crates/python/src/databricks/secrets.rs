//! The secret scopes in a session's store.

use std::collections::BTreeMap;

use cdfsql_store::{IfExists, Owner};
use pyo3::prelude::*;
use secrecy::ExposeSecret;

use crate::runtime::block_on;
use crate::session::Session;

#[pyfunction]
pub(crate) fn put_secrets(
    py: Python<'_>,
    session: &Session,
    scope: String,
    secrets: BTreeMap<String, String>,
) -> PyResult<()> {
    let engine = session.get_engine()?;
    block_on(py, async move {
        engine.store().run_transaction(|transaction| {
            transaction.create_scope(&scope, &Owner::Administrator, IfExists::Skip)?;
            secrets
                .into_iter()
                .try_for_each(|(key, value)| transaction.put_secret(&scope, &key, &value.into()))
        })
    })
}

#[pyfunction]
pub(crate) fn get_secrets(
    py: Python<'_>,
    session: &Session,
    scope: String,
) -> PyResult<BTreeMap<String, String>> {
    let engine = session.get_engine()?;
    let secrets = block_on(py, async move {
        let snapshot = engine.store().read_snapshot()?;
        snapshot.get_scope(&scope).map(|_| snapshot.decrypt_secrets(&scope)).transpose()
    })?;
    Ok(secrets.into_iter().flatten().map(|(key, value)| (key, value.expose_secret().to_owned())).collect())
}
