//! The table function `read_files`: who may call it, and its arguments.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::DataType;
use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::TableFunctionArgument;
use cdfsql_files::{DateOrder, FileFormat, ReadOptions};
use cdfsql_planner::{Notice, evaluate_constant};
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::parser::Parser;

use crate::access::{AccessControl, build_permission_error};
use crate::statement_context::StatementContext;
use crate::syntax::parse_column_declarations;
use crate::{Error, ErrorKind, Result};

/// In positional order.
const PARAMETERS: [&str; 10] = [
    "path",
    "format",
    "sheet",
    "schema",
    "header",
    "skip_rows",
    "delimiter",
    "decimal_separator",
    "date_order",
    "time_zone",
];

/// Fails unless the session may read local files. Stored views and functions never resolve `read_files`.
pub(crate) fn check_file_access(context: &StatementContext) -> Result<()> {
    if !context.session.allows_local_files.load(Ordering::Relaxed) {
        return Err(build_permission_error("this session cannot read local files")
            .with_hint("the command line, Python and the workbench can; the server and MCP cannot"));
    }
    AccessControl::new(context).require_administrator("read local files")
}

/// Reads the files now, since their columns are not known before. Call [`check_file_access`] first.
pub(crate) fn plan_file_scan(
    context: &StatementContext,
    arguments: Vec<TableFunctionArgument>,
) -> Result<LogicalPlan> {
    let (path, options) =
        bind_arguments(context, arguments).map_err(|error| error.with_context("read_files"))?;
    let table = cdfsql_files::read_files(&path, &options)?;
    for notice in table.notices {
        context.notices.push(Notice::new(notice.message).with_hint(notice.hint));
    }
    let rows = Arc::new(MemTable::try_new(table.schema, vec![table.batches])?);
    Ok(LogicalPlanBuilder::scan(TableReference::bare(path), provider_as_source(rows), None)?.build()?)
}

fn build_argument_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

fn bind_arguments(
    context: &StatementContext,
    arguments: Vec<TableFunctionArgument>,
) -> Result<(String, ReadOptions)> {
    let mut options = ReadOptions { time_zone: context.settings.time_zone.clone(), ..ReadOptions::default() };
    let (mut path, mut bound_names, mut has_named) = (None, Vec::new(), false);
    for (position, TableFunctionArgument { name, value }) in arguments.into_iter().enumerate() {
        has_named |= name.is_some();
        let parameter = match &name {
            Some(name) => PARAMETERS.into_iter().find(|parameter| equals_ignore_case(parameter, name)),
            None => PARAMETERS.get(position).copied().filter(|_| !has_named),
        };
        let Some(parameter) = parameter else {
            let message = match name {
                Some(name) => format!("there is no parameter {name}"),
                None => format!("argument {} needs a name", position + 1),
            };
            return Err(build_argument_error(message)
                .with_hint(format!("the parameters are {}", PARAMETERS.join(", "))));
        };
        if bound_names.contains(&parameter) {
            return Err(build_argument_error(format!("the argument {parameter} is given twice")));
        }
        bound_names.push(parameter);
        let constant = match cdfsql_dialect::as_secret(&value) {
            Some(_) => None,
            None => evaluate_constant(&value, &context.get_query_properties())?,
        };
        match constant.ok_or_else(|| build_argument_error(format!("{parameter} must be a constant")))? {
            constant if constant.is_null() => {}
            constant if parameter == "path" => path = Some(constant.to_string()),
            constant => set_option(context, &mut options, parameter, &constant.to_string())?,
        }
    }
    Ok((path.ok_or_else(|| build_argument_error("path has no value".to_owned()))?, options))
}

fn set_option(context: &StatementContext, options: &mut ReadOptions, name: &str, value: &str) -> Result<()> {
    let build_error =
        |expected: &str| build_argument_error(format!("{name} must be {expected}, got '{value}'"));
    match (name, value.to_lowercase().as_str()) {
        ("format", format) => {
            options.format = Some(
                FileFormat::from_name(format).ok_or_else(|| build_error("csv, excel, parquet or json"))?,
            )
        }
        ("sheet", _) => options.sheet = Some(value.to_owned()),
        ("schema", _) => {
            options.schema = parse_schema(context, value)
                .map_err(|error| error.with_position(None).with_context("schema"))?
        }
        ("header", flag) => options.header = Some(flag.parse().map_err(|_| build_error("true or false"))?),
        ("skip_rows", count) => {
            options.skip_rows = Some(count.parse().map_err(|_| build_error("a non-negative integer"))?)
        }
        ("delimiter", "\\t" | "tab") => options.delimiter = Some(b'\t'),
        ("delimiter", _) => match value.as_bytes() {
            [delimiter] if !b"\"\r\n".contains(delimiter) => options.delimiter = Some(*delimiter),
            _ => return Err(build_error("one ASCII character other than a quote or a line break")),
        },
        ("decimal_separator", "." | ",") => options.decimal_separator = value.chars().next(),
        ("decimal_separator", _) => return Err(build_error("'.' or ','")),
        ("date_order", "dmy") => options.date_order = Some(DateOrder::DayFirst),
        ("date_order", "mdy") => options.date_order = Some(DateOrder::MonthFirst),
        ("date_order", _) => return Err(build_error("'dmy' or 'mdy'")),
        _ if value.parse::<arrow::array::timezone::Tz>().is_ok() => value.clone_into(&mut options.time_zone),
        _ => return Err(build_error("a name such as Europe/Oslo, or an offset such as +01:00")),
    }
    Ok(())
}

fn parse_schema(context: &StatementContext, text: &str) -> Result<Vec<(String, DataType)>> {
    let (dialect, mut columns) = (context.settings.dialect, Vec::new());
    for column in parse_column_declarations(text, dialect)? {
        let parser = Parser::new(dialect.get_parser_dialect());
        let sql_type = parser.try_with_sql(&column.sql_type.unwrap_or_default())?.parse_data_type()?;
        columns.push((
            column.name,
            cdfsql_dialect::resolve_data_type(&sql_type, dialect, &context.settings.time_zone)?,
        ));
    }
    Ok(columns)
}

impl From<cdfsql_files::Error> for Error {
    fn from(error: cdfsql_files::Error) -> Self {
        use cdfsql_files::ErrorKind as Files;
        let kind = match error.kind {
            Files::Io => ErrorKind::Io,
            Files::InvalidOption => ErrorKind::InvalidArgument,
            Files::Data => ErrorKind::Data,
            Files::TooLarge => ErrorKind::TooLarge,
            Files::Cancelled => ErrorKind::TimedOut,
        };
        Self::new(kind, error.message).with_optional_hint(error.hint)
    }
}
