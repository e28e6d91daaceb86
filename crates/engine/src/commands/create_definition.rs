//! `CREATE VIEW` and `CREATE FUNCTION`. The body is planned as it will be at run time, and then stored.

use std::ops::ControlFlow;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::format_declared_type;
use cdfsql_planner::list_parameter_columns;
use cdfsql_store::{Definition, DefinitionKind, IfExists, Privilege, Securable};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Value, visit_expressions};
use itertools::Itertools;

use super::securables::handle_reserved_name;
use super::store_write::write_store;
use super::temporary_table::check_temporary_name;
use crate::access::AccessControl;
use crate::catalog::{Catalog, CatalogEntry, CatalogResolver, ObjectSource};
use crate::parameterize::analyze_sample;
use crate::plan::{
    PlannedStatement, ResolutionMode, SecurityContext, check_defaults, get_result_schema,
    plan_resolved_query, project_result_columns, resolve_names,
};
use crate::resolved_definition::{ResolvedColumn, ResolvedDefinition, ResolvedParameter};
use crate::session_data::TemporaryRelation;
use crate::settings::{parse_max_staleness, parse_time_zone};
use crate::statement_context::StatementContext;
use crate::statement_guard::check_active;
use crate::syntax::{ColumnDeclaration, NewDefinition, ParsedQuery};
use crate::{Error, ErrorKind, Result, ResultNames};

pub(super) async fn create_definition(context: &StatementContext, new: &NewDefinition) -> Result<String> {
    let access = AccessControl::new(context);
    let (caller, kind, mode) = (&context.caller, new.kind, new.mode);
    let (name, qualifier) =
        new.name.split_last().ok_or_else(|| Error::from_internal_cause("a name has no parts"))?;
    let namespace = CatalogResolver::new(context).resolve_schema(qualifier).await?;
    access.require_privilege(Privilege::Create, &namespace.to_securable())?;
    let securable = kind.to_securable(&namespace.id, name);
    let tag = format!("CREATE {}", securable.kind_name().to_uppercase());
    let existing =
        CatalogEntry::load_objects(namespace.list_entries(&context.snapshot, kind, Some(name)).await?)
            .await?;
    if existing.iter().any(|object| matches!(object.origin, ObjectSource::Cdf(_))) {
        return handle_reserved_name(mode, access.format_securable(&securable)).map(|()| tag);
    }
    if mode == IfExists::Skip && !existing.is_empty() {
        return Ok(tag);
    }
    let new = &if new.is_sample { parameterize_definition(context, new).await? } else { new.clone() };
    let resolved = resolve_definition(context, new, name, &securable, &namespace.catalog).await?;
    let definition = Definition {
        kind,
        schema: namespace.id,
        name: name.as_str().into(),
        owner: caller.clone(),
        comment: new.comment.clone(),
        dialect: new.body.dialect.to_string(),
        sql: new.body.text.to_string(),
        bindings: serde_json::to_value(resolved).map_err(Error::from_internal_cause)?,
    };
    write_store(context, move |tx, check| {
        if mode == IfExists::Replace
            && tx.get_definition(kind, &definition.schema, &definition.name).is_some()
        {
            check.require_owner(tx, &securable)?;
        }
        Ok(tx.create_definition(definition.clone(), mode)?)
    })?;
    Ok(tag)
}

async fn parameterize_definition(context: &StatementContext, new: &NewDefinition) -> Result<NewDefinition> {
    let sample = analyze_sample(context, &new.body, ResultNames::Written).await?;
    if !sample.full_scan_reasons.is_empty() {
        let message =
            format!("the sample requires a full scan of a view: {}", sample.full_scan_reasons.join("; "));
        return Err(Error::new(ErrorKind::NotPushable, message)
            .with_hint("add a filter that CDF can apply, or write the function out with RETURN"));
    }
    let declare = |argument: &crate::SampleField| ColumnDeclaration {
        name: argument.name.clone(),
        sql_type: Some(argument.sql_type.clone()),
        ..ColumnDeclaration::default()
    };
    let (parameters, body) = (
        sample.arguments.iter().map(declare).collect(),
        ParsedQuery::parse(&sample.format_body(), new.body.dialect)?,
    );
    Ok(NewDefinition { parameters, body, ..new.clone() })
}

async fn resolve_definition(
    context: &StatementContext,
    new: &NewDefinition,
    name: &str,
    securable: &Securable,
    catalog: &Catalog,
) -> Result<ResolvedDefinition> {
    let caller = &context.caller;
    let time_zone = &parse_time_zone(new.time_zone.as_ref().unwrap_or(&context.settings.time_zone))?;
    let mut resolved = ResolvedDefinition {
        time_zone: time_zone.clone(),
        secret_scope: resolve_secret_scope(context, new.secret_scope.as_deref(), catalog).await?,
        max_staleness: new.max_staleness.as_deref().map(parse_max_staleness).transpose()?,
        uses_markers: has_placeholders(&new.body),
        parameters: resolve_parameters(new)?,
        casts_columns: new.kind == DefinitionKind::Function && !new.columns.is_empty(),
        dialect: new.body.dialect,
        ..ResolvedDefinition::default()
    };
    let names = resolve_names(
        context,
        caller,
        &new.body.query,
        ResolutionMode::Creation,
        &[AccessControl::new(context).format_securable(securable)],
    )
    .await?;
    let security_context = SecurityContext::from_stored_definition(
        context,
        caller,
        time_zone,
        resolved.secret_scope.as_deref(),
    )?;
    check_defaults(context, &resolved, &names, &security_context)?;
    let PlannedStatement { query, references } = plan_resolved_query(
        context,
        &new.body,
        &names,
        resolved.get_unbound_parameters(name)?,
        &security_context,
    )?;

    let is_declared = |placeholder: &str| {
        resolved
            .parameters
            .iter()
            .any(|parameter| equals_ignore_case(&parameter.name, placeholder.trim_start_matches(':')))
    };
    if let Some((placeholder, _)) = query.parameters.iter().find(|(placeholder, _)| !is_declared(placeholder))
    {
        return Err(build_invalid_error(format!("{placeholder} is not a parameter of {name}")));
    }
    let read_directly = references.iter().filter(|(_, object)| matches!(object.origin, ObjectSource::Cdf(_)));
    if resolved.secret_scope.is_some() && !read_directly.map(|(binding, _)| &binding.catalog).all_equal() {
        return Err(build_invalid_error(
            "USING SECRET SCOPE provides one set of credentials, but the query reads several catalogs",
        )
        .with_hint("omit it to read each catalog with its own credentials"));
    }
    resolved.columns = resolve_columns(new, &*get_result_schema(context, query.clone())?)?;
    let body = project_result_columns(query, &resolved, time_zone)?;
    if let Some(declared_names) = &new.parameter_columns {
        resolved.parameter_columns = resolve_parameter_columns(declared_names, &body)?;
    }
    for (binding, _) in references {
        if !resolved.names.contains(&binding) {
            resolved.names.push(binding);
        }
    }
    Ok(resolved)
}

/// Resolves an implicit scope to `None`, the catalog's credentials, at creation time, so that the body
/// needs no fallback at run time.
async fn resolve_secret_scope(
    context: &StatementContext,
    scope: Option<&str>,
    catalog: &Catalog,
) -> Result<Option<String>> {
    let Some(scope) = scope else { return Ok(None) };
    let is_implicit = CatalogResolver::new(context)
        .list_implicit_scopes(catalog)
        .await?
        .iter()
        .any(|implicit_scope| equals_ignore_case(implicit_scope, scope));
    Ok((!is_implicit).then(|| scope.to_owned()))
}

fn resolve_columns(new: &NewDefinition, schema: &arrow::datatypes::Schema) -> Result<Vec<ResolvedColumn>> {
    let (declared, fields) = (&new.columns, schema.fields());
    if !declared.is_empty() && declared.len() != fields.len() {
        return Err(build_invalid_error(format!(
            "{} columns are declared, but the query returns {}",
            declared.len(),
            fields.len()
        )));
    }
    let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
        let declared = declared.get(index).cloned().unwrap_or_else(|| ColumnDeclaration {
            name: field.name().clone(),
            ..ColumnDeclaration::default()
        });
        ResolvedColumn {
            name: declared.name,
            sql_type: declared
                .sql_type
                .unwrap_or_else(|| format_declared_type(field.data_type(), new.body.dialect)),
            source: field.name().clone(),
            comment: declared.comment,
        }
    };
    let columns = fields.iter().enumerate().map(column).collect_vec();
    match columns.iter().map(|column| &column.name).duplicates().next() {
        Some(name) => {
            Err(build_invalid_error(format!("two columns are named {name}")).with_hint("rename one with AS"))
        }
        None => Ok(columns),
    }
}

/// A temporary view is planned again at each use, like a `WITH` clause.
pub(super) async fn create_temporary_view(
    context: &StatementContext,
    name: &str,
    body: &ParsedQuery,
    mode: IfExists,
) -> Result<()> {
    if !check_temporary_name(context, name, mode)? {
        return Ok(());
    }
    let expansion_stack = [format!("temporary view {name}")];
    let names = resolve_names(
        context,
        &context.caller,
        &body.query,
        ResolutionMode::from_statement(body),
        &expansion_stack,
    )
    .await?;
    let planned = plan_resolved_query(
        context,
        body,
        &names,
        Default::default(),
        &SecurityContext::from_statement(context),
    )?;
    if let Some((placeholder, _)) = planned.query.parameters.first() {
        return Err(build_invalid_error(format!("a view cannot contain the parameter {placeholder}")));
    }
    check_active()?;
    context.session.temporary_relations().insert(name.into(), TemporaryRelation::View(body.clone()));
    Ok(())
}

fn resolve_parameters(new: &NewDefinition) -> Result<Vec<ResolvedParameter>> {
    if let Some(duplicate) =
        new.parameters.iter().duplicates_by(|parameter| parameter.name.to_lowercase()).next()
    {
        return Err(build_invalid_error(format!("two parameters are named {}", duplicate.name)));
    }
    let resolve_parameter = |ColumnDeclaration { name, sql_type, default, comment }| ResolvedParameter {
        name,
        sql_type: sql_type.unwrap_or_default(),
        default,
        comment,
    };
    Ok(new.parameters.iter().cloned().map(resolve_parameter).collect())
}

/// Matches the names in `WITH PARAMETERS` to the parameter columns of `body`. No name declares them all.
fn resolve_parameter_columns(declared_names: &[String], body: &LogicalPlan) -> Result<Vec<String>> {
    let available = list_parameter_columns(body);
    if declared_names.is_empty() {
        return Ok(available);
    }
    let find_column = |name: &String| {
        let column = available.iter().find(|column| equals_ignore_case(column, name)).cloned();
        column.ok_or_else(|| {
            Error::from_unknown_name(ErrorKind::UnknownColumn, "parameter column", name, &available)
        })
    };
    declared_names.iter().map(find_column).collect()
}

fn has_placeholders(body: &ParsedQuery) -> bool {
    let found = visit_expressions(body.query.as_ref(), |expr| match expr {
        Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn build_invalid_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
