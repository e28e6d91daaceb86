//! Warnings about a valid statement that is probably a mistake.

use std::sync::Arc;

use parking_lot::Mutex;

/// Bounds the notices of a statement that emits one for each row or batch.
const MAX_NOTICE_COUNT: usize = 20;

/// A warning that does not fail its statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub message: String,
    /// What to write instead.
    pub hint: Option<String>,
}

impl Notice {
    /// Creates a notice without a hint.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    /// Sets the hint.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Collects the notices of one statement, during planning and execution. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct NoticeSink(Arc<Mutex<NoticeLog>>);

#[derive(Debug, Default)]
struct NoticeLog {
    notices: Vec<Notice>,
    taken_count: usize,
}

impl NoticeSink {
    /// Adds `notice`, unless the statement has already emitted an equal one, or 20 others.
    pub fn push(&self, notice: Notice) {
        let mut log = self.0.lock();
        if log.notices.len() < MAX_NOTICE_COUNT && !log.notices.contains(&notice) {
            log.notices.push(notice);
        }
    }

    /// Returns whether `other` is a clone of this sink.
    pub fn is_same_sink(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Returns the notices that were added since the last call.
    pub fn take_notices(&self) -> Vec<Notice> {
        let mut log = self.0.lock();
        let notice_count = log.notices.len();
        let start = std::mem::replace(&mut log.taken_count, notice_count);
        log.notices[start..].to_vec()
    }
}
