//! Provides the dialect with a plan for each table and function reference of one query.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cdfsql_common::equals_ignore_case;
use cdfsql_dialect::{
    Parameter, Parameters, PlanOptions, PlannedQuery, RelationProvider, RelationReference,
    TableFunctionArgument, UnitConverter,
};
use cdfsql_planner::{QueryProperties, add_security_barrier, seal_parameter_columns};
use cdfsql_store::{Definition, Owner};
use datafusion::common::{DataFusionError, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, ScalarUDF};
use itertools::Itertools;
use parking_lot::Mutex;

use super::arguments::{ArgumentBinder, build_misplaced_secret_error, extract_computed_arguments};
use super::functions::find_session_function;
use super::resolve::{
    Candidate, ResolutionMode, ResolvedNames, ResolvedRelation, ResolvedStoredObject, add_definition_context,
    count_expansion, resolve_names, resolve_stored_object,
};
use super::result_columns::project_result_columns;
use super::stack::run_with_stack;
use super::table_functions::ResolvedCalls;
use crate::access::AccessControl;
use crate::catalog::{CatalogObject, CatalogResolver, ObjectSource};
use crate::credentials::{CredentialResolver, find_secret_scope};
use crate::local_files::plan_file_scan;
use crate::project::Project;
use crate::resolved_definition::{Binding, ResolvedDefinition};
use crate::schema_source::SourceTable;
use crate::statement_context::StatementContext;
use crate::syntax::ParsedQuery;
use crate::table_changes;
use crate::{Error, ErrorKind, Position, Result};

pub(crate) struct PlannedStatement {
    pub query: PlannedQuery,
    /// The object that each name in the query's own text resolved to, in binding order.
    pub references: Vec<(Binding, CatalogObject)>,
}

/// The user, credentials and settings that a query body is planned with.
pub(crate) struct SecurityContext<'a> {
    pub credentials: CredentialResolver<'a>,
    pub query_properties: QueryProperties,
    pub flat_types: bool,
    pub max_staleness: Duration,
    /// Overrides the catalog's credentials for CDF tables.
    pub project: Option<Arc<Project>>,
}

impl<'a> SecurityContext<'a> {
    pub fn from_statement(context: &'a StatementContext) -> Self {
        Self {
            credentials: CredentialResolver::new(context),
            query_properties: context.get_query_properties(),
            flat_types: context.settings.flat_types,
            max_staleness: context.settings.max_staleness,
            project: None,
        }
    }

    pub fn from_stored_definition(
        context: &'a StatementContext,
        owner: &'a Owner,
        time_zone: &str,
        scope: Option<&str>,
    ) -> Result<Self> {
        let credentials = CredentialResolver::for_stored_definition(context, owner);
        let connect = |scope| {
            credentials.access.require_scope(scope).and_then(|()| credentials.connect_with_scope(scope))
        };
        Ok(Self {
            credentials,
            query_properties: QueryProperties {
                time_zone: time_zone.to_owned(),
                now_ms: context.now_ms,
                notices: Default::default(),
            },
            flat_types: false,
            max_staleness: context.settings.max_staleness,
            project: scope.map(connect).transpose()?,
        })
    }

    /// Returns the client with which the body reads `project`.
    fn create_client(&self, project: &Project) -> cdfsql_cdf::Client {
        project.client.with_max_staleness(self.max_staleness)
    }
}

struct CatalogRelationProvider<'a> {
    context: &'a StatementContext,
    security_context: &'a SecurityContext<'a>,
    names: &'a ResolvedNames,
    references: Mutex<Vec<(Binding, CatalogObject)>>,
}

/// Plans one of the session's own queries.
pub(crate) async fn plan_query(
    context: &StatementContext,
    body: &ParsedQuery,
    parameters: Parameters,
) -> Result<PlannedStatement> {
    let names =
        resolve_names(context, &context.caller, &body.query, ResolutionMode::from_statement(body), &[])
            .await
            .map_err(|error| if body.is_in_script { error } else { error.with_position(None) })?;
    plan_resolved_query(context, body, &names, parameters, &SecurityContext::from_statement(context))
}

pub(crate) fn plan_resolved_query(
    context: &StatementContext,
    body: &ParsedQuery,
    names: &ResolvedNames,
    parameters: Parameters,
    security_context: &SecurityContext,
) -> Result<PlannedStatement> {
    let options = PlanOptions {
        parameters,
        ..PlanOptions::new(body.dialect, &security_context.query_properties.time_zone)
    };
    let provider = CatalogRelationProvider { context, security_context, names, references: Mutex::default() };
    let query =
        run_with_stack(|| cdfsql_dialect::plan_query(&body.query, &options, &provider)).map_err(|error| {
            let location = cdfsql_dialect::get_error_location(&error).filter(|_| body.is_in_script);
            Error::from(error).with_position(location.and_then(Position::from_location))
        })?;
    Ok(PlannedStatement { query, references: provider.references.into_inner() })
}

impl CatalogRelationProvider<'_> {
    /// `arguments` is `None` for a table.
    fn plan_relation(
        &self,
        name: &[String],
        arguments: Option<Vec<TableFunctionArgument>>,
    ) -> Result<LogicalPlan> {
        let reference = RelationReference { name: name.to_vec(), is_function: arguments.is_some() };
        let build_unknown_table_error =
            || Error::new(ErrorKind::UnknownTable, format!("{} does not exist", name.join(".")));
        let plan = match self.names.relations.get(&reference).ok_or_else(build_unknown_table_error)? {
            ResolvedRelation::Plan(plan) => plan.clone(),
            ResolvedRelation::LocalFiles => plan_file_scan(self.context, arguments.unwrap_or_default())?,
            ResolvedRelation::TemporaryView(body, names) => return self.inline_temporary_view(body, names),
            ResolvedRelation::Calls(calls) => self.plan_builtin_call(calls, arguments.unwrap_or_default())?,
            ResolvedRelation::Objects(candidates) if candidates.is_empty() => {
                return Err(build_unknown_table_error());
            }
            ResolvedRelation::Objects(candidates) => {
                let scope = find_secret_scope(arguments.iter().flatten().map(|argument| &argument.value));
                let is_table_changes = table_changes::get_changed_table_name(&reference).is_some();
                let candidate = self.select_candidate(candidates, reference, scope)?;
                let time_zone = &self.security_context.query_properties.time_zone;
                let (plan, columns) = match (&candidate.object.origin, &candidate.stored) {
                    _ if is_table_changes => {
                        (self.plan_table_changes(&candidate.object, arguments)?, Vec::new())
                    }
                    (ObjectSource::Cdf(source), _) => {
                        let columns = match arguments {
                            Some(_) => source.table.list_function_columns(time_zone),
                            None => source.table.list_columns(time_zone),
                        };
                        (self.plan_remote_table(candidate, source, arguments)?, columns)
                    }
                    (_, Some(stored)) => (
                        self.inline_definition(stored, arguments.unwrap_or_default())?,
                        stored.resolved.get_column_infos(time_zone),
                    ),
                    (_, None) => return Err(build_unknown_table_error()),
                };
                self.context.relation_columns.insert(&plan, columns);
                plan
            }
        };
        Ok(if self.security_context.flat_types { cdfsql_dialect::flatten_types(plan)? } else { plan })
    }

    fn select_candidate<'c>(
        &self,
        candidates: &'c [Candidate],
        reference: RelationReference,
        scope: Option<String>,
    ) -> Result<&'c Candidate> {
        let matches_scope = |candidate: &&Candidate| match (&candidate.scope, &scope) {
            (Some(candidate_scope), Some(requested_scope)) => {
                equals_ignore_case(candidate_scope, requested_scope)
            }
            (candidate_scope, requested_scope) => {
                candidate_scope == requested_scope && self.security_context.credentials.is_stored
            }
        };
        let mut preferred = candidates.iter().filter(matches_scope).collect_vec();
        if preferred.is_empty() {
            preferred = candidates.iter().collect();
        }
        let object = CatalogResolver::new(self.context).choose_candidate(
            preferred.iter().map(|candidate| &candidate.object).collect(),
            &reference.name,
        )?;
        self.security_context.credentials.access.require_privilege(object.privilege, &object.securable)?;
        let binding = Binding {
            written: reference.name,
            is_function: reference.is_function,
            scope,
            catalog: object.namespace.catalog.id.clone(),
            schema: object.namespace.id.name.clone(),
            name: object.name.clone(),
        };
        self.references.lock().push((binding, object.clone()));
        let chosen = preferred.into_iter().find(|candidate| std::ptr::eq(&candidate.object, object));
        chosen.ok_or_else(|| Error::from_internal_cause("a chosen table is not among the candidates"))
    }

    /// Plans the body separately, in its own dialect and time zone and with its owner's privileges.
    fn inline_definition(
        &self,
        stored: &ResolvedStoredObject,
        arguments: Vec<TableFunctionArgument>,
    ) -> Result<LogicalPlan> {
        let ResolvedStoredObject { definition, resolved, body, names } = stored;
        let expansion = count_expansion(self.context)?;
        let securable = definition.to_securable();
        let access = AccessControl::new(self.context);
        let can_see_body = access.is_owner(&securable);
        let mut values = self.to_argument_binder().bind_arguments(&definition.name, resolved, arguments)?;
        let computed = if can_see_body { None } else { extract_computed_arguments(&mut values, expansion)? };
        let parameters = resolved.bind_parameters(&definition.name, values.into_iter().map(Parameter::Bound));
        let plan = || {
            let scope = resolved.secret_scope.as_deref();
            let mut security_context = SecurityContext::from_stored_definition(
                self.context,
                &definition.owner,
                &resolved.time_zone,
                scope,
            )?;
            security_context.max_staleness =
                resolved.max_staleness.unwrap_or(self.security_context.max_staleness);
            // A notice can quote values of the body, so those of a masked body go to a sink that nobody reads.
            if can_see_body {
                security_context.query_properties.notices =
                    self.security_context.query_properties.notices.clone();
            }
            let planned = plan_resolved_query(self.context, body, names, parameters, &security_context)?;
            project_result_columns(planned.query, resolved, &self.security_context.query_properties.time_zone)
        };
        self.context.guard.has_masked_body.fetch_or(!can_see_body, Ordering::Relaxed);
        let plan = plan().map_err(|error| match error.kind() {
            // The message would reveal column names of the underlying tables.
            ErrorKind::UnknownColumn | ErrorKind::AmbiguousName if !can_see_body => {
                Error::new(error.kind(), "a table that it reads has changed")
                    .with_hint("its owner must create it again")
            }
            _ => error,
        });
        let plan = plan.map_err(|error| add_definition_context(self.context, &securable, error))?;
        // This depends on whose query names the object, not on the caller, so that a view over
        // another view returns the same rows to everyone.
        let plan = match self.security_context.credentials.access.is_owner(&securable) {
            true => plan,
            false => seal_parameter_columns(plan, &resolved.parameter_columns)?,
        };
        let plan = if can_see_body {
            plan
        } else {
            add_security_barrier(plan, access.get_qualified_name(&securable).join("."))
        };
        let Some(computed) = computed else { return Ok(plan) };
        let columns = plan.schema().columns().into_iter().map(Expr::Column).collect();
        let joined = LogicalPlanBuilder::from(computed).cross_join(plan)?.build()?;
        Ok(LogicalPlan::Projection(Projection::try_new(columns, joined.into())?))
    }

    fn inline_temporary_view(&self, body: &ParsedQuery, names: &ResolvedNames) -> Result<LogicalPlan> {
        count_expansion(self.context)?;
        let query =
            plan_resolved_query(self.context, body, names, Parameters::default(), self.security_context)?
                .query;
        let columns = query.plan.schema().columns().into_iter().zip(&query.column_names);
        let columns = columns.map(|(column, name)| Expr::Column(column).alias(name)).collect();
        Ok(LogicalPlan::Projection(Projection::try_new(columns, query.plan.into())?))
    }

    fn to_argument_binder(&self) -> ArgumentBinder<'_> {
        ArgumentBinder { provider: self, query_properties: &self.security_context.query_properties }
    }

    fn plan_builtin_call(
        &self,
        calls: &ResolvedCalls,
        mut arguments: Vec<TableFunctionArgument>,
    ) -> Result<LogicalPlan> {
        let call = calls.find_call(&mut arguments)?;
        let (object, SecurityContext { credentials, query_properties, project, .. }) =
            (&call.object, self.security_context);
        credentials.access.require_privilege(object.privilege, &object.securable)?;
        if arguments.iter().any(|argument| cdfsql_dialect::as_secret(&argument.value).is_some()) {
            return Err(build_misplaced_secret_error(&call.binding.written[0]));
        }
        self.references.lock().push((call.binding.clone(), object.clone()));
        let client = self
            .security_context
            .create_client(project.as_ref().unwrap_or(&object.namespace.catalog.project));
        calls.plan_call(call, arguments, client, query_properties)
    }

    fn plan_table_changes(
        &self,
        object: &CatalogObject,
        arguments: Option<Vec<TableFunctionArgument>>,
    ) -> Result<LogicalPlan> {
        let (ObjectSource::Cdf(source), Some([since])) = (&object.origin, arguments.as_deref()) else {
            return Err(table_changes::build_usage_error());
        };
        if since.name.as_ref().is_some_and(|name| !equals_ignore_case(name, "since")) {
            return Err(table_changes::build_usage_error());
        }
        let project = self.security_context.project.as_ref().unwrap_or(&object.namespace.catalog.project);
        let [catalog, schema, name] = object.get_qualified_name();
        let (name, query_properties) =
            (TableReference::full(catalog, schema, name), &self.security_context.query_properties);
        source
            .table
            .build_changes_scan(
                name,
                &since.value,
                self.security_context.create_client(project),
                query_properties,
            )
            .map_err(to_argument_error)
    }

    fn plan_remote_table(
        &self,
        candidate: &Candidate,
        SourceTable { table, .. }: &SourceTable,
        arguments: Option<Vec<TableFunctionArgument>>,
    ) -> Result<LogicalPlan> {
        let (object, query_properties) = (&candidate.object, &self.security_context.query_properties);
        let catalog = &object.namespace.catalog;
        let default_project = self.security_context.project.as_ref().unwrap_or(&catalog.project);
        let Some(arguments) = arguments else {
            let [catalog, schema, name] = object.get_qualified_name();
            return Ok(table.build_scan(
                TableReference::full(catalog, schema, name),
                self.security_context.create_client(default_project),
                query_properties,
            )?);
        };
        let arguments = arguments.into_iter().map(|argument| (argument.name, argument.value)).collect_vec();
        let secret_count =
            arguments.iter().filter(|(_, value)| cdfsql_dialect::as_secret(value).is_some()).count();
        let call = table.bind_arguments(&object.name, arguments).map_err(to_argument_error)?;
        if secret_count
            > call.connection().iter().filter(|(_, value)| cdfsql_dialect::as_secret(value).is_some()).count()
        {
            return Err(build_misplaced_secret_error(&object.name));
        }
        let project = self.security_context.credentials.connect_with_arguments(
            &catalog.project,
            &candidate.implicit_scopes,
            call.connection(),
        );
        let project = project.map_err(|error| error.with_context(&object.name))?;
        call.build_plan(
            self.security_context.create_client(project.as_ref().unwrap_or(default_project)),
            query_properties,
        )
        .map_err(to_argument_error)
    }
}

fn to_argument_error(error: DataFusionError) -> Error {
    match Error::from(error) {
        error if error.kind() == ErrorKind::Invalid => error.with_kind(ErrorKind::InvalidArgument),
        error => error,
    }
}

impl RelationProvider for CatalogRelationProvider<'_> {
    fn plan_table(&self, name: &[String]) -> Result<LogicalPlan, DataFusionError> {
        Ok(self.plan_relation(name, None)?)
    }

    fn plan_table_function(
        &self,
        name: &[String],
        arguments: Vec<TableFunctionArgument>,
    ) -> Result<LogicalPlan, DataFusionError> {
        Ok(self.plan_relation(name, Some(arguments))?)
    }

    fn get_scalar_function(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
        self.names.functions.get(&name).cloned().or_else(|| find_session_function(self.context, &name))
    }

    fn mark_cte(&self, body: LogicalPlan) -> Result<LogicalPlan, DataFusionError> {
        cdfsql_planner::mark_cte(body)
    }

    fn find_series_columns(&self, filter: &LogicalPlan, time: &Expr) -> Option<Vec<Expr>> {
        cdfsql_connectors::find_series_columns(filter, time)
    }

    fn may_hide_columns(&self, column_name: &str) -> bool {
        column_name == cdfsql_connectors::RESCUED_DATA_COLUMN
            && !self.context.settings.infers_from_all_raw_rows
            && self.context.guard.raw_usage.used_sample.load(Ordering::Relaxed)
    }

    fn get_instance_space(&self) -> Result<String, DataFusionError> {
        // A caller's setting must not change what a stored definition returns.
        let hint = match (&self.context.settings.instance_space, self.security_context.credentials.is_stored)
        {
            (Some(space), false) => return Ok(space.clone()),
            (None, false) => "pass the space as the first argument, or SET instance_space = 'space'",
            (_, true) => "in a stored view or function, pass the space as the first argument",
        };
        Err(Error::new(ErrorKind::Invalid, "a node_reference or type_reference has no space")
            .with_hint(hint)
            .into())
    }

    fn get_unit_converter(&self) -> Option<Arc<dyn UnitConverter>> {
        self.names.units.clone()
    }

    fn get_column_hint(&self, name: &str) -> Option<String> {
        self.references.lock().iter().find_map(|(_, object)| match &object.origin {
            ObjectSource::Cdf(source) => source.table.get_column_hint(name),
            ObjectSource::Stored(_) => None,
        })
    }
}

/// Returns the names of the columns that the body of `definition` has with the current data models.
pub(crate) async fn list_body_columns(
    context: &StatementContext,
    definition: &Arc<Definition>,
) -> Result<Vec<String>> {
    let ResolvedStoredObject { resolved, body, names, .. } =
        resolve_stored_object(context, definition, &[]).await?;
    let security_context = SecurityContext::from_stored_definition(
        context,
        &definition.owner,
        &resolved.time_zone,
        resolved.secret_scope.as_deref(),
    )?;
    let parameters = resolved.get_unbound_parameters(&definition.name)?;
    Ok(plan_resolved_query(context, &body, &names, parameters, &security_context)?.query.column_names)
}

/// Fails if a parameter's default is not a constant of its type.
pub(crate) fn check_defaults(
    context: &StatementContext,
    resolved: &ResolvedDefinition,
    names: &ResolvedNames,
    security_context: &SecurityContext,
) -> Result<()> {
    let provider = CatalogRelationProvider { context, security_context, names, references: Mutex::default() };
    resolved.parameters.iter().try_for_each(|parameter| {
        provider.to_argument_binder().plan_default_value(parameter, resolved).map(drop)
    })
}
