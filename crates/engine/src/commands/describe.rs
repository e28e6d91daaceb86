//! `DESCRIBE`.

use arrow::datatypes::FieldRef;
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::ColumnInfo;
use cdfsql_dialect::{Dialect, find_functions, format_type_name};
use cdfsql_store::{DefinitionKind, Securable};
use itertools::Itertools;

use super::securables::get_unqualified_name;
use super::show::find_principal_row;
use crate::access::{AccessControl, get_owner_name};
use crate::catalog::{
    CatalogObject, CatalogResolver, ObjectSource, get_function_metadata, get_table_metadata,
};
use crate::create_statement::quote_path;
use crate::names::INFORMATION_SCHEMA;
use crate::plan::{get_result_schema, plan_query};
use crate::resolved_definition::ResolvedDefinition;
use crate::schema_source::SourceTable;
use crate::statement_context::StatementContext;
use crate::syntax::{ObjectKind, ParsedQuery, Target};
use crate::{DESCRIPTION_KEY, Result, ResultStream, TableKind, TableMetadata, UNIT_KEY};

const COLUMN_HEADERS: [&str; 5] = ["col_name", "data_type", "comment", "unit", "target"];

const FUNCTION_HEADERS: [&str; 5] = ["role", "name", "data_type", "default", "comment"];

/// Returns one row per overload, or `None` if `dialect` has no built-in function `name`.
fn describe_builtin_function(name: &[String], dialect: Dialect) -> Option<Result<ResultStream>> {
    let [name] = name else { return None };
    let overloads = Some(find_functions(name, dialect)).filter(|overloads| !overloads.is_empty())?;
    let rows = overloads.into_iter().map(|overload| {
        let (kind, signature) = (overload.get_kind(), overload.format_signature(&name.to_lowercase()));
        [Some(kind.to_string()), Some(signature), None, None, Some(overload.description().to_owned())]
    });
    Some(ResultStream::from_string_rows(FUNCTION_HEADERS, rows))
}

pub(super) async fn describe_target(
    context: &StatementContext,
    Target { kind, name }: &Target,
    extended: bool,
) -> Result<ResultStream> {
    let resolver = CatalogResolver::new(context);
    let access = AccessControl::new(context);
    match kind {
        ObjectKind::Table | ObjectKind::View if is_session_table(context, name) => {
            describe_query_columns(context, &parse_select_all(context, name)?).await
        }
        ObjectKind::Table | ObjectKind::View => {
            describe_table(context, &resolver.resolve_object(DefinitionKind::View, name).await?, extended)
        }
        ObjectKind::Function => match resolver.resolve_object(DefinitionKind::Function, name).await {
            Ok(object) => describe_function(context, &object),
            Err(error) => describe_builtin_function(name, context.settings.dialect).unwrap_or(Err(error)),
        },
        ObjectKind::Catalog => {
            let catalog = resolver.resolve_usable_catalog(Some(get_unqualified_name(name)?))?;
            let stored = context.snapshot.get_catalog(&catalog.name);
            // A stored catalog's project is a value of its scope.
            let project = stored.is_none().then(|| catalog.project.client.config().project().to_owned());
            let scope =
                stored.filter(|_| access.is_administrator()).map(|stored| stored.secret_scope.to_string());
            let extra_properties = [
                ("project", project),
                ("secret scope", scope),
                ("comment", stored.and_then(|one| one.comment.clone())),
            ];
            build_properties_result(context, &Securable::Catalog(catalog.id), extra_properties)
        }
        ObjectKind::Schema => {
            let namespace = resolver.resolve_schema(name).await?;
            build_properties_result(context, &namespace.to_securable(), [("comment", namespace.description)])
        }
        ObjectKind::Scope => {
            let name = get_unqualified_name(name)?;
            access.require_scope(name)?;
            let keys = context.snapshot.get_scope(name).map(|scope| scope.iter_keys().join(", "));
            build_properties_result(context, &Securable::Scope(name.as_str().into()), [("keys", keys)])
        }
        ObjectKind::User | ObjectKind::Group => {
            let (headers, row) = find_principal_row(context, *kind, get_unqualified_name(name)?)?;
            ResultStream::from_string_rows(headers, [row])
        }
    }
}

fn parse_select_all(context: &StatementContext, name: &[String]) -> Result<ParsedQuery> {
    let dialect = context.settings.dialect;
    ParsedQuery::parse(&format!("SELECT * FROM {}", quote_path(name, dialect)), dialect)
}

pub(crate) async fn list_temporary_tables(context: &StatementContext) -> Result<Vec<TableMetadata>> {
    let names = context.session.temporary_relations().keys().map(ToString::to_string).collect_vec();
    let mut tables = Vec::new();
    for name in names {
        let query = parse_select_all(context, std::slice::from_ref(&name))?;
        let Ok(planned) = plan_query(context, &query, Default::default()).await else { continue };
        let to_column_info = |field: &FieldRef| ColumnInfo {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            nullable: true,
            description: field.metadata().get(DESCRIPTION_KEY).map(ToString::to_string),
            unit: field.metadata().get(UNIT_KEY).map(ToString::to_string),
            target: None,
        };
        let columns =
            get_result_schema(context, planned.query)?.fields().iter().map(to_column_info).collect();
        let owner = get_owner_name(&context.caller).to_owned();
        tables.push(TableMetadata {
            name,
            kind: TableKind::StoredView,
            description: None,
            owner,
            columns,
            enum_values: Default::default(),
            relations: Vec::new(),
        });
    }
    Ok(tables)
}

fn is_session_table(context: &StatementContext, name: &[String]) -> bool {
    match name {
        [name] => context.session.temporary_relations().contains_key(&name.as_str().into()),
        [.., schema, _] => equals_ignore_case(schema, INFORMATION_SCHEMA),
        [] => false,
    }
}

fn build_properties_result<const N: usize>(
    context: &StatementContext,
    securable: &Securable,
    extra_properties: [(&str, Option<String>); N],
) -> Result<ResultStream> {
    let access = AccessControl::new(context);
    let common_properties = [
        ("name", Some(access.get_qualified_name(securable).join("."))),
        ("owner", Some(access.get_securable_owner_name(securable))),
    ];
    let properties =
        common_properties.into_iter().chain(extra_properties).filter(|(_, value)| value.is_some());
    ResultStream::from_string_rows(
        ["info_name", "info_value"],
        properties.map(|(name, value)| [Some(name.to_owned()), value]),
    )
}

/// `EXTENDED` adds the connection properties, each with its equivalent join.
fn describe_table(
    context: &StatementContext,
    object: &CatalogObject,
    extended: bool,
) -> Result<ResultStream> {
    let column = |ColumnInfo { name, data_type, description, unit, target, .. }| {
        let data_type = format_type_name(&data_type, context.settings.dialect);
        [Some(name), Some(data_type), description, unit, target.map(|view| view.to_string())]
    };
    let mut rows = get_table_metadata(context, object)?.columns.into_iter().map(column).collect_vec();
    if let (true, ObjectSource::Cdf(SourceTable { table, .. }), Some(source)) =
        (extended, &object.origin, object.as_instance_source())
    {
        rows.extend(source.view.iter().flat_map(|view| &view.connections).map(|connection| {
            let (name, target) = (connection.name.clone(), connection.target.to_string());
            [Some(name), None, table.get_column_hint(&connection.name), None, Some(target)]
        }));
    }
    ResultStream::from_string_rows(COLUMN_HEADERS, rows)
}

pub(super) async fn describe_query_columns(
    context: &StatementContext,
    body: &ParsedQuery,
) -> Result<ResultStream> {
    let schema = get_result_schema(context, plan_query(context, body, Default::default()).await?.query)?;
    let rows = schema.fields().iter().map(|field| {
        [
            Some(field.name().clone()),
            Some(format_type_name(field.data_type(), context.settings.dialect)),
            None,
            None,
            None,
        ]
    });
    ResultStream::from_string_rows(COLUMN_HEADERS, rows)
}

fn describe_function(context: &StatementContext, object: &CatalogObject) -> Result<ResultStream> {
    let function = get_function_metadata(context, object)?;
    let declared = match &object.origin {
        ObjectSource::Stored(definition) => ResolvedDefinition::from_definition(definition)?.parameters,
        ObjectSource::Cdf(_) => Vec::new(),
    };
    let row = |role: &str, name, data_type, default, comment| {
        [
            Some(role.to_owned()),
            Some(name),
            Some(format_type_name(&data_type, context.settings.dialect)),
            default,
            comment,
        ]
    };
    let parameters = function.parameters.into_iter().enumerate().map(|(index, parameter)| {
        let (default, comment) =
            declared.get(index).map(|one| (one.default.clone(), one.comment.clone())).unwrap_or_default();
        row("parameter", parameter.name, parameter.data_type, default, comment)
    });
    let columns =
        function.columns.into_iter().map(|one| row("column", one.name, one.data_type, None, one.description));
    ResultStream::from_string_rows(FUNCTION_HEADERS, parameters.chain(columns))
}
