//! Routes a statement to its command. `USE` and the setting statements are executed here.

use arrow::datatypes::DataType;

use super::cache::{describe_cache_statement, execute_cache_statement};
use super::ddl::execute_ddl;
use super::describe::{describe_query_columns, describe_target};
use super::grants::show_grants;
use super::query::{build_plan_result, describe_query, execute_query, explain_query};
use super::securables::get_unqualified_name;
use super::show::show_objects;
use super::show_create::show_create;
use crate::catalog::CatalogResolver;
use crate::statement_context::StatementContext;
use crate::syntax::{Command, DdlStatement, MetadataStatement, ObjectKind, SettingCommand};
use crate::{
    Error, ErrorKind, Parameters, Result, ResultStream, SETTINGS, Statement, StatementDescription,
    StatementResult,
};

pub(crate) async fn execute_statement(
    context: &StatementContext,
    statement: &Statement,
    parameters: &Parameters,
) -> Result<StatementResult> {
    let build_command_result = |tag: &str| StatementResult::Done { tag: tag.to_owned() };
    Ok(match statement.command.as_ref() {
        Command::Query(body) => StatementResult::Rows(execute_query(context, body, parameters, None).await?),
        Command::Explain { analyze, body } => {
            StatementResult::Rows(explain_query(context, body, parameters, *analyze).await?)
        }
        Command::Metadata(statement) => {
            StatementResult::Rows(Box::pin(execute_metadata_statement(context, statement)).await?)
        }
        Command::Ddl(change) => {
            build_command_result(&Box::pin(execute_ddl(context, change, parameters)).await?)
        }
        Command::Cache(statement) => Box::pin(execute_cache_statement(context, statement)).await?,
        Command::Use { kind, name } => {
            execute_use(context, *kind, name).await.map(|()| build_command_result("USE"))?
        }
        Command::Setting(SettingCommand::Show { name }) => {
            StatementResult::Rows(show_settings(context, name.as_deref())?)
        }
        Command::Setting(SettingCommand::Set { name, value, .. }) => {
            match name.as_str() {
                "schema" if !value.is_empty() => {
                    execute_use(context, Some(ObjectKind::Schema), std::slice::from_ref(value)).await?
                }
                _ => context.session.set_setting(name, value)?,
            }
            build_command_result("SET")
        }
        Command::Setting(SettingCommand::Reset { name, .. }) => {
            match name {
                Some(name) => context.session.reset_setting(name)?,
                None => context.session.reset_settings(),
            }
            build_command_result("RESET")
        }
        Command::Connection { command, .. } => return Err(command.to_unsupported_error()),
        Command::Unsupported(error) => return Err(error.clone()),
    })
}

pub(crate) async fn describe_statement(
    context: &StatementContext,
    statement: &Statement,
    types: &[Option<DataType>],
) -> Result<StatementDescription> {
    let describe_result =
        |rows: ResultStream| StatementDescription { parameters: Vec::new(), columns: Some(rows.schema()) };
    Ok(match statement.command.as_ref() {
        Command::Query(body) => describe_query(context, body, types).await?,
        Command::Explain { body, .. } => StatementDescription {
            columns: Some(build_plan_result(context, Default::default())?.schema()),
            ..describe_query(context, body, types).await?
        },
        Command::Ddl(DdlStatement::CreateTemporaryTable { body, .. }) => {
            StatementDescription { columns: None, ..describe_query(context, body, types).await? }
        }
        Command::Metadata(statement) => {
            describe_result(Box::pin(execute_metadata_statement(context, statement)).await?)
        }
        Command::Setting(SettingCommand::Show { name }) => {
            describe_result(show_settings(context, name.as_deref())?)
        }
        Command::Connection { command, .. } => return Err(command.to_unsupported_error()),
        Command::Unsupported(error) => return Err(error.clone()),
        Command::Cache(statement) => {
            describe_cache_statement(context, statement)?.map(describe_result).unwrap_or_default()
        }
        Command::Setting(_) | Command::Use { .. } | Command::Ddl(_) => StatementDescription::default(),
    })
}

async fn execute_metadata_statement(
    context: &StatementContext,
    statement: &MetadataStatement,
) -> Result<ResultStream> {
    match statement {
        MetadataStatement::List { kind, container, pattern } => {
            show_objects(context, *kind, container.as_deref(), pattern.as_deref()).await
        }
        MetadataStatement::Describe { target, extended } => describe_target(context, target, *extended).await,
        MetadataStatement::DescribeQuery(body) => describe_query_columns(context, body).await,
        MetadataStatement::ShowCreate(target) => show_create(context, target).await,
        MetadataStatement::ShowGrants { principal, on } => {
            show_grants(context, principal.as_deref(), on.as_ref()).await
        }
    }
}

async fn execute_use(context: &StatementContext, kind: Option<ObjectKind>, name: &[String]) -> Result<()> {
    let resolver = CatalogResolver::new(context);
    let use_catalog =
        |name| context.session.set_setting("catalog", &resolver.resolve_usable_catalog(Some(name))?.name);
    match (kind, name) {
        (Some(ObjectKind::Catalog), _) => use_catalog(get_unqualified_name(name)?),
        (None | Some(ObjectKind::Schema), _) => match (resolver.resolve_schema(name).await, name) {
            (Ok(namespace), _) => {
                context.session.set_setting("catalog", &namespace.catalog.name)?;
                context.session.set_setting("schema", &namespace.id.name)
            }
            (Err(error), [name]) if kind.is_none() => use_catalog(name).map_err(|_| error),
            (Err(error), _) => Err(error),
        },
        _ => Err(Error::new(ErrorKind::Syntax, "USE takes a catalog or a schema")),
    }
}

fn show_settings(context: &StatementContext, name: Option<&str>) -> Result<ResultStream> {
    if let Some(name) = name {
        return ResultStream::from_string_rows([name], [[Some(context.settings.get_value(name)?)]]);
    }
    let row = |(name, description): (&str, &str)| {
        [Some(name.to_owned()), context.settings.get_value(name).ok(), Some(description.to_owned())]
    };
    ResultStream::from_string_rows(["name", "setting", "description"], SETTINGS.map(row))
}
