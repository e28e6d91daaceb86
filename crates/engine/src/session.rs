//! One user's settings and statements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use cdfsql_dialect::Dialect;
use cdfsql_store::{Owner, Snapshot};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::access::{get_owner_name, is_administrator, require_user};
use crate::catalog::{self, CatalogResolver};
use crate::session_data::{Savepoint, SessionData, TemporaryRelation};
use crate::settings::Settings;
use crate::statement_context::{ExtensionResolver, StatementContext};
use crate::statement_guard::StatementGuard;
use crate::{
    CatalogMetadata, Engine, Error, ErrorKind, Identity, ObjectMetadata, ParameterizedQuery, Parameters,
    QuerySplit, Result, ResultNames, ResultStream, Script, Statement, StatementDescription, StatementResult,
    TableMetadata, commands, parameterize, plan,
};

/// One user's settings and temporary relations. Clones refer to the same session.
#[derive(Clone)]
pub struct Session {
    data: Arc<SessionData>,
    caller: Owner,
    extensions: Arc<Mutex<Vec<Arc<dyn SessionExtension>>>>,
}

/// Additional tables and functions of one session, such as the server's `pg_catalog`.
///
/// It has priority for each name in the session's own statements. Stored views and functions never use
/// it, so they resolve identically for every client.
#[async_trait]
pub trait SessionExtension: Send + Sync {
    /// Resolves a table, or a table function without arguments.
    async fn resolve_table(&self, session: &Session, name: &[String]) -> Result<Option<LogicalPlan>>;

    /// `name` is the last part of the function's name, in lower case.
    async fn resolve_scalar_function(&self, session: &Session, name: &str) -> Result<Option<Arc<ScalarUDF>>>;

    /// Returns the query to describe or execute in place of `statement`, or `None` to leave it unchanged.
    async fn adapt_query(&self, _session: &Session, _statement: &Statement) -> Result<Option<AdaptedQuery>> {
        Ok(None)
    }
}

/// A query from [`SessionExtension::adapt_query`], and the time zone that replaces the session's for it.
pub struct AdaptedQuery {
    pub statement: Statement,
    /// A value of the `timezone` setting.
    pub time_zone: Option<String>,
}

impl AdaptedQuery {
    /// Sets the time zone in `context`, and returns the statement to run.
    fn apply_to(&self, context: &mut StatementContext) -> &Statement {
        if let Some(time_zone) = &self.time_zone {
            context.settings.time_zone.clone_from(time_zone);
        }
        &self.statement
    }
}

impl Engine {
    /// Checks that the user exists. Authentication is the caller's responsibility.
    pub fn create_session(&self, identity: Identity) -> Result<Session> {
        let mut settings = Settings::new(self.options());
        let caller = match identity {
            Identity::Administrator => Owner::Administrator,
            Identity::User(name) => {
                let snapshot = self.store().read_snapshot()?;
                let user = snapshot.get_user(&name).ok_or_else(|| {
                    Error::new(ErrorKind::Configuration, format!("user {name} does not exist"))
                        .with_hint("SHOW USERS lists them, and CREATE USER adds one")
                })?;
                settings.time_zone = user.settings.time_zone.clone().unwrap_or(settings.time_zone);
                settings.max_staleness = user.settings.max_staleness.unwrap_or(settings.max_staleness);
                Owner::Principal(user.name.clone())
            }
        };
        Ok(Session {
            data: Arc::new(SessionData::new(self.clone(), settings)),
            caller,
            extensions: Arc::default(),
        })
    }
}

impl Session {
    /// Returns the engine that created the session.
    pub fn engine(&self) -> &Engine {
        &self.data.engine
    }

    /// The user's name, or `administrator`.
    pub fn get_user_name(&self) -> &str {
        get_owner_name(&self.caller)
    }

    /// Returns whether the user is now the built-in administrator or a `SUPERUSER`. It reads the store.
    pub fn is_administrator(&self) -> bool {
        self.engine().store().read_snapshot().is_ok_and(|snapshot| is_administrator(&snapshot, &self.caller))
    }

    /// Returns the current SQL dialect.
    pub fn dialect(&self) -> Dialect {
        self.data.settings().dialect
    }

    /// Returns an iterator that parses `sql` lazily, so that statements before a syntax error can run.
    pub fn parse_script(&self, sql: &str) -> Result<Script> {
        let max_bytes = self.engine().limits().max_statement_bytes;
        if sql.len() > max_bytes {
            let message = format!("the SQL text is {} bytes long, and the limit is {max_bytes}", sql.len());
            return Err(Error::new(ErrorKind::TooLarge, message)
                .with_hint("pass long lists as a parameter or a table, or send the statements in parts"));
        }
        Ok(Script::new(sql, self.dialect()))
    }

    /// Parses every statement in `sql`.
    pub fn parse_statements(&self, sql: &str) -> Result<Vec<Statement>> {
        self.parse_script(sql)?.collect()
    }

    /// Parses `sql`, which must contain exactly one statement.
    pub fn parse_statement(&self, sql: &str) -> Result<Statement> {
        <[Statement; 1]>::try_from(self.parse_statements(sql)?).map(|[statement]| statement).map_err(
            |statements| {
                Error::new(
                    ErrorKind::Syntax,
                    format!("expected one statement, and found {}", statements.len()),
                )
            },
        )
    }

    /// Returns the types of a statement's parameters and columns, without reading data or changing state.
    pub async fn describe_statement(
        &self,
        statement: &Statement,
        types: &[Option<DataType>],
    ) -> Result<StatementDescription> {
        let input = (self.adapt_query(statement).await?, types.to_vec());
        self.run_statement(input, |context, (adapted, types)| {
            let statement = adapted.apply_to(context);
            commands::describe_statement(context, statement, types).boxed()
        })
        .await
    }

    /// Executes `statement`. Rows are read from CDF as the result stream is polled.
    pub async fn execute_statement(
        &self,
        statement: &Statement,
        parameters: Parameters,
    ) -> Result<StatementResult> {
        let input = (self.adapt_query(statement).await?, parameters);
        self.run_statement(input, |context, (adapted, parameters)| {
            let statement = adapted.apply_to(context);
            commands::execute_statement(context, statement, parameters).boxed()
        })
        .await
    }

    /// Returns a query's unoptimised plan and its column names, which a [`SessionExtension`] can return.
    pub async fn plan_query(
        &self,
        query: &Statement,
        parameters: Parameters,
    ) -> Result<(LogicalPlan, Vec<String>)> {
        let input = (query.require_query()?.clone(), parameters);
        let planned = self.run_statement(input, |context, (query, parameters)| {
            commands::plan_bound_query(context, query, parameters).boxed()
        });
        planned.await.map(|planned| (planned.plan, planned.column_names))
    }

    /// Returns the schema of `query` with these `parameters`, without reading data from CDF.
    pub async fn get_result_schema(&self, query: &Statement, parameters: Parameters) -> Result<SchemaRef> {
        let input = (query.require_query()?.clone(), parameters);
        self.run_statement(input, |context, (query, parameters)| {
            Box::pin(async move {
                let planned = commands::plan_bound_query(context, query, parameters).await?;
                plan::get_result_schema(context, planned)
            })
        })
        .await
    }

    /// Returns up to about `split_count` disjoint splits whose union is the query's result.
    pub async fn plan_splits(
        &self,
        query: &Statement,
        parameters: Parameters,
        split_count: usize,
    ) -> Result<Vec<QuerySplit>> {
        let input = (query.require_query()?.clone(), parameters, split_count);
        self.run_statement(input, |context, (query, parameters, split_count)| {
            commands::plan_splits(context, query, parameters, *split_count).boxed()
        })
        .await
    }

    /// Executes one of the splits that [`Self::plan_splits`] returned for `query`.
    pub async fn execute_split(
        &self,
        query: &Statement,
        parameters: Parameters,
        split: &QuerySplit,
    ) -> Result<ResultStream> {
        let input = (query.require_query()?.clone(), parameters, split.clone());
        self.run_statement(input, |context, (query, parameters, split)| {
            context.now_ms = split.now_ms;
            commands::execute_query(context, query, parameters, Some(split.part.clone())).boxed()
        })
        .await
    }

    /// Parameterizes `sql` as `CREATE FUNCTION ... FROM SAMPLE` would, without reading data from CDF.
    pub async fn analyze_sample(&self, sql: &str, names: ResultNames) -> Result<ParameterizedQuery> {
        let query = self.parse_statement(sql)?.require_query()?.clone();
        self.run_statement((query, names), |context, (query, names)| {
            parameterize::analyze_sample(context, query, *names).boxed()
        })
        .await
    }

    /// Returns the current catalog's metadata visible to this user: the same `Arc` while it is cached.
    pub async fn load_catalog_metadata(&self) -> Result<Arc<CatalogMetadata>> {
        self.run_statement((), |context, ()| {
            catalog::load_catalog_metadata(context, &context.settings.catalog).boxed()
        })
        .await
    }

    /// Resolves the table or table function with the name parts `name`, as a query would.
    pub async fn load_object_metadata(&self, name: &[String]) -> Result<ObjectMetadata> {
        self.run_statement(name.to_vec(), |context, name| {
            catalog::load_object_metadata(context, name).boxed()
        })
        .await
    }

    /// Returns the session's registered tables and temporary views, except for views that no longer plan.
    pub async fn list_temporary_tables(&self) -> Result<Vec<TableMetadata>> {
        if self.data.temporary_relations().is_empty() {
            return Ok(Vec::new());
        }
        self.run_statement((), |context, ()| commands::list_temporary_tables(context).boxed()).await
    }

    /// Returns the names of the catalogs that this user may use.
    pub fn list_visible_catalogs(&self) -> Result<Vec<String>> {
        let context = self.create_context(self.data.read_snapshot()?)?;
        Ok(CatalogResolver::new(&context).list_visible_catalogs())
    }

    /// Changes one of the [`SETTINGS`](crate::SETTINGS). A schema is resolved only on first use.
    pub fn set_setting(&self, name: &str, value: &str) -> Result<()> {
        self.data.set_setting(name, value)
    }

    /// `None` for an unknown setting, and for a schema that is not set.
    pub fn get_setting(&self, name: &str) -> Option<String> {
        self.data.settings().get_value(name).ok().filter(|value| !value.is_empty())
    }

    /// Restores the default of the setting `name`.
    pub fn reset_setting(&self, name: &str) -> Result<()> {
        self.data.reset_setting(name)
    }

    /// Restores every setting, and drops temporary views and tables. Registered tables stay.
    pub fn reset_state(&self) {
        self.data.reset_settings();
        self.data.temporary_relations().retain(|_, relation| matches!(relation, TemporaryRelation::Table(_)));
    }

    /// Registers `batches` as a table of this session, replacing any temporary relation named `name`.
    pub fn register_table(&self, name: &str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<()> {
        let table = MemTable::try_new(schema, vec![batches])?;
        self.data.temporary_relations().insert(name.into(), TemporaryRelation::Table(Arc::new(table)));
        Ok(())
    }

    /// Returns whether there was such a table or temporary view.
    pub fn unregister_table(&self, name: &str) -> bool {
        self.data.remove_temporary_relation(name)
    }

    /// Keeps later DDL private to this session until [`Self::commit_transaction`]. It does nothing if a
    /// transaction is open. A transaction also covers temporary relations, but not settings.
    pub fn begin_transaction(&self) {
        self.data.begin_transaction();
    }

    /// Writes the DDL of the open transaction atomically. On an error, the transaction is rolled back.
    pub async fn commit_transaction(&self) -> Result<()> {
        self.data.commit_transaction().await
    }

    /// Ends the open transaction, if any, and discards its changes.
    pub fn roll_back_transaction(&self) {
        self.data.roll_back_transaction();
    }

    /// Marks the current state of the open transaction.
    pub fn create_savepoint(&self) -> Savepoint {
        self.data.create_savepoint()
    }

    /// Discards the changes made after `savepoint`, which must be from the open transaction.
    pub fn roll_back_to(&self, savepoint: &Savepoint) {
        self.data.roll_back_to(savepoint);
    }

    /// Lets the administrator's statements read this machine's files. Do not call it for a remote client.
    pub fn enable_local_files(&self) {
        self.data.allows_local_files.store(true, Ordering::Relaxed);
    }

    /// Rejects literal connection arguments, with which a query could send requests to any host.
    pub fn disable_literal_credentials(&self) {
        self.data.allows_literal_credentials.store(false, Ordering::Relaxed);
    }

    /// Adds tables and functions that only this session resolves.
    pub fn add_extension(&self, extension: Arc<dyn SessionExtension>) {
        self.extensions.lock().push(extension);
    }

    async fn adapt_query(&self, statement: &Statement) -> Result<AdaptedQuery> {
        let extensions = self.extensions.lock().clone();
        for extension in extensions {
            if let Some(adapted) = extension.adapt_query(self, statement).await? {
                return Ok(adapted);
            }
        }
        Ok(AdaptedQuery { statement: statement.clone(), time_zone: None })
    }

    /// Runs `operation`. If a name is missing from the cached data models, reloads them and retries once,
    /// so that a new view or property is usable immediately.
    async fn run_statement<I: Send + Sync + 'static, T: Send + 'static>(
        &self,
        input: I,
        operation: for<'a> fn(&'a mut StatementContext, &'a I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let mut context = self.load_context().await?;
        let (guard, input) = (context.guard.clone(), Arc::new(input));
        let run_attempt = |mut context: StatementContext| {
            let input = input.clone();
            guard.run_guarded(async move { operation(&mut context, &input).await })
        };
        let (mut requires_model_reload, mut requires_all_raw_rows) = (false, false);
        loop {
            let error = match run_attempt(context).await {
                Err(error) if error.may_be_stale() => error,
                result => return result,
            };
            let is_set = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
            if error.kind() == ErrorKind::UnknownColumn
                && is_set(&guard.raw_usage.used_sample)
                && !requires_all_raw_rows
            {
                requires_all_raw_rows = true;
            } else if requires_model_reload
                || !(is_set(&guard.used_cached_models) || is_set(&guard.raw_usage.used_cache))
            {
                return Err(error);
            }
            requires_model_reload = true;
            context = StatementContext {
                guard: guard.clone(),
                requires_model_reload,
                ..self.load_context().await?
            };
            context.settings.infers_from_all_raw_rows |= requires_all_raw_rows;
        }
    }

    /// Reads the store on a blocking thread, because a writer's commit can delay the read.
    async fn load_context(&self) -> Result<StatementContext> {
        let data = self.data.clone();
        let snapshot = tokio::task::spawn_blocking(move || data.read_snapshot()).await;
        self.create_context(snapshot.map_err(Error::from_internal_cause)??)
    }

    fn create_context(&self, snapshot: Arc<Snapshot>) -> Result<StatementContext> {
        let user_settings =
            require_user(&snapshot, &self.caller)?.map(|user| user.settings.clone()).unwrap_or_default();
        let settings = self.data.settings().clone();
        let session_timeout = Some(settings.statement_timeout).filter(|timeout| !timeout.is_zero());
        let timeouts =
            [session_timeout, user_settings.statement_timeout, self.engine().limits().statement_timeout];
        let timeout = timeouts.into_iter().flatten().min();
        Ok(StatementContext {
            engine: self.engine().clone(),
            session: self.data.clone(),
            extensions: Box::new(self.clone()),
            caller: self.caller.clone(),
            settings,
            snapshot,
            now_ms: chrono::Utc::now().timestamp_millis(),
            relation_columns: Default::default(),
            access_log: Default::default(),
            max_cdf_requests: user_settings
                .max_cdf_requests
                .into_iter()
                .chain(self.engine().limits().max_cdf_requests)
                .min(),
            notices: Default::default(),
            guard: Arc::new(StatementGuard::new(timeout)),
            expansion_count: Default::default(),
            requires_model_reload: false,
        })
    }
}

#[async_trait]
impl ExtensionResolver for Session {
    async fn resolve_table(&self, name: &[String]) -> Result<Option<LogicalPlan>> {
        let extensions = self.extensions.lock().clone();
        for extension in extensions {
            if let Some(plan) = extension.resolve_table(self, name).await? {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    async fn resolve_scalar_function(&self, name: &str) -> Result<Option<Arc<ScalarUDF>>> {
        let extensions = self.extensions.lock().clone();
        for extension in extensions {
            if let Some(function) = extension.resolve_scalar_function(self, name).await? {
                return Ok(Some(function));
            }
        }
        Ok(None)
    }
}
