//! Plans against tables held in memory, and runs the plans on plain DataFusion.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use cdfsql_dialect::{
    Dialect, PlanOptions, PlannedQuery, RelationProvider, TableFunctionArgument, build_session_config,
    parse_query, plan_query,
};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ScalarUDF, lit};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn parse_sql(sql: &str, dialect: Dialect) -> Result<Box<Query>> {
    let mut tokens = Vec::new();
    dialect.tokenize(sql, &mut tokens).map_err(ParserError::from)?;
    let mut parser = Parser::new(dialect.get_parser_dialect()).with_tokens_with_locations(tokens);
    let query = parse_query(&mut parser)?;
    parser.expect_token(&Token::EOF)?;
    Ok(query)
}

pub struct Fixture {
    pub options: PlanOptions,
    tables: HashMap<String, Arc<MemTable>>,
    /// The table functions called so far.
    pub calls: RefCell<Vec<(Vec<String>, Vec<TableFunctionArgument>)>>,
}

impl Fixture {
    pub fn new(dialect: Dialect) -> Self {
        Self { options: PlanOptions::new(dialect, "UTC"), tables: HashMap::new(), calls: RefCell::default() }
    }

    /// With the tables `boats` and `owners` of the dialect's cases.
    pub fn with_boats(dialect: Dialect) -> Self {
        let mut fixture = Self::new(dialect);
        let path = format!("{}/tests/cases/{dialect}_tables.slt", env!("CARGO_MANIFEST_DIR"));
        for statement in std::fs::read_to_string(path).unwrap().split("statement ok\n").skip(1) {
            fixture.run_statement(statement).unwrap();
        }
        fixture
    }

    pub fn get_error_message(&self, sql: &str) -> String {
        self.query_rows(sql).unwrap_err().strip_backtrace()
    }

    /// All values of the result, joined by spaces.
    pub fn query_values(&self, sql: &str) -> String {
        self.query_rows(sql).unwrap().concat().join(" ")
    }

    /// Runs `SET TIME ZONE 'name'` or `CREATE TEMPORARY VIEW name AS query`, whose rows are stored.
    pub fn run_statement(&mut self, sql: &str) -> Result<()> {
        if let Some(zone) = sql.strip_prefix("SET TIME ZONE ") {
            self.options.time_zone = zone.trim_matches('\'').to_owned();
            return Ok(());
        }
        let (name, query) = sql.strip_prefix("CREATE TEMPORARY VIEW ").unwrap().split_once(" AS").unwrap();
        let batches = self.execute_plan(self.plan_sql(query)?.plan)?;
        let table = MemTable::try_new(batches[0].schema(), vec![batches])?;
        self.tables.insert(name.to_owned(), Arc::new(table));
        Ok(())
    }

    pub fn plan_sql(&self, sql: &str) -> Result<PlannedQuery> {
        plan_query(&*parse_sql(sql, self.options.dialect)?, &self.options, self)
    }

    pub fn create_context(&self) -> SessionContext {
        SessionContext::new_with_config(
            build_session_config(&self.options.time_zone).with_target_partitions(4),
        )
    }

    fn execute_plan(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        let context = self.create_context();
        // This rule turns a long OR into a deep chain, which the planner crate balances again.
        context.remove_optimizer_rule("push_down_filter");
        RUNTIME.block_on(async { context.execute_logical_plan(plan).await?.collect().await })
    }

    /// Each value as the dialect casts it to text.
    pub fn query_rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.collect_rows(self.plan_sql(sql)?.plan)
    }

    pub fn collect_rows(&self, plan: LogicalPlan) -> Result<Vec<Vec<String>>> {
        let text = |value: ScalarValue| -> Result<String> {
            let (from, to) = (value.data_type(), arrow::datatypes::DataType::Utf8);
            let text = cdfsql_dialect::cast_expr(
                lit(value),
                &from,
                &to,
                self.options.dialect,
                &self.options.time_zone,
            )?;
            Ok(text.as_literal().unwrap().to_string())
        };
        let mut rows = Vec::new();
        for batch in self.execute_plan(plan)? {
            for row in 0..batch.num_rows() {
                let values =
                    batch.columns().iter().map(|column| text(ScalarValue::try_from_array(column, row)?));
                rows.push(values.collect::<Result<_>>()?);
            }
        }
        Ok(rows)
    }
}

impl RelationProvider for Fixture {
    fn plan_table(&self, name: &[String]) -> Result<LogicalPlan> {
        let name = name.last().unwrap().to_lowercase();
        let table = self.tables.get(&name).ok_or_else(|| plan_datafusion_err!("no table {name}"))?;
        LogicalPlanBuilder::scan(name, provider_as_source(table.clone()), None)?.build()
    }

    /// Any function gives one row, which holds its first argument.
    fn plan_table_function(
        &self,
        name: &[String],
        arguments: Vec<TableFunctionArgument>,
    ) -> Result<LogicalPlan> {
        let first = arguments[0].value.clone().alias("echo");
        self.calls.borrow_mut().push((name.to_vec(), arguments));
        LogicalPlanBuilder::empty(true).project([first])?.build()
    }

    fn get_scalar_function(&self, _: &str) -> Option<Arc<ScalarUDF>> {
        None
    }

    fn get_column_hint(&self, name: &str) -> Option<String> {
        (name == "sails").then(|| "join the edges instead".to_owned())
    }
}
