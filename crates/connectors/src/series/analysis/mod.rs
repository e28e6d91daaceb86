//! `time_series_resample`, `time_series_summary` and `time_series_states`.
//!
//! `points` reads what each call needs, `curve` joins consecutive points into segments, and the function's
//! evaluator turns segments into rows. A call keeps one point and one unfinished row in memory.

mod call;
mod curve;
mod points;
mod resample;
mod scan;
mod states;
mod summary;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use cdfsql_cdf::Client;
use cdfsql_planner::QueryProperties;
use cdfsql_planner::connector::{RemoteScan, RemoteTable, ScanRequest};
use cdfsql_planner::expressions::{as_string, evaluate_constant};
use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use self::call::{list_required_parameters, parse_call_options};
use self::scan::AnalysisScanExec;
use super::analysis_schema::AnalysisFunction;
use super::function;
use super::tables::{Arguments, CLASSIC_ID_PARAMETER, Parameter, SeriesSource, SeriesTable};
use crate::arguments::{Argument, BoundTableFunction, ParameterInfo, Signature};
use crate::schema::ColumnInfo;
use crate::table::Table;

impl AnalysisFunction {
    fn build_signature(self) -> Signature<Parameter> {
        function::build_signature(SeriesTable::Analysis(self)).with_connection_last()
    }

    fn plan_call(
        self,
        arguments: Vec<Argument<Parameter>>,
        client: Client,
        query_properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        let (name, table) = (self.get_name(), SeriesTable::Analysis(self));
        for (parameter_name, parameter) in table.list_leading_parameters() {
            if !list_required_parameters(self).contains(parameter) {
                continue;
            }
            let is_missing = match arguments.iter().find(|argument| argument.parameter == *parameter) {
                Some(argument) => evaluate_constant(&argument.value, query_properties)?
                    .is_some_and(|value| as_string(&value).is_some_and(|text| text.trim().is_empty())),
                None => true,
            };
            if is_missing {
                return plan_err!("{name} needs a value for its argument {parameter_name}");
            }
        }
        function::plan_call(name, table, arguments, client, query_properties, |source| {
            parse_call_options(self, &source, &Arguments::new())?;
            Ok(Arc::new(AnalysisTable { function: self, source: Arc::new(source) }))
        })
    }
}

impl Table for AnalysisFunction {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        let columns = SeriesTable::Analysis(*self).list_result_columns();
        columns.iter().map(|column| column.build_info(time_zone)).collect()
    }

    fn build_scan(&self, name: TableReference, _: Client, _: &QueryProperties) -> Result<LogicalPlan> {
        plan_err!("{name} is a function, and needs arguments")
    }

    fn list_parameters(&self) -> Vec<ParameterInfo> {
        self.build_signature().into_parameters()
    }

    fn bind_arguments(
        &self,
        function_name: &str,
        arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BoundTableFunction> {
        let function = *self;
        self.build_signature().bind_arguments(
            function_name,
            arguments,
            move |_, arguments, client, properties| function.plan_call(arguments, client, properties),
        )
    }
}

/// An [`AnalysisFunction`] whose first argument is a series' `id` if it is an integer, and else its `externalId`.
#[derive(Clone, Copy, Debug)]
pub struct ClassicAnalysisFunction(pub AnalysisFunction);

impl ClassicAnalysisFunction {
    fn build_signature(self) -> Signature<Parameter> {
        let mut parameters = SeriesTable::Analysis(self.0).list_leading_parameters().to_vec();
        parameters[0] = (CLASSIC_ID_PARAMETER, Parameter::ClassicExternalId);
        function::build_signature_from(&parameters).with_connection_last()
    }

    /// Sets the parameter of the series argument from the argument's type.
    fn resolve_id_kind(self, arguments: &mut [Argument<Parameter>]) -> Result<()> {
        let name = self.0.get_name();
        let Some(argument) =
            arguments.iter_mut().find(|argument| argument.parameter == Parameter::ClassicExternalId)
        else {
            return plan_err!("{name} needs a value for its argument {CLASSIC_ID_PARAMETER}");
        };
        let id_type = match argument.value.get_type(&DFSchema::empty())? {
            DataType::List(element) => element.data_type().clone(),
            other => other,
        };
        if id_type.is_integer() {
            argument.parameter = Parameter::ClassicId;
        } else if !id_type.is_string() && !id_type.is_null() {
            return plan_err!(
                "{name}: {CLASSIC_ID_PARAMETER}: expected an integer or a string, found {id_type}"
            );
        }
        Ok(())
    }
}

impl Table for ClassicAnalysisFunction {
    fn list_columns(&self, time_zone: &str) -> Vec<ColumnInfo> {
        Table::list_columns(&self.0, time_zone)
    }

    fn build_scan(
        &self,
        name: TableReference,
        client: Client,
        properties: &QueryProperties,
    ) -> Result<LogicalPlan> {
        self.0.build_scan(name, client, properties)
    }

    fn list_parameters(&self) -> Vec<ParameterInfo> {
        self.build_signature().into_parameters()
    }

    fn bind_arguments(
        &self,
        function_name: &str,
        arguments: Vec<(Option<String>, Expr)>,
    ) -> Result<BoundTableFunction> {
        let function = *self;
        self.build_signature().bind_arguments(
            function_name,
            arguments,
            move |_, mut arguments, client, properties| {
                function.resolve_id_kind(&mut arguments)?;
                function.0.plan_call(arguments, client, properties)
            },
        )
    }
}

/// One call in a plan. It is a type of its own so that no pushdown rule for datapoints matches it.
struct AnalysisTable {
    function: AnalysisFunction,
    source: Arc<SeriesSource>,
}

impl RemoteTable for AnalysisTable {
    fn get_name(&self) -> &str {
        self.function.get_name()
    }

    fn get_schema(&self) -> SchemaRef {
        self.source.build_schema()
    }

    fn is_parameter_column(&self, index: usize) -> bool {
        self.source.columns[index].kind.is_per_read()
    }

    fn plan_scan(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn RemoteScan>> {
        Ok(Arc::new(AnalysisScanExec::new(self.function, self.source.clone(), request)?))
    }
}
