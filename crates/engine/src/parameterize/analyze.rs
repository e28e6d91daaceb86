//! Derives the parameters and result columns of a sample query.

use std::sync::atomic::Ordering;

use arrow::datatypes::DataType;
use cdfsql_dialect::{Dialect, format_declared_type};
use cdfsql_store::DefinitionKind;
use datafusion::sql::sqlparser::ast::Query;
use itertools::Itertools;

use super::{arguments, legacy_columns, unparse};
use crate::catalog::{CatalogObject, ObjectSource, get_function_metadata, get_table_metadata};
use crate::create_statement::format_create_statement;
use crate::plan::{PlannedStatement, get_result_schema, plan_query};
use crate::resolved_definition::{Binding, ResolvedColumn, ResolvedDefinition, ResolvedParameter};
use crate::settings::parse_max_staleness;
use crate::statement_context::StatementContext;
use crate::syntax::ParsedQuery;
use crate::{Error, ErrorKind, Result};

/// How the result columns of a parameterized query are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultNames {
    /// The query's own select list.
    Written,
    /// As in `cognite-databricks`: `count_externalId`, `min_c` and `max_c` regardless of the alias, and all
    /// columns for a plain projection of one view.
    Compatible,
}

/// A parameter or result column of a [`ParameterizedQuery`].
#[derive(Clone, Debug, PartialEq)]
pub struct SampleField {
    pub name: String,
    pub data_type: DataType,
    /// In the sample's dialect.
    pub sql_type: String,
}

/// A table or function that a [`ParameterizedQuery`] reads.
#[derive(Clone, Debug)]
pub struct ObjectReference {
    /// The catalog, schema and name.
    pub name: [String; 3],
    /// Whether it is defined in the store rather than in CDF.
    pub is_stored: bool,
    /// The default secret scope of its data model, if it is a model's view.
    pub(crate) default_scope: Option<String>,
}

impl ObjectReference {
    fn from_object(object: &CatalogObject) -> Self {
        let model = object.as_instance_source().and(object.namespace.as_model());
        Self {
            name: object.get_qualified_name().map(str::to_owned),
            is_stored: matches!(object.origin, ObjectSource::Stored(_)),
            default_scope: model.map(|model| model.default_scope.clone()),
        }
    }
}

/// A sample query whose literals have been replaced by parameters.
#[derive(Clone, Debug)]
pub struct ParameterizedQuery {
    pub arguments: Vec<SampleField>,
    pub columns: Vec<SampleField>,
    /// The reason for each view that requires a full scan. A function is created only if this is empty.
    pub full_scan_reasons: Vec<String>,
    /// The tables and functions that the query names.
    pub references: Vec<ObjectReference>,
    /// The query with qualified names. It still has its literals.
    pub(crate) query: Query,
    dialect: Dialect,
    /// The parameter names, in the order of their occurrence in the query.
    parameter_occurrences: Vec<String>,
}

impl ParameterizedQuery {
    /// Formats the query with qualified table names, and each parameter as `:name`. It has no sample value.
    pub fn format_body(&self) -> String {
        self.format_body_with(|name| format!(":{name}"))
    }

    /// As [`Self::format_body`], with each parameter name formatted by `reference`.
    pub fn format_body_with(&self, reference: impl Fn(&str) -> String) -> String {
        arguments::format_body(
            self.query.clone(),
            self.dialect,
            self.parameter_occurrences.iter().map(|name| reference(name)),
        )
    }

    /// Formats the `CREATE OR REPLACE FUNCTION` statement that stores it under the qualified `name`.
    pub fn format_create_statement(
        &self,
        name: &[impl AsRef<str>],
        secret_scope: Option<&str>,
        max_staleness: Option<&str>,
    ) -> Result<String> {
        let parameter = |SampleField { name, sql_type, .. }| ResolvedParameter {
            name,
            sql_type,
            default: None,
            comment: None,
        };
        let column = |SampleField { name, sql_type, .. }| ResolvedColumn {
            source: name.clone(),
            name,
            sql_type,
            comment: None,
        };
        let resolved = ResolvedDefinition {
            secret_scope: secret_scope.map(str::to_owned),
            max_staleness: max_staleness.map(parse_max_staleness).transpose()?,
            parameters: self.arguments.iter().cloned().map(parameter).collect(),
            columns: self.columns.iter().cloned().map(column).collect(),
            dialect: self.dialect,
            ..ResolvedDefinition::default()
        };
        Ok(format_create_statement(
            DefinitionKind::Function,
            name,
            &resolved,
            None,
            &self.format_body(),
            true,
        ))
    }
}

pub(crate) async fn analyze_sample(
    context: &StatementContext,
    sample: &ParsedQuery,
    names: ResultNames,
) -> Result<ParameterizedQuery> {
    let dialect = sample.dialect;
    let (mut query, references) = normalize_sample(context, sample, names).await?;
    let planned = plan_query(
        context,
        &ParsedQuery::parse(&unparse::format_sql(query.clone(), dialect), dialect)?,
        Default::default(),
    )
    .await?
    .query;
    let state = context.engine.get_session_state(&context.settings.time_zone);
    let mut full_scan_reasons = cdfsql_planner::list_full_scan_reasons(
        planned.plan.clone(),
        &state,
        &context.get_query_properties(),
    )?;
    if !full_scan_reasons.is_empty() && context.guard.has_masked_body.load(Ordering::Relaxed) {
        full_scan_reasons = vec![
            "no filter reaches it; the reasons would show the body of another owner's view or function"
                .into(),
        ];
    }

    let (inference_query, comparisons) = arguments::build_type_inference_query(query.clone(), dialect);
    let inferred = plan_query(context, &ParsedQuery::parse(&inference_query, dialect)?, Default::default())
        .await?
        .query
        .parameters;
    let get_inferred_type = |number: usize| {
        inferred.iter().find(|(placeholder, _)| *placeholder == format!("${number}"))?.1.clone()
    };
    let typed = comparisons.into_iter().zip((1..).map(get_inferred_type));
    let mut parameters = arguments::extract_parameters(typed, &collect_column_names(context, &references)?);
    parameters.extend(arguments::extract_limit_parameter(&mut query, &parameters));

    let field = |name: &str, data_type: &DataType| SampleField {
        name: name.to_owned(),
        data_type: data_type.clone(),
        sql_type: format_declared_type(data_type, dialect),
    };
    Ok(ParameterizedQuery {
        arguments: parameters
            .iter()
            .sorted_by_key(|parameter| parameter.sort_key)
            .map(|parameter| field(&parameter.name, &parameter.data_type))
            .collect(),
        columns: get_result_schema(context, planned)?
            .fields()
            .iter()
            .map(|column| field(column.name(), column.data_type()))
            .collect(),
        parameter_occurrences: parameters.into_iter().map(|parameter| parameter.name).collect(),
        full_scan_reasons,
        references: references.iter().map(|(_, object)| ObjectReference::from_object(object)).collect(),
        query,
        dialect,
    })
}

/// Returns the query with qualified table names and the result columns of `names`, and its references.
async fn normalize_sample(
    context: &StatementContext,
    sample: &ParsedQuery,
    names: ResultNames,
) -> Result<(Query, Vec<(Binding, CatalogObject)>)> {
    let PlannedStatement { query: planned, references } =
        plan_query(context, sample, Default::default()).await?;
    if let Some((placeholder, _)) = planned.parameters.first() {
        return Err(Error::new(
            ErrorKind::Invalid,
            format!("a sample takes values, not the parameter {placeholder}"),
        ));
    }
    let mut query = sample.query.as_ref().clone();
    unparse::qualify_names(&mut query, &references, sample.dialect);
    if names == ResultNames::Compatible {
        let is_on_one_view =
            matches!(&references[..], [(_, object)] if object.as_instance_source().is_some());
        legacy_columns::rename_result_columns(
            &mut query,
            &collect_column_names(context, &references)?,
            is_on_one_view,
            sample.dialect,
        );
    }
    Ok((query, references))
}

fn collect_column_names(
    context: &StatementContext,
    references: &[(Binding, CatalogObject)],
) -> Result<Vec<String>> {
    let columns = references.iter().map(|(binding, object)| match binding.is_function {
        true => get_function_metadata(context, object).map(|function| function.columns),
        false => get_table_metadata(context, object).map(|table| table.columns),
    });
    columns.flatten_ok().map_ok(|column| column.name).collect()
}
