//! Runs the engine's work on threads of its own, while the calling thread waits without the GIL.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use crate::error::PendingException;

/// How long Ctrl-C may go unnoticed.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A forked process inherits none of its parent's threads, so it starts a runtime of its own.
pub(crate) fn get_runtime() -> Result<&'static Runtime, PendingException> {
    static CURRENT: Mutex<Option<(u32, &'static Runtime)>> = Mutex::new(None);

    let mut current = CURRENT.lock();
    match *current {
        Some((process_id, runtime)) if process_id == std::process::id() => Ok(runtime),
        _ => {
            let runtime =
                Box::leak(Box::new(cdfsql::build_runtime().map_err(PendingException::internal_error)?));
            Ok(current.insert((std::process::id(), runtime)).1)
        }
    }
}

/// Also use this for synchronous code that recurses over a statement: a Python thread's stack is small.
pub(crate) fn block_on<T: Send + 'static, E: Into<PendingException> + Send + 'static>(
    py: Python<'_>,
    future: impl Future<Output = Result<T, E>> + Send + 'static,
) -> PyResult<T> {
    block_on_with_poll(py, future, || Ok(()))
}

/// Calls `on_poll` while it waits. An exception from `on_poll` or a signal handler cancels `future`.
pub(crate) fn block_on_with_poll<T: Send + 'static, E: Into<PendingException> + Send + 'static>(
    py: Python<'_>,
    future: impl Future<Output = Result<T, E>> + Send + 'static,
    on_poll: impl Fn() -> PyResult<()>,
) -> PyResult<T> {
    let (sender, receiver) = sync_channel(1);
    let receiver = Mutex::new(receiver);
    let _task = AbortOnDropHandle::new(get_runtime()?.spawn(async move { drop(sender.send(future.await)) }));
    loop {
        match py.detach(|| receiver.lock().recv_timeout(SIGNAL_POLL_INTERVAL)) {
            Ok(result) => return Ok(result.map_err(Into::into)?),
            Err(RecvTimeoutError::Timeout) => py.check_signals().and_then(|()| on_poll())?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PendingException::internal_error(
                    "the statement was aborted by an internal error in cdfsql",
                )
                .into());
            }
        }
    }
}
