//! The result of EXPLAIN, as a list of operators and as text.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, human_readable_size};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::sql::unparser::Unparser;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::batch::BatchStream;
use crate::execution::{
    ExplainStyle, InstrumentedExec, OperatorContext, OperatorExec, PhysicalOperator, as_operator_node,
    build_operator_plan,
};

/// Lists and lines are truncated to these lengths, so that a plan with 50,000 ids stays readable.
const MAX_LIST_ITEMS: usize = 12;
const MAX_LINE_CHARACTERS: usize = 2_000;

/// The operators of a plan in pre-order. It is serialized for the workbench's diagram.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ExplainedPlan {
    operators: Vec<ExplainedOperator>,
}

#[derive(Clone, Debug, Serialize)]
struct ExplainedOperator {
    depth: usize,
    lines: Vec<String>,
    #[serde(flatten)]
    totals: OperatorTotals,
}

/// The numbers of the `actual:` and `used:` lines.
#[derive(Clone, Debug, Default, Serialize)]
struct OperatorTotals {
    row_count: Option<usize>,
    compute_ms: Option<f64>,
    request_count: Option<u64>,
    wait_ms: Option<f64>,
}

impl ExplainedPlan {
    /// Returns the lines of the text of EXPLAIN.
    pub fn format_lines(&self) -> impl Iterator<Item = String> {
        self.operators.iter().flat_map(|operator| {
            operator.lines.iter().enumerate().map(|(index, line)| {
                let margin = if index == 0 { "" } else { "  | " };
                format!("{}{margin}{line}", "  ".repeat(operator.depth))
            })
        })
    }
}

/// The lines that describe one operator, and its inputs.
struct ExplainNode {
    lines: Vec<String>,
    totals: OperatorTotals,
    inputs: Vec<ExplainNode>,
}

impl ExplainNode {
    /// `describe_inputs` is not called for an opaque operator.
    fn new(
        style: ExplainStyle,
        lines: Vec<String>,
        totals: OperatorTotals,
        describe_inputs: impl FnOnce() -> Vec<Self>,
    ) -> Self {
        let mut inputs = if style == ExplainStyle::Opaque { Vec::new() } else { describe_inputs() };
        match inputs.pop_if(|_| style == ExplainStyle::Annotation) {
            Some(mut input) => {
                input.lines.splice(1..1, lines);
                input
            }
            None => Self { lines, totals, inputs },
        }
    }

    fn into_plan(self) -> ExplainedPlan {
        let (mut operators, mut helper_numbers) = (Vec::new(), HashMap::new());
        let mut pending = vec![(0, self)];
        while let Some((depth, Self { lines, totals, inputs })) = pending.pop() {
            let format_line = |line: &String| {
                renumber_helpers(&truncate_line(&line.replace('\n', "\\n")), &mut helper_numbers)
            };
            operators.push(ExplainedOperator {
                depth,
                lines: lines.iter().map(format_line).collect(),
                totals,
            });
            pending.extend(inputs.into_iter().rev().map(|input| (depth + 1, input)));
        }
        ExplainedPlan { operators }
    }
}

/// Returns the result of EXPLAIN for the lowered `plan`.
pub(crate) fn explain_plan(plan: &LogicalPlan) -> ExplainedPlan {
    describe_logical_plan(plan).into_plan()
}

/// Returns the result of EXPLAIN ANALYZE for the instrumented `plan`, after its execution.
pub(crate) fn explain_analyzed_plan(plan: &Arc<dyn ExecutionPlan>) -> ExplainedPlan {
    describe_physical_plan(plan).into_plan()
}

fn describe_logical_plan(plan: &LogicalPlan) -> ExplainNode {
    let (style, lines, inputs) = match (plan, as_operator_node(plan).map(|node| &node.operator)) {
        (_, Some(operator)) => {
            (operator.get_explain_style(), operator.describe_operator(), operator.list_inputs())
        }
        (LogicalPlan::SubqueryAlias(alias), _) => return describe_logical_plan(&alias.input),
        _ => (ExplainStyle::Node, vec![plan.display().to_string()], plan.inputs()),
    };
    ExplainNode::new(style, lines, OperatorTotals::default(), || {
        inputs.into_iter().map(describe_logical_plan).collect()
    })
}

fn describe_physical_plan(plan: &Arc<dyn ExecutionPlan>) -> ExplainNode {
    let instrumented = plan.downcast_ref::<InstrumentedExec>();
    let node = instrumented.map_or(plan, InstrumentedExec::inner);
    let operator = node.downcast_ref::<OperatorExec>().map(|node| &node.operator);
    let (style, mut lines) = match operator {
        Some(operator) => (operator.get_explain_style(), operator.describe_operator()),
        None => (
            ExplainStyle::Node,
            vec![displayable(node.as_ref()).one_line().to_string().trim_end().to_owned()],
        ),
    };
    let reads = operator.and_then(|operator| operator.get_read_statistics());
    let to_milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let mut operator_totals = OperatorTotals {
        request_count: reads.map(|reads| reads.request_count),
        wait_ms: reads.map(|reads| to_milliseconds(reads.wait_time)),
        ..OperatorTotals::default()
    };
    if let Some(reads) = reads {
        lines.push(format!(
            "used: requests={}, rows={}, bytes={}, retries={}, throttled={}ms",
            reads.request_count,
            reads.row_count,
            reads.byte_count,
            reads.retry_count,
            reads.throttled_time.as_millis()
        ));
    }
    if let Some(totals) =
        instrumented.filter(|_| style != ExplainStyle::Annotation).map(InstrumentedExec::compute_totals)
    {
        operator_totals.row_count = Some(totals.row_count);
        operator_totals.compute_ms = Some(to_milliseconds(totals.compute_time));
        let format_time = |time: Duration| format!("{:.1}ms", to_milliseconds(time));
        let wait = reads.map(|reads| format!(", waiting={}", format_time(reads.wait_time)));
        lines.push(format!(
            "actual: rows={}, time={}{}, spills={}, spilled={}",
            totals.row_count,
            format_time(totals.compute_time),
            wait.unwrap_or_default(),
            totals.spill_count,
            human_readable_size(totals.spilled_bytes)
        ));
    }
    ExplainNode::new(style, lines, operator_totals, || {
        node.children().into_iter().map(describe_physical_plan).collect()
    })
}

fn truncate_line(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((offset, _)) => format!("{} ...", &line[..offset]),
        None => line.to_owned(),
    }
}

/// Helper columns are numbered process-wide; numbering them from 1 makes a statement's plan read the same each time.
fn renumber_helpers(text: &str, numbers: &mut HashMap<String, usize>) -> String {
    let mut segments = text.split('$');
    let mut result = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let name_length =
            segment.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(segment.len());
        match segment[..name_length].rsplit_once('_').filter(|(_, id)| id.parse::<usize>().is_ok()) {
            Some((purpose, id)) => {
                let next = numbers.len() + 1;
                result += &format!(
                    "${purpose}_{}{}",
                    numbers.entry(id.to_owned()).or_insert(next),
                    &segment[name_length..]
                );
            }
            None => result += &format!("${segment}"),
        }
    }
    result
}

/// Formats `expr` as SQL text.
pub fn format_sql(expr: &Expr) -> String {
    Unparser::default()
        .with_pretty(true)
        .expr_to_sql(expr)
        .map_or_else(|_| expr.to_string(), |text| text.to_string().replace('"', ""))
}

/// Formats `items` with commas, truncating a long list.
pub fn format_list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MAX_LIST_ITEMS).join(", ");
    match items.count() {
        0 => shown,
        omitted_count => format!("{shown} and {omitted_count} more"),
    }
}

/// Formats an HTTP POST of `body` to `path`, truncating long lists.
pub fn format_request(path: &str, mut body: Value) -> String {
    truncate_lists(&mut body);
    format!("request: POST {path} {body}")
}

fn truncate_lists(value: &mut Value) {
    match value {
        Value::Array(items) => {
            if let Some(omitted_count) =
                items.len().checked_sub(MAX_LIST_ITEMS).filter(|omitted_count| *omitted_count > 0)
            {
                items.truncate(MAX_LIST_ITEMS);
                items.push(format!("and {omitted_count} more").into());
            }
            items.iter_mut().for_each(truncate_lists);
        }
        Value::Object(fields) => fields.values_mut().for_each(truncate_lists),
        _ => {}
    }
}

/// A DataFusion node with an additional line for EXPLAIN.
struct AnnotatedExec {
    plan: LogicalPlan,
    note: String,
}

pub(crate) fn annotate_plan(plan: LogicalPlan, note: String) -> LogicalPlan {
    build_operator_plan(plan.schema().clone(), AnnotatedExec { plan, note })
}

impl PhysicalOperator for AnnotatedExec {
    fn describe_operator(&self) -> Vec<String> {
        vec![self.note.clone()]
    }

    fn list_inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.plan]
    }

    fn get_explain_style(&self) -> ExplainStyle {
        ExplainStyle::Annotation
    }

    fn execute_operator(self: Arc<Self>, context: OperatorContext) -> Result<BatchStream> {
        Ok(context.execute_input(0))
    }
}
