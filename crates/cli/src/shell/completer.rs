//! Tab completion: the shell's commands, and the engine's candidates for SQL.

use std::sync::Arc;

use cdfsql_engine::Session;
use cdfsql_engine::editing::{Completions, complete_sql};
use reedline::{CompletionResult, Span, Suggestion};
use tokio::runtime::Handle;

use super::commands::COMMANDS;
use crate::terminal;

pub struct Completer {
    session: Arc<Session>,
    runtime: Handle,
}

impl Completer {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, runtime: Handle::current() }
    }
}

impl reedline::Completer for Completer {
    fn complete(&mut self, line: &str, cursor: usize) -> CompletionResult {
        let Completions { start, candidates } = if line.starts_with('.') && !line[..cursor].contains(' ') {
            let prefix = line[..cursor].to_lowercase();
            let names = COMMANDS.iter().map(|command| command.1.to_owned());
            Completions { start: 0, candidates: names.filter(|name| name.starts_with(&prefix)).collect() }
        } else {
            self.runtime.block_on(complete_sql(&self.session, line, cursor))
        };
        let suggest = |value: String| Suggestion {
            append_whitespace: value.ends_with("=>"),
            value,
            span: Span::new(start, cursor),
            ..Suggestion::default()
        };
        let printable = candidates.into_iter().filter(|value| terminal::escape_text(value) == *value);
        CompletionResult::fresh(printable.map(suggest).collect::<Vec<_>>())
    }
}
