//! The line editor's parts: keys, prompt, colours, and when Enter runs what was typed.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use cdfsql_engine::Session;
use cdfsql_engine::editing::{TokenKind, tokenize_for_highlighting};
use nu_ansi_term::{Color, Style};
use reedline::{
    ColumnarMenu, EditCommand, Emacs, Highlighter, InputMode, KeyCode, KeyModifiers, MenuBuilder,
    PromptEditMode, PromptHistorySearch, Reedline, ReedlineEvent, ReedlineMenu, StyledText, ValidationResult,
    Validator,
};

use super::commands::{self, Command};
use super::completer::Completer;
use super::history::History;
use crate::terminal;

const MENU: &str = "completions";

pub fn build_editor(session: &Arc<Session>, home_directory: &Path) -> Reedline {
    let mut keys = reedline::default_emacs_keybindings();
    let complete = ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext]);
    keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, complete);
    keys.add_binding(KeyModifiers::SHIFT, KeyCode::BackTab, ReedlineEvent::MenuPrevious);
    keys.add_binding(
        KeyModifiers::ALT,
        KeyCode::Enter,
        ReedlineEvent::Edit(vec![EditCommand::InsertNewline]),
    );
    let menu =
        ColumnarMenu::default().with_name(MENU).with_input_mode(InputMode::FullBuffer).with_marker("> ");
    Reedline::create()
        .with_edit_mode(Box::new(Emacs::new(keys)))
        .with_history(Box::new(History::open_history(home_directory, session.clone())))
        .with_completer(Box::new(Completer::new(session.clone())))
        .with_menu(ReedlineMenu::EngineCompleter(Box::new(menu)))
        .with_quick_completions(true)
        .with_partial_completions(true)
        .with_highlighter(Box::new(SqlSyntax(session.clone())))
        .with_validator(Box::new(SqlSyntax(session.clone())))
        .with_ansi_colors(terminal::has_colour(&std::io::stderr()))
        .use_bracketed_paste(true)
}

/// Follows the session's dialect.
struct SqlSyntax(Arc<Session>);

impl Highlighter for SqlSyntax {
    fn highlight(&self, line: &str, _cursor: usize) -> StyledText {
        let mut styled = StyledText::new();
        for token in tokenize_for_highlighting(line, self.0.dialect()) {
            let style = match token.kind {
                TokenKind::Keyword => Color::Blue.bold(),
                TokenKind::String => Color::Green.normal(),
                TokenKind::Number => Color::Magenta.normal(),
                TokenKind::Comment => Style::new().dimmed(),
                TokenKind::Name | TokenKind::Whitespace | TokenKind::Symbol => Style::new(),
            };
            styled.push((style, token.text.to_owned()));
        }
        styled
    }
}

impl Validator for SqlSyntax {
    fn validate(&self, line: &str) -> ValidationResult {
        let is_sql = match commands::parse_command(line) {
            Some(Ok((Command::Plot, query))) => !query.is_empty(),
            other => other.is_none(),
        };
        let tokens = tokenize_for_highlighting(line, self.0.dialect());
        let last = tokens.iter().rfind(|token| !token.is_blank());
        if is_sql && last.is_some_and(|token| token.text != ";") {
            ValidationResult::Incomplete
        } else {
            ValidationResult::Complete
        }
    }
}

/// Names the current schema.
pub struct Prompt(String);

impl Prompt {
    pub fn from_session(session: &Session) -> Self {
        let place = session
            .get_setting("schema")
            .filter(|name| !name.is_empty())
            .or_else(|| session.get_setting("catalog"));
        Self(terminal::escape_text(&place.unwrap_or_default()).into_owned())
    }
}

impl reedline::Prompt for Prompt {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        self.0.as_str().into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _mode: PromptEditMode) -> Cow<'_, str> {
        "> ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!(" (search: {}) ", search.term).into()
    }
}
