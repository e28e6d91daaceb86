//! The shell's own commands, which begin with a dot.

use cdfsql_engine::Session;

use crate::error::{CliError, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Tables,
    Schema,
    Plot,
    Read,
    Format,
    Output,
    Limit,
    Stats,
    Timer,
    Help,
    Quit,
}

/// Each with its name, its argument and what it does.
pub const COMMANDS: [(Command, &str, &str, &str); 11] = [
    (
        Command::Tables,
        ".tables",
        "[TEXT]",
        "List the tables of all schemas, or those whose name contains TEXT",
    ),
    (
        Command::Schema,
        ".schema",
        "[TABLE]",
        "List the columns of a table, or of all tables in the current schema",
    ),
    (Command::Plot, ".plot", "[QUERY;]", "Draw the last time series result, or that of a query"),
    (Command::Read, ".read", "FILE", "Run the statements in a file"),
    (Command::Format, ".format", "NAME", "Show rows as table, csv, json or jsonl"),
    (
        Command::Output,
        ".output",
        "[FILE]",
        "Write the following results to a file; without FILE, finish that file",
    ),
    (Command::Limit, ".limit", "N|off", "Show at most N rows of a table"),
    (Command::Stats, ".stats", "on|off", "Show the CDF requests of each query"),
    (Command::Timer, ".timer", "on|off", "Show the time of each statement"),
    (Command::Help, ".help", "", "Show this list"),
    (Command::Quit, ".quit", "", "Leave, as Ctrl-D does"),
];

/// The command and its argument, or `None` for SQL.
pub fn parse_command(text: &str) -> Option<Result<(Command, &str)>> {
    let text = text.trim().trim_end_matches(';');
    let (word, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let word = word.to_lowercase();
    let command = match word.as_str() {
        // Aliases from other SQL shells.
        "quit" | "exit" | ".exit" | "\\q" => Some(Command::Quit),
        "help" | "\\?" => Some(Command::Help),
        _ if word.starts_with(['.', '\\']) => {
            COMMANDS.iter().find(|entry| entry.1 == word).map(|entry| entry.0)
        }
        _ => return None,
    };
    let unknown = || {
        CliError::from_usage_error(format!("{word} is not a command")).with_hint(".help lists the commands")
    };
    Some(command.map(|command| (command, argument.trim())).ok_or_else(unknown))
}

/// Parses the argument of the command `name`, which is a switch.
pub fn parse_switch(name: &str, argument: &str) -> Result<bool> {
    match argument.to_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(CliError::from_usage_error(format!("{name} takes on or off"))),
    }
}

pub fn parse_row_limit(argument: &str) -> Result<Option<u64>> {
    match argument.parse() {
        Ok(row_limit @ 1..) => Ok(Some(row_limit)),
        _ if argument.eq_ignore_ascii_case("off") => Ok(None),
        _ => Err(CliError::from_usage_error(".limit takes a positive number of rows, or off")),
    }
}

/// Returns the query of `.tables`, which lists the temporary tables too.
pub async fn build_tables_query(session: &Session, filter: &str) -> Result<String> {
    let dialect = session.dialect();
    let mut sql = "SELECT table_schema, table_name, comment FROM information_schema.tables".to_owned();
    for table in session.list_temporary_tables().await? {
        sql += &format!(" UNION ALL SELECT NULL, {}, 'temporary'", dialect.quote_string(&table.name));
    }
    let filter = dialect.quote_string(&filter.to_lowercase());
    Ok(format!("SELECT * FROM ({sql}) t WHERE position({filter} IN lower(table_name)) > 0 ORDER BY 1, 2"))
}

/// Returns the statement of `.schema`.
pub fn build_schema_statement(session: &Session, table: &str) -> String {
    if !table.is_empty() {
        return format!("DESCRIBE EXTENDED {table}");
    }
    let schema = session.get_setting("schema").map(|schema| session.dialect().quote_string(&schema));
    format!(
        "SELECT table_schema, table_name, column_name, data_type, unit FROM information_schema.columns {} \
         ORDER BY 1, 2, ordinal_position",
        schema.map(|schema| format!("WHERE lower(table_schema) = lower({schema})")).unwrap_or_default()
    )
}

pub fn format_help() -> String {
    let lines = COMMANDS.map(|(_, name, argument, description)| {
        format!("{:<17}{description}\n", format!("{name} {argument}"))
    });
    lines.concat()
        + "\nTo look around: SHOW SCHEMAS;  USE schema;  SHOW TABLES;  DESCRIBE table;  EXPLAIN query;"
}
