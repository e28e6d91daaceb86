//! Resolves every name in a query, and in the stored bodies that it references, before planning starts.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::{RelationReference, UnitConverter};
use cdfsql_store::{Definition, DefinitionKind, Owner, Securable};
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use datafusion::sql::sqlparser::ast::Query;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::functions::{collect_function_names, resolve_extension_functions, resolve_units};
use super::stack::run_with_stack;
use super::table_functions::{ResolvedCalls, TableFunction};
use crate::access::AccessControl;
use crate::catalog::{CatalogObject, CatalogResolver, ObjectSource, load_catalog_metadata};
use crate::local_files::check_file_access;
use crate::names::INFORMATION_SCHEMA;
use crate::resolved_definition::{Binding, ResolvedDefinition};
use crate::session_data::TemporaryRelation;
use crate::statement_context::StatementContext;
use crate::statement_guard::check_active;
use crate::syntax::{ParsedQuery, is_file_reference};
use crate::table_changes::get_changed_table_name;
use crate::{Error, ErrorKind, Position, Result, information_schema};

const MAX_NESTING_DEPTH: usize = 32;
/// Bounds exponential growth: views that each reference the next one twice double at every level.
const MAX_EXPANSION_COUNT: usize = 2000;

/// How a query's names are resolved.
#[derive(Clone, Copy)]
pub(crate) enum ResolutionMode<'a> {
    /// A time series function call needs the data models only if the statement `has_secrets`.
    Statement {
        has_secrets: bool,
    },
    /// As `Statement`, but session-local names are errors.
    Creation,
    Bound(&'a [Binding]),
}

impl ResolutionMode<'_> {
    pub fn from_statement(body: &ParsedQuery) -> Self {
        Self::Statement { has_secrets: collect_function_names(&body.query).contains("secret") }
    }
}

pub(crate) struct ResolvedNames {
    pub(super) relations: HashMap<RelationReference, ResolvedRelation>,
    pub(super) functions: HashMap<String, Arc<ScalarUDF>>,
    pub(super) units: Option<Arc<dyn UnitConverter>>,
}

pub(super) enum ResolvedRelation {
    /// A local table, or a system table.
    Plan(LogicalPlan),
    TemporaryView(ParsedQuery, ResolvedNames),
    Objects(Vec<Candidate>),
    /// `read_files`, in a session that may call it.
    LocalFiles,
    Calls(ResolvedCalls),
}

pub(super) struct Candidate {
    pub object: CatalogObject,
    /// A call that references this secret scope prefers this candidate.
    pub scope: Option<String>,
    /// The scope names that resolve to the catalog's credentials.
    pub implicit_scopes: Vec<String>,
    pub stored: Option<ResolvedStoredObject>,
}

/// A stored view or function, ready to be inlined.
pub(super) struct ResolvedStoredObject {
    pub definition: Arc<Definition>,
    pub resolved: ResolvedDefinition,
    pub body: ParsedQuery,
    pub names: ResolvedNames,
}

/// `expansion_stack` names the views and functions that are being expanded around `query`.
pub(crate) fn resolve_names<'a>(
    context: &'a StatementContext,
    effective_user: &'a Owner,
    query: &'a Query,
    mode: ResolutionMode<'a>,
    expansion_stack: &'a [String],
) -> BoxFuture<'a, Result<ResolvedNames>> {
    let future = async move {
        let references = cdfsql_dialect::collect_references(query);
        let relations = join_all(references.iter().map(|reference| {
            resolve_reference(context, effective_user, query, reference, mode, expansion_stack)
        }));
        let relations = relations.await.into_iter().zip(&references).map(|(relation, reference)| {
            relation.map_err(|error| {
                let location = cdfsql_dialect::find_reference_location(query, reference);
                error.with_position(location.and_then(Position::from_location))
            })
        });
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let functions = match mode {
            ResolutionMode::Statement { .. } => resolve_extension_functions(context, query).await?,
            _ => HashMap::new(),
        };
        let units = resolve_units(context, query).await?;
        Ok(ResolvedNames { relations: references.into_iter().zip(relations).collect(), functions, units })
    };
    // Each level of nested views adds to the stack that polls it.
    let mut future = Box::pin(future);
    std::future::poll_fn(move |task| run_with_stack(|| future.as_mut().poll(task))).boxed()
}

async fn resolve_reference(
    context: &StatementContext,
    effective_user: &Owner,
    query: &Query,
    reference: &RelationReference,
    mode: ResolutionMode<'_>,
    expansion_stack: &[String],
) -> Result<ResolvedRelation> {
    if let Some(function) = TableFunction::from_reference(reference)
        && !is_stored_function(context, effective_user, reference, mode).await
    {
        let bindings = if let ResolutionMode::Bound(bindings) = mode { Some(bindings) } else { None };
        return function
            .resolve_calls(context, effective_user, query, bindings)
            .await
            .map(ResolvedRelation::Calls);
    }
    let (kind, name) = match get_changed_table_name(reference) {
        Some(name) => (DefinitionKind::View, name),
        None if reference.is_function => (DefinitionKind::Function, &reference.name[..]),
        None => (DefinitionKind::View, &reference.name[..]),
    };
    let mut candidates = Vec::new();
    if let ResolutionMode::Bound(bindings) = mode {
        for binding in bindings.iter().filter(|binding| binding.matches_reference(reference)) {
            let object = resolve_binding(context, effective_user, kind, binding).await?;
            candidates
                .push(resolve_candidate(context, object, binding.scope.clone(), expansion_stack).await?);
        }
        return Ok(ResolvedRelation::Objects(candidates));
    }
    if let Some(target) = resolve_session_relation(context, reference, mode, expansion_stack).await? {
        return Ok(target);
    }
    let resolver = CatalogResolver::for_user(context, effective_user);
    let needs_implicit_scopes =
        reference.is_function && matches!(mode, ResolutionMode::Statement { has_secrets: true });
    for object in resolver.find_candidates(kind, name).await? {
        let scope = object.namespace.as_model().map(|model| model.default_scope.clone());
        let mut candidate = resolve_candidate(context, object, scope, expansion_stack).await?;
        if needs_implicit_scopes {
            candidate.implicit_scopes =
                resolver.list_implicit_scopes(&candidate.object.namespace.catalog).await?;
        }
        candidates.push(candidate);
    }
    Ok(ResolvedRelation::Objects(candidates))
}

/// Returns whether the unqualified `reference` names a stored function, which shadows a built-in one.
async fn is_stored_function(
    context: &StatementContext,
    effective_user: &Owner,
    reference: &RelationReference,
    mode: ResolutionMode<'_>,
) -> bool {
    if let ResolutionMode::Bound(bindings) = mode {
        return bindings.iter().any(|binding| binding.matches_reference(reference));
    }
    let resolver = CatalogResolver::for_user(context, effective_user);
    let has_name = |definition: &Definition| equals_ignore_case(&definition.name, &reference.name[0]);
    let may_exist = context.snapshot.iter_definitions().any(has_name);
    may_exist && resolver.find_candidates(DefinitionKind::Function, &reference.name).await.is_ok()
}

async fn resolve_binding(
    context: &StatementContext,
    effective_user: &Owner,
    kind: DefinitionKind,
    binding: &Binding,
) -> Result<CatalogObject> {
    let path = [
        AccessControl::new(context).get_catalog_name(&binding.catalog),
        binding.schema.clone(),
        binding.name.clone(),
    ];
    // A suggestion would reveal to the caller what the owner may use.
    let object = CatalogResolver::for_user(context, effective_user)
        .resolve_object(kind, &path)
        .await
        .map_err(|error| match error.may_be_stale() {
            true => error.with_hint("its owner must create it again"),
            false => error,
        })?;
    if object.namespace.catalog.id != binding.catalog {
        let message = format!("catalog {} is no longer the CDF project that this was created on", path[0]);
        return Err(Error::new(ErrorKind::UnknownCatalog, message));
    }
    Ok(object)
}

async fn resolve_candidate(
    context: &StatementContext,
    object: CatalogObject,
    scope: Option<String>,
    expansion_stack: &[String],
) -> Result<Candidate> {
    let stored = match &object.origin {
        ObjectSource::Cdf(_) => None,
        ObjectSource::Stored(definition) => {
            Some(resolve_stored_object(context, definition, expansion_stack).await?)
        }
    };
    Ok(Candidate { object, scope, implicit_scopes: Vec::new(), stored })
}

pub(super) async fn resolve_stored_object(
    context: &StatementContext,
    definition: &Arc<Definition>,
    expansion_stack: &[String],
) -> Result<ResolvedStoredObject> {
    let securable = definition.to_securable();
    let expansion_stack =
        push_expansion(context, expansion_stack, AccessControl::new(context).format_securable(&securable))?;
    let resolved = ResolvedDefinition::from_definition(definition)?;
    let body = ParsedQuery::parse(&definition.sql, resolved.dialect)?;
    let names = resolve_names(
        context,
        &definition.owner,
        &body.query,
        ResolutionMode::Bound(&resolved.names),
        &expansion_stack,
    )
    .await;
    let names = names.map_err(|error| add_definition_context(context, &securable, error))?;
    Ok(ResolvedStoredObject { definition: definition.clone(), resolved, body, names })
}

pub(super) fn add_definition_context(
    context: &StatementContext,
    securable: &Securable,
    error: Error,
) -> Error {
    match error.kind() {
        ErrorKind::TooLarge => error,
        _ => error
            .with_context(format!("{} cannot run", AccessControl::new(context).format_securable(securable))),
    }
}

fn push_expansion(
    context: &StatementContext,
    expansion_stack: &[String],
    label: String,
) -> Result<Vec<String>> {
    if expansion_stack.iter().any(|outer| equals_ignore_case(outer, &label)) {
        let message = format!("a cycle: {} uses {label}", expansion_stack.join(" uses "));
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    if expansion_stack.len() >= MAX_NESTING_DEPTH {
        let message = format!("views and functions are nested more than {MAX_NESTING_DEPTH} deep");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    count_expansion(context)?;
    Ok(expansion_stack.iter().cloned().chain([label]).collect())
}

/// Returns a number that is unique to this expansion within the statement.
pub(super) fn count_expansion(context: &StatementContext) -> Result<usize> {
    check_active()?;
    let number = context.expansion_count.fetch_add(1, Ordering::Relaxed);
    if number >= MAX_EXPANSION_COUNT {
        return Err(Error::new(ErrorKind::TooLarge, "the statement expands to too many views and functions"));
    }
    Ok(number)
}

async fn resolve_session_relation(
    context: &StatementContext,
    reference: &RelationReference,
    mode: ResolutionMode<'_>,
    expansion_stack: &[String],
) -> Result<Option<ResolvedRelation>> {
    if is_file_reference(reference) {
        if matches!(mode, ResolutionMode::Creation) {
            return Err(Error::new(ErrorKind::Invalid, "a stored view or function cannot read local files")
                .with_hint("a temporary view can"));
        }
        return check_file_access(context).map(|()| Some(ResolvedRelation::LocalFiles));
    }
    let name = &reference.name;
    let local = match &name[..] {
        [name] if !reference.is_function => {
            context.session.temporary_relations().get(&name.as_str().into()).cloned()
        }
        _ => None,
    };
    let is_information_schema =
        matches!(&name[..], [.., schema, _] if equals_ignore_case(schema, INFORMATION_SCHEMA));
    if matches!(mode, ResolutionMode::Creation) {
        if local.is_none() && !is_information_schema {
            return Ok(None);
        }
        let message =
            format!("a stored view or function cannot use {}, which differs by session", name.join("."));
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    if let Some(plan) = context.extensions.resolve_table(name).await? {
        return Ok(Some(ResolvedRelation::Plan(plan)));
    }
    let table = match (local, &name[..]) {
        (Some(TemporaryRelation::Table(table)), _) => table,
        (Some(TemporaryRelation::Result(table)), _) => {
            table.notices.iter().for_each(|notice| context.notices.push(notice.clone()));
            table.rows.clone()
        }
        (Some(TemporaryRelation::View(body)), _) => {
            let expansion_stack =
                push_expansion(context, expansion_stack, format!("temporary view {}", name.join(".")))?;
            let names = resolve_names(
                context,
                &context.caller,
                &body.query,
                ResolutionMode::from_statement(&body),
                &expansion_stack,
            )
            .await?;
            return Ok(Some(ResolvedRelation::TemporaryView(body, names)));
        }
        (None, [catalog @ .., _, table]) if is_information_schema && catalog.len() < 2 => {
            let metadata =
                load_catalog_metadata(context, catalog.first().unwrap_or(&context.settings.catalog)).await?;
            let rows = information_schema::build_table(&metadata, table)?;
            Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)
        }
        _ => return Ok(None),
    };
    let name = TableReference::bare(name.last().map_or("", String::as_str));
    Ok(Some(ResolvedRelation::Plan(
        LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.build()?,
    )))
}
