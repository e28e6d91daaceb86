//! Matches regular expressions, with each dialect's rule for the extent of a match.

use std::ops::Range;
use std::sync::OnceLock;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use fancy_regex::{Expr, Regex, RegexBuilder};
use regex_automata::nfa::thompson::NFA;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::{Anchored, Input, MatchKind};

use super::regex_syntax::{EndAnchor, translate_pattern};
use crate::Dialect;

const MAX_AUTOMATON_BYTES: usize = 10 << 20;
/// The backtracking steps for one search. Only look-around and back-references backtrack.
const MAX_BACKTRACK_COUNT: usize = 10_000_000;

/// The byte range of the match, then of each group.
pub(super) type Groups = Vec<Option<Range<usize>>>;

fn to_regex_error(error: fancy_regex::Error) -> DataFusionError {
    exec_datafusion_err!("invalid or too complex regular expression: {error}")
}

pub(super) struct CompiledRegex {
    regex: Regex,
    /// For Java: the translation for input that ends in a line terminator, compiled on first use.
    line_end_variant: Option<(String, OnceLock<Regex>)>,
    /// For PostgreSQL: an automaton that finds every match from one start, and which of them is selected.
    extent_search: Option<(PikeVM, Preference)>,
}

/// Whether a PostgreSQL pattern selects the longest or the shortest match at the leftmost position.
#[derive(Clone, Copy, PartialEq)]
enum Preference {
    Longest,
    Shortest,
}

/// The first quantifier or alternation decides for the whole pattern.
fn find_preference(pattern: &Expr) -> Option<Preference> {
    match pattern {
        Expr::Alt(_) => Some(Preference::Longest),
        Expr::Repeat { lo, hi, greedy, .. } if lo != hi => {
            Some(if *greedy { Preference::Longest } else { Preference::Shortest })
        }
        Expr::LookAround(..) => None,
        _ => pattern.children_iter().find_map(find_preference),
    }
}

/// Counts the quantifiers and alternations of `pattern`. One that may select among several lengths at each
/// repetition counts twice.
fn count_choices(pattern: &Expr) -> usize {
    let nested_count = pattern.children_iter().map(count_choices).sum::<usize>();
    match pattern {
        Expr::LookAround(..) => 0,
        Expr::Alt(_) => nested_count + 2,
        Expr::Repeat { lo, hi, .. } => nested_count * 2 + usize::from(lo != hi),
        _ => nested_count,
    }
    .min(2)
}

impl CompiledRegex {
    /// If `needs_extent`, PostgreSQL's rule for the length of a match applies.
    pub fn compile(pattern: &str, flags: &str, dialect: Dialect, needs_extent: bool) -> Result<Self> {
        let [plain, line_end] = [EndAnchor::Plain, EndAnchor::LookAhead]
            .map(|anchor| translate_pattern(pattern, flags, dialect, anchor));
        let (plain, line_end) = (plain?, line_end?);
        let mut preference = None;
        if needs_extent && dialect == Dialect::Postgres {
            // With one choice, the first match that backtracking finds is the preferred one.
            let tree = Expr::parse_tree(&plain).map_err(to_regex_error)?.expr;
            preference = find_preference(&tree).filter(|_| count_choices(&tree) > 1);
        }
        let extent_search = preference.and_then(|preference| {
            let config = PikeVM::config().match_kind(MatchKind::All);
            let limits = NFA::config().nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
            Some((PikeVM::builder().configure(config).thompson(limits).build(&plain).ok()?, preference))
        });
        // The automaton has no look-around and no back-references.
        let backtracking_preference = preference.filter(|_| extent_search.is_none());
        if backtracking_preference == Some(Preference::Shortest) {
            return exec_err!(
                "the pattern {pattern} is not supported: it has a look-around or a back-reference, and a lazy \
                 quantifier before another quantifier or an alternation"
            );
        }
        let regex = Self::build_regex(&plain, backtracking_preference.is_some())?;
        let line_end_variant = (line_end != plain).then(|| (line_end, OnceLock::new()));
        Ok(Self { regex, line_end_variant, extent_search })
    }

    fn build_regex(pattern: &str, is_longest: bool) -> Result<Regex> {
        RegexBuilder::new(pattern)
            .backtrack_limit(MAX_BACKTRACK_COUNT)
            .leftmost_longest(is_longest)
            .build()
            .map_err(to_regex_error)
    }

    fn select_regex(&self, text: &str) -> Result<&Regex> {
        let Some((pattern, cell)) = self.line_end_variant.as_ref().filter(|_| text.ends_with(['\n', '\r']))
        else {
            return Ok(&self.regex);
        };
        match cell.get() {
            Some(regex) => Ok(regex),
            None => Self::build_regex(pattern, false).map(|regex| cell.get_or_init(|| regex)),
        }
    }

    pub fn get_group_count(&self) -> usize {
        self.regex.captures_len() - 1
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.select_regex(text)?.is_match(text).map_err(to_regex_error)
    }

    /// Returns up to `limit` matches from the byte offset `start`. Unlike in Rust, an empty match may
    /// directly follow another match.
    pub fn find_matches(&self, text: &str, mut start: usize, limit: usize) -> Result<Vec<Groups>> {
        let (regex, mut matches, mut cache) = (self.select_regex(text)?, Vec::new(), None);
        while matches.len() < limit
            && start <= text.len()
            && let Some(captures) = regex.captures_from_pos(text, start).map_err(to_regex_error)?
        {
            let mut groups: Groups =
                (0..captures.len()).map(|index| captures.get(index).map(|group| group.range())).collect();
            if let (Some((automaton, preference)), Some(first_match)) = (&self.extent_search, captures.get(0))
            {
                let input = Input::new(text)
                    .range(first_match.start()..)
                    .anchored(Anchored::Yes)
                    .earliest(*preference == Preference::Shortest);
                let mut captures = automaton.create_captures();
                automaton.search(
                    cache.get_or_insert_with(|| automaton.create_cache()),
                    &input,
                    &mut captures,
                );
                groups = (0..groups.len())
                    .map(|index| captures.get_group(index).map(|span| span.range()))
                    .collect();
            }
            let extent = groups[0].clone().unwrap_or_default();
            let next_length = || text[extent.end..].chars().next().map_or(1, char::len_utf8);
            start = extent.end + if extent.is_empty() { next_length() } else { 0 };
            matches.push(groups);
        }
        Ok(matches)
    }
}
