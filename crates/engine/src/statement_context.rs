//! State that is fixed for the duration of one statement.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use cdfsql_cdf::ReadMetrics;
use cdfsql_planner::{NoticeSink, QueryProperties};
use cdfsql_store::{Owner, Snapshot};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};

use crate::access_log::AccessLog;
use crate::column_metadata::RelationColumns;
use crate::session_data::SessionData;
use crate::settings::Settings;
use crate::statement_guard::StatementGuard;
use crate::{Engine, Result};

pub(crate) struct StatementContext {
    pub engine: Engine,
    pub session: Arc<SessionData>,
    pub extensions: Box<dyn ExtensionResolver>,
    /// The session's user.
    pub caller: Owner,
    /// The session's settings when the statement began.
    pub settings: Settings,
    pub snapshot: Arc<Snapshot>,
    pub access_log: Arc<AccessLog>,
    /// The lower of the engine's limit and that of the session's user.
    pub max_cdf_requests: Option<u64>,
    pub now_ms: i64,
    pub notices: NoticeSink,
    pub relation_columns: RelationColumns,
    pub guard: Arc<StatementGuard>,
    /// The number of stored views and functions expanded so far.
    pub expansion_count: AtomicUsize,
    /// Whether to ignore data models that were cached before the statement began.
    pub requires_model_reload: bool,
}

impl StatementContext {
    pub fn create_read_metrics(&self) -> ReadMetrics {
        ReadMetrics::with_limits(self.max_cdf_requests, self.engine.read_buffer_pool())
    }

    pub fn get_query_properties(&self) -> QueryProperties {
        QueryProperties {
            time_zone: self.settings.time_zone.clone(),
            now_ms: self.now_ms,
            notices: self.notices.clone(),
        }
    }
}

/// Resolves names in all of a session's [`SessionExtension`](crate::SessionExtension)s. The first match wins.
#[async_trait]
pub(crate) trait ExtensionResolver: Send + Sync {
    async fn resolve_table(&self, name: &[String]) -> Result<Option<LogicalPlan>>;

    async fn resolve_scalar_function(&self, name: &str) -> Result<Option<Arc<ScalarUDF>>>;
}
