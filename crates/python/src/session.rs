//! An administrator's session on an engine of its own.

use std::path::PathBuf;
use std::sync::Arc;

use cdfsql_engine::sqlparser::parser::Parser;
use cdfsql_engine::sqlparser::tokenizer::Token;
use cdfsql_engine::{
    CatalogMetadata, Engine, EngineOptions, Identity, QuerySplit, StatementResult, databricks,
    get_default_home_directory,
};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::capsules::{ResultSchema, import_table};
use crate::config::Config;
use crate::error::{OrRaise, PendingException};
use crate::metadata::{Function, Schema};
use crate::result_stream::ResultStream;
use crate::runtime::block_on;
use crate::statement::{BoundValues, Statement, to_parameters};

#[pyclass(frozen, module = "cdfsql._native")]
pub(crate) struct Session {
    open: Mutex<Option<cdfsql_engine::Session>>,
    process_id: u32,
    #[pyo3(get)]
    home: PathBuf,
}

impl Session {
    fn from_engine(engine: &Engine) -> PyResult<Self> {
        let open = Mutex::new(Some(engine.create_session(Identity::Administrator).or_raise()?));
        Ok(Self { open, process_id: std::process::id(), home: engine.options().home_directory.clone() })
    }

    pub(crate) fn get_session(&self) -> PyResult<cdfsql_engine::Session> {
        if self.process_id != std::process::id() {
            // Its sockets belong to threads that exist only in the parent process.
            let error = PendingException::interface_error("a connection cannot be used after a fork");
            return Err(error.with_hint("connect again in the new process").into());
        }
        Ok(self
            .open
            .lock()
            .clone()
            .ok_or_else(|| PendingException::interface_error("the connection is closed"))?)
    }

    pub(crate) fn load_metadata(&self, py: Python<'_>) -> PyResult<Arc<CatalogMetadata>> {
        let session = self.get_session()?;
        block_on(py, async move { session.load_catalog_metadata().await })
    }

    pub(crate) fn get_engine(&self) -> PyResult<Engine> {
        Ok(self.get_session()?.engine().clone())
    }
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (config, home = None, catalog = "main", schema = None))]
    fn new(
        py: Python<'_>,
        config: Option<&Config>,
        home: Option<PathBuf>,
        catalog: &str,
        schema: Option<String>,
    ) -> PyResult<Self> {
        let home = std::path::absolute(home.map_or_else(get_default_home_directory, Ok).or_raise()?)
            .map_err(PendingException::interface_error)?;
        let connection = config.map(|config| config.0.clone());
        let mut options =
            EngineOptions { catalog: catalog.to_owned(), schema, ..EngineOptions::new(connection, home) };
        options.limits.max_cache_bytes = cdfsql_engine::Limits::LONG_LIVED_CACHE_BYTES;
        Self::from_engine(&block_on(py, async { Engine::open(options) })?)
    }

    fn create_sibling(&self) -> PyResult<Self> {
        Self::from_engine(&self.get_engine()?)
    }

    fn enable_local_files(&self) -> PyResult<()> {
        self.get_session().map(|session| session.enable_local_files())
    }

    fn check_open(&self) -> PyResult<()> {
        self.get_session().map(drop)
    }

    fn close(&self) {
        // Freeing a registered DataFrame may run Python code, which must not find the lock held.
        let session = self.open.lock().take();
        drop(session);
    }

    fn parse_statements(&self, py: Python<'_>, sql: String) -> PyResult<Vec<Statement>> {
        let session = self.get_session()?;
        Ok(block_on(py, async move { session.parse_statements(&sql) })?.into_iter().map(Statement).collect())
    }

    fn parse_name(&self, text: &str) -> PyResult<Option<Vec<String>>> {
        let parser = Parser::new(self.get_session()?.dialect().get_parser_dialect()).try_with_sql(text);
        let Ok(mut parser) = parser else { return Ok(None) };
        let name = parser.parse_object_name(false).ok().filter(|_| parser.peek_token() == Token::EOF);
        Ok(name.and_then(|name| name.0.iter().map(|part| Some(part.as_ident()?.value.clone())).collect()))
    }

    fn quote_identifier(&self, name: &str) -> PyResult<String> {
        Ok(self.get_session()?.dialect().quote_identifier(name))
    }

    fn get_result_schema(
        &self,
        py: Python<'_>,
        query: &Statement,
        parameters: BoundValues<'_>,
    ) -> PyResult<ResultSchema> {
        let (session, query, parameters) = (self.get_session()?, query.0.clone(), to_parameters(parameters)?);
        block_on(py, async move { session.get_result_schema(&query, parameters).await }).map(ResultSchema)
    }

    #[pyo3(signature = (statement, parameters = None))]
    fn execute_statement(
        &self,
        py: Python<'_>,
        statement: &Statement,
        parameters: BoundValues<'_>,
    ) -> PyResult<Py<PyAny>> {
        let (session, statement, parameters) =
            (self.get_session()?, statement.0.clone(), to_parameters(parameters)?);
        match block_on(py, async move { session.execute_statement(&statement, parameters).await })? {
            StatementResult::Rows(rows) => ResultStream::new(rows).into_py_any(py),
            StatementResult::Done { tag } => tag.into_py_any(py),
        }
    }

    fn plan_splits(
        &self,
        py: Python<'_>,
        query: &Statement,
        parameters: BoundValues<'_>,
        split_count: usize,
    ) -> PyResult<Vec<String>> {
        let (session, query, parameters) = (self.get_session()?, query.0.clone(), to_parameters(parameters)?);
        let splits = block_on(py, async move { session.plan_splits(&query, parameters, split_count).await })?;
        Ok(splits
            .iter()
            .map(serde_json::to_string)
            .collect::<Result<_, _>>()
            .map_err(PendingException::internal_error)?)
    }

    fn execute_split(
        &self,
        py: Python<'_>,
        query: &Statement,
        parameters: BoundValues<'_>,
        split: &str,
    ) -> PyResult<ResultStream> {
        let (session, query, parameters) = (self.get_session()?, query.0.clone(), to_parameters(parameters)?);
        let split: QuerySplit = serde_json::from_str(split).map_err(|_| {
            PendingException::programming_error("piece is not a split of a query")
                .with_hint("take one from slices(), in the same version of cdfsql")
        })?;
        block_on(py, async move { session.execute_split(&query, parameters, &split).await })
            .map(ResultStream::new)
    }

    fn set_setting(&self, name: &str, value: &str) -> PyResult<()> {
        self.get_session()?.set_setting(name, value).or_raise()
    }

    fn get_setting(&self, name: &str) -> PyResult<Option<String>> {
        Ok(self.get_session()?.get_setting(name))
    }

    fn register_table(&self, py: Python<'_>, name: &str, table: &Bound<'_, PyAny>) -> PyResult<()> {
        let (session, (schema, batches)) = (self.get_session()?, import_table(table)?);
        // The table that it replaces may need the GIL to be freed, on another thread too.
        py.detach(|| session.register_table(name, schema, batches)).or_raise()
    }

    fn unregister_table(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        let session = self.get_session()?;
        Ok(py.detach(|| session.unregister_table(name)))
    }

    fn resolve_function(&self, py: Python<'_>, name: Vec<String>) -> PyResult<(String, Function)> {
        let session = self.get_session()?;
        let (schema, function) =
            block_on(py, async move { databricks::resolve_function(&session, &name).await })?;
        Ok((schema, Function::new(&function)))
    }

    fn list_schemas(&self, py: Python<'_>) -> PyResult<Vec<Schema>> {
        Ok(self.load_metadata(py)?.schemas.iter().map(Schema::new).collect())
    }
}
