//! The tools' names, descriptions and arguments.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};

/// A tool's name and arguments. An unknown argument is an error, so no argument can appear to raise a limit.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum ToolCall {
    Query {
        sql: String,
    },
    Explain {
        sql: String,
        #[serde(default)]
        analyze: bool,
    },
    ListTables {
        schema: Option<String>,
    },
    DescribeTable {
        #[serde(alias = "name")]
        table: String,
    },
    Search {
        query: String,
        table: Option<String>,
    },
}

impl ToolCall {
    pub fn parse_call(name: &str, arguments: JsonObject) -> serde_json::Result<Self> {
        serde_json::from_value(json!({ name: arguments }))
    }
}

pub(super) fn list_tools() -> Vec<Tool> {
    let describe_string = |description: &str| json!({"type": "string", "description": description});
    let sql = describe_string("One SELECT query in Databricks SQL");
    vec![
        build_tool(
            "query",
            "Runs one read-only SQL query and returns its columns and rows. A result that exceeds a limit has the key \
             `truncated`; aggregate or filter in SQL to get a complete one.",
            json!({"sql": sql}),
            &["sql"],
        ),
        build_tool(
            "explain",
            "Returns a query's plan: the requests that it sends to CDF, and why any filter is evaluated locally.",
            json!({"sql": sql, "analyze": {"type": "boolean", "description": "Also run it, and add rows and times"}}),
            &["sql"],
        ),
        build_tool(
            "list_tables",
            "Lists the tables and table functions, with their descriptions. Call it first.",
            json!({"schema": describe_string("List only this schema")}),
            &[],
        ),
        build_tool(
            "describe_table",
            "Returns a table's columns with their types, descriptions, units and enum values, and the SQL join for each \
             relation. For a table function, returns its parameters and columns. Call it before writing a query.",
            json!({"table": describe_string("A name as written in SQL, such as Pump or my_schema.Pump")}),
            &["table"],
        ),
        build_tool(
            "search",
            "With `table`, returns the rows of that data model view whose text best matches the words, by CDF's \
             full-text search. Without it, finds the tables and columns whose name or description has all the words.",
            json!({"query": describe_string("The words to find"), "table": describe_string("The view to search")}),
            &["query"],
        ),
    ]
}

fn build_tool(name: &'static str, description: &'static str, properties: Value, required: &[&str]) -> Tool {
    let schema = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(required)),
        ("additionalProperties", json!(false)),
    ];
    let schema: JsonObject = schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(true))
}
