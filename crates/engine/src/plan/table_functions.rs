//! The built-in table functions whose leading string literals name a table: Transformations' and `search`.
//!
//! Tables are resolved before any argument is evaluated, so the literals are read from the syntax tree.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use cdfsql_cdf::{
    ClassicId, Client, ConnectionKind, DataModelId, InstanceId, InstanceKind, InstanceSource, RawTableId,
    ViewId,
};
use cdfsql_common::equals_ignore_case;
use cdfsql_connectors::{ClassicTable, Table};
use cdfsql_dialect::{RelationReference, TableFunctionArgument};
use cdfsql_planner::expressions::{as_literal, as_string, get_list_items};
use cdfsql_planner::{QueryProperties, evaluate_constant};
use cdfsql_store::{DefinitionKind, Owner};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, TableFactor, Visit, Visitor,
};
use futures::future::try_join_all;
use itertools::Itertools;

use crate::access::AccessControl;
use crate::catalog::{CatalogObject, CatalogResolver, ObjectSource};
use crate::names::SERIES_SCHEMA;
use crate::resolved_definition::Binding;
use crate::statement_context::StatementContext;
use crate::table_changes::parse_table_path;
use crate::{Error, ErrorKind, Result};

/// CDF's limit on `assetSubtreeIds`.
const MAX_SUBTREE_ROOTS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TableFunction {
    Raw,
    Nodes,
    Edges,
    DataModels,
    AssetSubtree,
    Search,
}

/// Each function with its name and its usage.
const FUNCTIONS: [(TableFunction, &str, &str); 6] = [
    (TableFunction::Raw, "cdf_raw", "cdf_raw('database', 'table')"),
    (TableFunction::Nodes, "cdf_nodes", "cdf_nodes('space', 'View', 'version') or cdf_nodes()"),
    (TableFunction::Edges, "cdf_edges", "cdf_edges('space', 'View', 'version') or cdf_edges()"),
    (
        TableFunction::DataModels,
        "cdf_data_models",
        "cdf_data_models('space', 'Model', 'version', 'View' [, 'property'])",
    ),
    (
        TableFunction::AssetSubtree,
        "cdf_assetSubtree",
        "cdf_assetSubtree(id, external id, or an array of either)",
    ),
    (TableFunction::Search, "search", "search('View', words [, limit] [, properties] [, operator])"),
];

/// The calls of one function in a query, by the literals that name their table.
pub(super) struct ResolvedCalls {
    function: TableFunction,
    calls: HashMap<Vec<String>, ResolvedCall>,
}

pub(super) struct ResolvedCall {
    pub object: CatalogObject,
    /// What a stored definition records, so that it reads the same catalog for every caller.
    pub binding: Binding,
    /// The type of the edges, if the call names a connection.
    edge_type: Option<InstanceId>,
}

impl TableFunction {
    pub fn from_reference(reference: &RelationReference) -> Option<Self> {
        let [name] = &reference.name[..] else { return None };
        let entry = FUNCTIONS
            .iter()
            .find(|(_, candidate, _)| reference.is_function && equals_ignore_case(candidate, name));
        entry.map(|(function, ..)| *function)
    }

    fn get_name_and_usage(self) -> (&'static str, &'static str) {
        let entry = FUNCTIONS.iter().find(|(function, ..)| *function == self);
        entry.map_or(("", ""), |(_, name, usage)| (*name, *usage))
    }

    /// Returns how many of a call's `argument_count` arguments name its table.
    fn count_name_arguments(self, argument_count: usize) -> usize {
        match self {
            Self::AssetSubtree => 0,
            Self::Search => argument_count.min(1),
            _ => argument_count,
        }
    }

    fn build_usage_error(self) -> Error {
        let (name, usage) = self.get_name_and_usage();
        Error::new(ErrorKind::InvalidArgument, format!("{name} has the wrong arguments: expected {usage}"))
            .with_hint("the names must be string literals")
    }

    /// Resolves each call of this function in `query`. `bindings` are those of a stored definition.
    pub async fn resolve_calls(
        self,
        context: &StatementContext,
        effective_user: &Owner,
        query: &Query,
        bindings: Option<&[Binding]>,
    ) -> Result<ResolvedCalls> {
        let mut collector = CallCollector { function: self, calls: Vec::new() };
        let ControlFlow::Continue(()) = query.visit(&mut collector);
        let calls: Option<Vec<Vec<String>>> = collector.calls.into_iter().unique().collect();
        let calls = calls.ok_or_else(|| self.build_usage_error())?;
        let pending = calls
            .iter()
            .map(|names| self.resolve_call(context, effective_user, names, bindings))
            .collect_vec();
        let resolved = try_join_all(pending).await?;
        Ok(ResolvedCalls { function: self, calls: calls.into_iter().zip(resolved).collect() })
    }

    async fn resolve_call(
        self,
        context: &StatementContext,
        effective_user: &Owner,
        names: &[String],
        bindings: Option<&[Binding]>,
    ) -> Result<ResolvedCall> {
        // The parentheses keep it from matching a name in the query.
        let written = [&[format!("{}()", self.get_name_and_usage().0)], names].concat();
        let stored = bindings.into_iter().flatten().find(|binding| binding.written == written);
        let resolver = CatalogResolver::for_user(context, effective_user);
        let catalog_name = match stored {
            Some(binding) => AccessControl::new(context).get_catalog_name(&binding.catalog),
            None => context.settings.catalog.clone(),
        };
        let resolve_catalog = || resolver.resolve_usable_catalog(Some(&catalog_name));
        let edges_path = [catalog_name.clone(), SERIES_SCHEMA.to_owned(), "edges".to_owned()];
        let mut edge_type = None;
        let object = match (self, names) {
            (Self::Raw, [database, table]) => {
                let id = RawTableId { database: database.clone(), table: table.clone() };
                resolver.resolve_raw_documents(&resolve_catalog()?, id).await?
            }
            (Self::Nodes, []) => {
                let source = InstanceSource { view: None, kind: InstanceKind::Node };
                resolver.resolve_ungrantable_instances(&resolve_catalog()?, source).await?
            }
            (Self::Edges, []) => resolver.resolve_object(DefinitionKind::View, &edges_path).await?,
            (Self::Nodes | Self::Edges, [space, view, version]) => {
                let kind = if self == Self::Nodes { InstanceKind::Node } else { InstanceKind::Edge };
                resolver
                    .resolve_view_by_id(&resolve_catalog()?, &ViewId::new(space, view, version), kind)
                    .await?
            }
            (Self::DataModels, [space, model, version, view, property @ ..]) if property.len() <= 1 => {
                let model = DataModelId {
                    space: space.clone(),
                    external_id: model.clone(),
                    version: version.clone(),
                };
                let object = resolver.resolve_model_view(&resolve_catalog()?, &model, view).await?;
                match property.first() {
                    None => object,
                    Some(property) => {
                        edge_type = Some(find_edge_type(&object, property)?);
                        resolver.resolve_object(DefinitionKind::View, &edges_path).await?
                    }
                }
            }
            (Self::AssetSubtree, []) => {
                let path = [catalog_name.clone(), "_cdf".to_owned(), "assets".to_owned()];
                resolver.resolve_object(DefinitionKind::View, &path).await?
            }
            (Self::Search, [view]) => {
                let path = match stored {
                    Some(binding) => vec![catalog_name.clone(), binding.schema.clone(), binding.name.clone()],
                    None => parse_table_path(view).ok_or_else(|| self.build_usage_error())?,
                };
                resolver.resolve_object(DefinitionKind::View, &path).await?
            }
            _ => return Err(self.build_usage_error()),
        };
        let catalog = object.namespace.catalog.id.clone();
        if stored.is_some_and(|binding| binding.catalog != catalog) {
            let message =
                format!("catalog {catalog_name} is no longer the CDF project that this was created on");
            return Err(Error::new(ErrorKind::UnknownCatalog, message));
        }
        let (schema, name) = (object.namespace.id.name.clone(), object.name.clone());
        let binding = Binding { written, is_function: true, scope: None, catalog, schema, name };
        Ok(ResolvedCall { object, binding, edge_type })
    }
}

impl ResolvedCalls {
    /// Returns the call that has `arguments`, and removes from them those that name its table.
    pub fn find_call(&self, arguments: &mut Vec<TableFunctionArgument>) -> Result<&ResolvedCall> {
        let name_arguments = arguments.drain(..self.function.count_name_arguments(arguments.len()));
        let names: Option<Vec<String>> = name_arguments
            .map(|argument| Some(as_string(as_literal(&argument.value)?)?.to_owned()))
            .collect();
        names.and_then(|names| self.calls.get(&names)).ok_or_else(|| self.function.build_usage_error())
    }

    /// Plans `call` with its remaining `arguments`, as a read through `client`.
    pub fn plan_call(
        &self,
        call: &ResolvedCall,
        arguments: Vec<TableFunctionArgument>,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let [catalog, schema, table] = call.object.get_qualified_name();
        let name = TableReference::full(catalog, schema, table);
        Ok(match (self.function, &call.object.origin, call.object.as_instance_source()) {
            (TableFunction::Raw, ObjectSource::Cdf(source), _) => {
                source.table.build_scan(name, client, query_properties)?
            }
            (TableFunction::AssetSubtree, ..) => {
                let roots = evaluate_subtree_roots(&arguments, query_properties)?;
                ClassicTable::for_asset_subtree(roots).build_scan(name, client, query_properties)?
            }
            (TableFunction::Search, _, Some(source)) if source.view.is_some() => {
                let arguments =
                    arguments.into_iter().map(|argument| (argument.name, argument.value)).collect();
                cdfsql_connectors::plan_search(source, arguments, name, client, query_properties)?
            }
            (function, _, Some(source)) if function != TableFunction::Search => {
                let edge_type = call.edge_type.as_ref();
                cdfsql_connectors::plan_transformation_scan(
                    source,
                    edge_type,
                    name,
                    client,
                    query_properties,
                )?
            }
            (function, ..) => {
                let message =
                    format!("{}: {table} is not a view of a data model", function.get_name_and_usage().0);
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        })
    }
}

fn evaluate_subtree_roots(
    arguments: &[TableFunctionArgument],
    query_properties: &QueryProperties,
) -> Result<Vec<ClassicId>> {
    let build_error = || {
        let error = TableFunction::AssetSubtree.build_usage_error();
        error.with_hint(format!("the argument must be a constant with at most {MAX_SUBTREE_ROOTS} ids"))
    };
    let [argument] = arguments else { return Err(build_error()) };
    let value = evaluate_constant(&argument.value, query_properties)?.ok_or_else(build_error)?;
    let values = get_list_items(&value).unwrap_or_else(|| vec![value]);
    let to_id = |value: &ScalarValue| match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(Some(id))) if value.data_type().is_integer() => Some(ClassicId::Internal(id)),
        _ => Some(ClassicId::External(as_string(value)?.to_owned())),
    };
    let roots: Option<Vec<_>> = values.iter().filter(|value| !value.is_null()).map(to_id).collect();
    roots.filter(|roots| roots.len() <= MAX_SUBTREE_ROOTS).ok_or_else(build_error)
}

fn find_edge_type(object: &CatalogObject, property: &str) -> Result<InstanceId> {
    let connections = object
        .as_instance_source()
        .into_iter()
        .flat_map(|source| &source.view)
        .flat_map(|view| &view.connections);
    let edge_types: HashMap<&str, &InstanceId> = connections
        .filter_map(|connection| match &connection.kind {
            ConnectionKind::Edge { edge_type, .. } => Some((connection.name.as_str(), edge_type)),
            ConnectionKind::ReverseRelation { .. } => None,
        })
        .collect();
    edge_types.get(property).copied().cloned().ok_or_else(|| {
        let kind_name = format!("in {}, the edge connection", object.name);
        Error::from_unknown_name(ErrorKind::InvalidArgument, &kind_name, property, edge_types.keys().sorted())
    })
}

struct CallCollector {
    function: TableFunction,
    /// The literals that name the table of each call. `None` if one of them is not a string literal.
    calls: Vec<Option<Vec<String>>>,
}

impl Visitor for CallCollector {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        let (name, arguments) = match factor {
            TableFactor::Table { name, args: Some(list), .. } => (name, &list.args),
            TableFactor::Function { name, args, .. } => (name, args),
            TableFactor::TableFunction { expr: Expr::Function(call), .. }
                if let FunctionArguments::List(list) = &call.args =>
            {
                (&call.name, &list.args)
            }
            _ => return ControlFlow::Continue(()),
        };
        let name = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect();
        if TableFunction::from_reference(&RelationReference { name, is_function: true })
            == Some(self.function)
        {
            let get_literal = |argument: &FunctionArg| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal))) => {
                    literal.value.clone().into_string()
                }
                _ => None,
            };
            let name_arguments = &arguments[..self.function.count_name_arguments(arguments.len())];
            self.calls.push(name_arguments.iter().map(get_literal).collect());
        }
        ControlFlow::Continue(())
    }
}
