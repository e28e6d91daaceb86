//! Calls of scalar, aggregate, window and higher-order functions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::logical_expr::SortExpr;
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, Expr as Sql, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, NullTreatment,
};
use itertools::Itertools;

use super::Binder;
use super::frame_exclusion::apply_frame_exclusion;
use super::from::split_arguments;
use super::scope::Scope;
use crate::functions::{AggregateCall, has_unit_argument, is_aggregate, resolve_generator_name};
use crate::secret;
use crate::syntax::get_name_parts;
use crate::types::get_map_entry_types;
use crate::values::TypedExpr;

impl Binder<'_> {
    pub(super) fn bind_function_call(&mut self, call: &ast::Function, scope: Scope) -> Result<TypedExpr> {
        let parts = get_name_parts(&call.name);
        let name = parts.last().map(|name| name.to_lowercase()).unwrap_or_default();
        let call = &*self.expand_wildcard_arguments(&name, call, scope)?;
        let list = match &call.args {
            FunctionArguments::List(list) => list,
            // The parser treats `user` and similar keywords as calls, but a column of that name takes precedence.
            FunctionArguments::None => {
                return self
                    .resolve_name(&parts, scope)
                    .map(|column| column.value)
                    .or_else(|_| self.build_scalar_call(&name, &[]));
            }
            FunctionArguments::Subquery(query) if name == "array" => {
                return self.bind_array_subquery(query, scope);
            }
            FunctionArguments::Subquery(_) => {
                return not_impl_err!("{name}(SELECT ...) is not supported: use array_agg");
            }
        };
        if name == "grouping_id" && list.args.is_empty() {
            return self.build_grouping_id();
        }
        if call.over.is_some() || is_aggregate(&name) {
            return self.bind_aggregate_call(&name, call, list, scope);
        }
        if list.duplicate_treatment.is_some() || !list.clauses.is_empty() || call.filter.is_some() {
            self.build_scalar_call(&name, &[])
                .err()
                .filter(crate::functions::is_unknown_function_error)
                .map_or(Ok(()), Err)?;
            return plan_err!("{name} is not an aggregate, so it takes no DISTINCT, ORDER BY or FILTER");
        }
        let named_arguments = split_arguments(&list.args)?;
        if named_arguments.iter().any(|(parameter_name, _)| parameter_name.is_some()) {
            let bind = |(parameter_name, value)| Ok((parameter_name, self.bind_expr(value, scope)?));
            let arguments = named_arguments.into_iter().map(bind).collect::<Result<_>>()?;
            return self.build_scalar_call(&name, &self.semantics.order_arguments(&name, arguments)?);
        }
        let ast_arguments = get_positional_arguments(&name, &list.args)?;
        if let Some(value) = self.bind_transformation_call(&name, &ast_arguments, scope)? {
            return Ok(value);
        }
        let arguments = match ast_arguments[..] {
            _ if name == secret::FUNCTION_NAME => return plan_err!("{}", secret::INVALID_USE_MESSAGE),
            _ if ast_arguments.iter().any(|argument| matches!(argument, Sql::Lambda(_))) => {
                return self.bind_higher_order_call(&name, &ast_arguments, scope);
            }
            [Sql::Identifier(unit), _, _] if has_unit_argument(&name) => [
                vec![TypedExpr::from_literal(&*unit.value)],
                self.bind_exprs(ast_arguments[1..].iter().copied(), scope)?,
            ]
            .concat(),
            _ => self.bind_exprs(ast_arguments, scope)?,
        };
        match resolve_generator_name(&parts) {
            None => self.build_scalar_call(&name, &arguments),
            Some(generator) => {
                match self
                    .semantics
                    .build_generator(generator, &arguments, false, false)?
                    .into_iter()
                    .exactly_one()
                {
                    Ok((_, element)) => Ok(self.tag_generator(generator, vec![element])?.remove(0)),
                    Err(_) => {
                        plan_err!("{name} returns several columns, so it cannot be part of an expression")
                    }
                }
            }
        }
    }

    pub(super) fn build_scalar_call(&self, name: &str, arguments: &[TypedExpr]) -> Result<TypedExpr> {
        match self.relations.get_scalar_function(name) {
            Some(function) => self.semantics.call_udf(&function, arguments),
            None => self.semantics.build_function(name, arguments),
        }
    }

    fn bind_higher_order_call(&mut self, name: &str, arguments: &[&Sql], scope: Scope) -> Result<TypedExpr> {
        let value_count = arguments.iter().take_while(|argument| !matches!(argument, Sql::Lambda(_))).count();
        let values = self.bind_exprs(arguments[..value_count].iter().copied(), scope)?;
        let coerce_to_list = |binder: &Self, list| {
            let list = binder.semantics.coerce_to_list(list, &DataType::Null)?;
            Ok::<_, DataFusionError>((list.element_type().cloned().unwrap_or(DataType::Null), list))
        };
        let (collection, lambda, types, min_parameter_count) =
            match (name, &values[..], &arguments[value_count..]) {
                ("transform" | "filter" | "exists" | "forall", [list], [Sql::Lambda(lambda)]) => {
                    let (element_type, list) = coerce_to_list(self, list)?;
                    (list, lambda, [element_type, DataType::Int32], 1)
                }
                ("zip_with", [left, right], [Sql::Lambda(lambda)]) => {
                    let ((left_type, left), (right_type, right)) =
                        (coerce_to_list(self, left)?, coerce_to_list(self, right)?);
                    (self.semantics.zip_arrays(&[left, right])?, lambda, [left_type, right_type], 2)
                }
                ("transform_keys" | "transform_values" | "map_filter", [map], [Sql::Lambda(lambda)])
                    if let Some((key_type, value_type)) = get_map_entry_types(&map.data_type) =>
                {
                    (map.clone(), lambda, [key_type.clone(), value_type.clone()], 2)
                }
                ("aggregate" | "reduce", [list, start], [Sql::Lambda(merge), finish @ ..]) => {
                    let (element_type, list) = coerce_to_list(self, list)?;
                    let total = self.bind_fold(&list, element_type, start, merge, scope)?;
                    return match finish {
                        [] => Ok(total),
                        [Sql::Lambda(finish)] => {
                            let (parameters, body) =
                                self.bind_lambda(finish, std::slice::from_ref(&total.data_type), 1, scope)?;
                            let totals = self.semantics.build_if(
                                list.is_not_null(),
                                self.semantics.build_array(&[total])?,
                                &TypedExpr::new_null(),
                            )?;
                            let results = self.semantics.build_higher_order_call(
                                "transform",
                                &totals,
                                &parameters,
                                body,
                            )?;
                            self.semantics.build_function("get", &[results, TypedExpr::from_literal(0)])
                        }
                        _ => plan_err!(
                            "{name} takes at most two lambdas, after the array and the initial value"
                        ),
                    };
                }
                _ => {
                    return plan_err!(
                        "{name} takes no lambda at this position: see DESCRIBE FUNCTION {name}"
                    );
                }
            };
        let (parameters, body) = self.bind_lambda(lambda, &types, min_parameter_count, scope)?;
        self.semantics.build_higher_order_call(name, &collection, &parameters, body)
    }

    fn bind_fold(
        &mut self,
        list: &TypedExpr,
        element_type: DataType,
        start: &TypedExpr,
        merge: &ast::LambdaFunction,
        scope: Scope,
    ) -> Result<TypedExpr> {
        let (parameters, body) =
            self.bind_lambda(merge, &[start.data_type.clone(), element_type], 2, scope)?;
        if self.semantics.resolve_common_type([start, &body])? != start.data_type
            && !matches!(start.data_type, DataType::Decimal128(..))
        {
            return plan_err!(
                "the lambda {merge} returns {}: cast the initial value to that type",
                self.semantics.format_type(&body.data_type)
            );
        }
        self.semantics.build_fold(list, start, &parameters, &body)
    }

    /// Returns the lambda's parameters and body. It must declare between `min_parameter_count` and
    /// `types.len()` parameters.
    fn bind_lambda(
        &mut self,
        lambda: &ast::LambdaFunction,
        types: &[DataType],
        min_parameter_count: usize,
        scope: Scope,
    ) -> Result<(Vec<FieldRef>, TypedExpr)> {
        if !(min_parameter_count..=types.len()).contains(&lambda.params.len()) {
            return plan_err!("the lambda {lambda} has the wrong number of parameters");
        }
        let typed = lambda.params.iter().zip(types);
        let parameters: Vec<FieldRef> = typed
            .map(|(parameter, data_type)| {
                Arc::new(Field::new(&parameter.name.value, data_type.clone(), true))
            })
            .collect();
        let visible_parameters = [scope.lambda_parameters, &parameters].concat();
        let body = self.bind_expr(&lambda.body, Scope { lambda_parameters: &visible_parameters, ..scope })?;
        Ok((parameters, body))
    }

    fn bind_aggregate_call(
        &mut self,
        name: &str,
        call: &ast::Function,
        list: &ast::FunctionArgumentList,
        scope: Scope,
    ) -> Result<TypedExpr> {
        // In the arguments of a non-window aggregate, FROM columns take precedence over select aliases.
        let scope = Scope { aliases_first: scope.aliases_first && call.over.is_some(), ..scope };
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let arguments = match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !distinct => {
                vec![TypedExpr::from_literal(1i64)]
            }
            ast_arguments => self.bind_exprs(get_positional_arguments(name, ast_arguments)?, scope)?,
        };
        let (mut order, mut nulls) = (&call.within_group[..], call.null_treatment);
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => order = keys,
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                other => return not_impl_err!("{other} is not supported in a call of {name}"),
            }
        }
        let filter =
            call.filter.as_ref().map(|filter| self.bind_row_expr(filter, scope, "FILTER")).transpose()?;
        let window = call.over.as_ref().map(|window| self.bind_window_spec(window, scope)).transpose()?;
        let (over, exclusion) = window.unzip();
        let aggregate = AggregateCall {
            arguments,
            distinct,
            filter: filter
                .map(|filter| self.semantics.coerce_to_boolean(&filter))
                .transpose()?
                .map(|filter| filter.expr),
            order: self.bind_typed_sort_keys(order, scope)?,
            ignore_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            over,
        };
        let mut value = self.semantics.build_aggregate(name, aggregate)?;
        if let Some(exclusion) = exclusion.flatten() {
            apply_frame_exclusion(&mut value.expr, exclusion)?;
        }
        if call.over.is_some() { Ok(value) } else { self.lift_outer_aggregate(value, scope) }
    }

    pub(super) fn bind_typed_sort_keys(
        &mut self,
        keys: &[ast::OrderByExpr],
        scope: Scope,
    ) -> Result<Vec<(SortExpr, TypedExpr)>> {
        let key = |key: &ast::OrderByExpr| {
            let value = self.bind_expr(&key.expr, scope)?;
            Ok((self.build_sort_expr(value.clone().into_normalized_key().expr, &key.options)?, value))
        };
        keys.iter().map(key).collect()
    }
}

fn get_positional_arguments<'a>(function: &str, arguments: &'a [FunctionArg]) -> Result<Vec<&'a Sql>> {
    let unnamed = |(name, value): (Option<String>, _)| match name {
        None => Ok(value),
        Some(name) => plan_err!("{function} takes no named arguments, such as {name}"),
    };
    split_arguments(arguments)?.into_iter().map(unnamed).collect()
}
