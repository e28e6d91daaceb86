//! What the handlers share.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use cdfsql_engine::Session;
use parking_lot::Mutex;

use crate::error::SqlResult;
use crate::service::{Login, Service};

pub(super) type SharedState = State<Arc<WorkbenchState>>;

pub(super) struct WorkbenchState {
    pub service: Arc<Service>,
    pub login: Login,
    /// The session of all editor tabs.
    pub session: Session,
    pub initial_sql: String,
    /// Serializes updates of the workspace file.
    pub workspace_lock: Mutex<()>,
}

pub(super) fn apply_settings(session: &Session, settings: &BTreeMap<String, String>) -> SqlResult<()> {
    // Setting `catalog` clears `schema`, which sorts after it.
    Ok(settings.iter().try_for_each(|(name, value)| session.set_setting(name, value))?)
}
