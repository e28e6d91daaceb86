//! The position of an error in SQL text.

use datafusion::sql::sqlparser::tokenizer::Location;

/// A position in the text that was passed to [`crate::Session::parse_script`], after any byte order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Starts at 1.
    pub line: usize,
    /// Starts at 1, and counts characters.
    pub column: usize,
}

impl Position {
    /// Returns the number of characters of `sql` before this position, plus 1, as PostgreSQL reports it.
    pub fn to_character_number(self, sql: &str) -> usize {
        let preceding_lines = sql.split_inclusive('\n').take(self.line.saturating_sub(1));
        preceding_lines.map(|line| line.chars().count()).sum::<usize>() + self.column
    }

    /// Returns `None` for the empty location of a synthesized token.
    pub(crate) fn from_location(location: Location) -> Option<Self> {
        (location.line > 0).then_some(Self { line: location.line as usize, column: location.column as usize })
    }

    /// sqlparser's errors have no position field. Their messages end in the formatted location instead.
    pub(crate) fn from_parser_message(message: &str) -> Option<Self> {
        let (line, column) = message.rsplit_once(" at Line: ")?.1.split_once(", Column: ")?;
        Self::from_location(Location::new(line.parse().ok()?, column.parse().ok()?))
    }
}
