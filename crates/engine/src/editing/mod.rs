//! What an editor needs for SQL that is incomplete. The shell and the workbench share it.

mod completion;
mod highlight;

pub use completion::{Completions, complete_sql};
pub use highlight::{
    HighlightToken, TokenKind, find_statement_ranges, may_contain_secret, tokenize_for_highlighting,
};
