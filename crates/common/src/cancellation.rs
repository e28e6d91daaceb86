//! Cancellation of synchronous code, such as a loop that DataFusion runs without yielding.

use std::cell::RefCell;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static CURRENT_TOKEN: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

/// Cancels its tokens when it is dropped.
#[derive(Debug, Default)]
pub struct CancellationGuard(CancellationToken);

/// Connects the code that it runs to a [`CancellationGuard`].
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

impl CancellationGuard {
    /// Returns a token that is cancelled when `self` is dropped.
    pub fn create_token(&self) -> CancellationToken {
        self.0.clone()
    }
}

impl Drop for CancellationGuard {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

impl CancellationToken {
    /// Runs `operation`, within which [`check_cancellation`] tests this token.
    pub fn run_in_scope<T>(self, operation: impl FnOnce() -> T) -> T {
        let _restore = RestoreToken(CURRENT_TOKEN.replace(Some(self)));
        operation()
    }
}

/// Restores the thread's previous token, also after a panic.
struct RestoreToken(Option<CancellationToken>);

impl Drop for RestoreToken {
    fn drop(&mut self) {
        CURRENT_TOKEN.set(self.0.take());
    }
}

/// Fails if the statement that this thread is running has been cancelled. Call it in each iteration of a
/// loop whose duration the size of one batch does not bound.
pub fn check_cancellation() -> Result<(), Box<dyn Error + Send + Sync>> {
    let is_cancelled = CURRENT_TOKEN
        .with_borrow(|token| token.as_ref().is_some_and(|token| token.0.load(Ordering::Relaxed)));
    if is_cancelled { Err("statement canceled".into()) } else { Ok(()) }
}
