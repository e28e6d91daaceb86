//! Scalar functions whose value depends on the session.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use cdfsql_cdf::UnitCatalog;
use cdfsql_dialect::UnitConverter;
use cdfsql_store::{Name, Owner};
use datafusion::common::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Query, visit_expressions};

use crate::access::get_owner_name;
use crate::catalog::CatalogResolver;
use crate::statement_context::StatementContext;
use crate::{Error, Result};

/// Functions that SQL writes without parentheses, which some dialects parse as columns.
const NILADIC_FUNCTIONS: [&str; 6] =
    ["current_catalog", "current_role", "current_schema", "current_user", "session_user", "user"];

/// Returns the last name part of each function that `query` calls, in lower case.
pub(super) fn collect_function_names(query: &Query) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let _ = visit_expressions(query, |expr| {
        let name = match expr {
            Expr::Function(function) => function.name.0.last().and_then(|part| part.as_ident()),
            Expr::Identifier(name) => {
                Some(name).filter(|name| NILADIC_FUNCTIONS.contains(&&*name.value.to_lowercase()))
            }
            _ => None,
        };
        names.extend(name.map(|name| name.value.to_lowercase()));
        ControlFlow::<()>::Continue(())
    });
    names
}

pub(super) async fn resolve_extension_functions(
    context: &StatementContext,
    query: &Query,
) -> Result<HashMap<String, Arc<ScalarUDF>>> {
    let mut functions = HashMap::new();
    for name in collect_function_names(query) {
        if let Some(function) = context.extensions.resolve_scalar_function(&name).await? {
            functions.insert(name, function);
        }
    }
    Ok(functions)
}

struct CdfUnits(Arc<UnitCatalog>);

impl UnitConverter for CdfUnits {
    fn find_unit_id(&self, name: &str, quantity: Option<&str>) -> Option<String> {
        self.0.find_unit_id(name, quantity).map(str::to_owned)
    }

    fn convert_value(
        &self,
        value: f64,
        from: &str,
        to: &str,
        quantity: Option<&str>,
    ) -> Result<f64, DataFusionError> {
        self.0.convert_value(value, from, to, quantity).map_err(|error| Error::from(error).into())
    }
}

/// Loads the unit catalog if `query` needs it. It is the same in every project, so it takes no privilege.
pub(super) async fn resolve_units(
    context: &StatementContext,
    query: &Query,
) -> Result<Option<Arc<dyn UnitConverter>>> {
    let names = collect_function_names(query);
    if !names.contains("convert_unit") && !names.contains("try_get_unit") {
        return Ok(None);
    }
    let catalog = CatalogResolver::new(context).resolve_catalog(&context.settings.catalog)?;
    Ok(Some(Arc::new(CdfUnits(catalog.project.client.load_unit_catalog().await?))))
}

/// These refer to the session's user in a stored body too, so that a view can filter rows by user.
pub(super) fn find_session_function(context: &StatementContext, name: &str) -> Option<Arc<ScalarUDF>> {
    let value = match name {
        "current_user" | "session_user" | "current_role" | "user" => {
            Some(get_owner_name(&context.caller).to_owned())
        }
        "current_catalog" => Some(context.settings.catalog.clone()),
        "current_schema" => context.settings.schema.clone(),
        "current_database" => match context.settings.dialect {
            cdfsql_dialect::Dialect::Databricks => context.settings.schema.clone(),
            cdfsql_dialect::Dialect::Postgres => Some(context.settings.catalog.clone()),
        },
        "is_member" | "is_account_group_member" => return Some(build_membership_function(context, name)),
        _ => return None,
    };
    let constant = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::Utf8(value.clone())));
    Some(Arc::new(create_udf(name, Vec::new(), DataType::Utf8, Volatility::Stable, Arc::new(constant))))
}

fn build_membership_function(context: &StatementContext, function: &str) -> Arc<ScalarUDF> {
    context.access_log.uses_groups.store(true, Ordering::Relaxed);
    let groups: BTreeSet<Name> = match &context.caller {
        Owner::Administrator => BTreeSet::new(),
        Owner::Principal(user) => {
            context.snapshot.list_identities(user).into_iter().skip(1).cloned().collect()
        }
    };
    let is_member = move |arguments: &[ColumnarValue]| {
        let names = ColumnarValue::values_to_arrays(arguments)?;
        let names = names.iter().filter_map(|names| names.as_string_opt::<i32>()).flatten();
        let results: BooleanArray =
            names.map(|name| name.map(|name| groups.contains(&name.into()))).collect();
        Ok(ColumnarValue::Array(Arc::new(results)))
    };
    Arc::new(create_udf(
        function,
        vec![DataType::Utf8],
        DataType::Boolean,
        Volatility::Stable,
        Arc::new(is_member),
    ))
}
