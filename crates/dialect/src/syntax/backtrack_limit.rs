//! Bounds the parser's backtracking.
//!
//! sqlparser memoizes failures, but not successes. It parses the first argument of `position(a, b)` once
//! for the form with IN and again for the call, so n nested calls cost 2^n attempts. Dialects are
//! stateless, so the counter is thread-local.

use std::cell::Cell;

use datafusion::sql::sqlparser::parser::ParserError;

const ATTEMPTS_PER_TOKEN: usize = 32;
const BASE_ATTEMPTS: usize = 20_000;

thread_local!(static ATTEMPTS_LEFT: Cell<Option<usize>> = const { Cell::new(None) });

/// Runs `parse` with an attempt limit proportional to `token_count`. Returns `None` if it is exhausted.
pub(super) fn run_with_backtrack_limit<T>(token_count: usize, parse: impl FnOnce() -> T) -> Option<T> {
    ATTEMPTS_LEFT.set(Some(BASE_ATTEMPTS + token_count * ATTEMPTS_PER_TOKEN));
    let result = parse();
    (ATTEMPTS_LEFT.take() != Some(0)).then_some(result)
}

/// Counts one attempt at an expression.
pub(super) fn count_attempt() -> Result<(), ParserError> {
    ATTEMPTS_LEFT.set(ATTEMPTS_LEFT.get().map(|remaining| remaining.saturating_sub(1)));
    if ATTEMPTS_LEFT.get() == Some(0) { Err(ParserError::RecursionLimitExceeded) } else { Ok(()) }
}
