//! The result of one probe.

use std::fmt;

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The assumption held for the data that was probed.
    Confirmed,
    Contradicted,
    /// The project has no suitable data, or the probe failed.
    Untested,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Confirmed => "confirmed",
            Self::Contradicted => "contradicted",
            Self::Untested => "untested",
        })
    }
}

pub(super) struct Finding {
    pub verdict: Verdict,
    /// Never contains a name or a value from the project.
    pub detail: String,
    /// Whether the client detects the contradiction at run time and falls back.
    pub is_handled: bool,
}

impl Finding {
    pub fn new(holds: bool, detail: impl Into<String>) -> Self {
        let verdict = if holds { Verdict::Confirmed } else { Verdict::Contradicted };
        Self { verdict, detail: detail.into(), is_handled: false }
    }

    pub fn new_untested(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Untested, detail: reason.into(), is_handled: false }
    }

    pub fn from_counts(actual: usize, expected: usize) -> Self {
        Self::new(actual == expected, format!("{actual} rows, of {expected} expected"))
    }
}
