//! A request whose result concurrent statements share.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::{Error, Result};

pub(crate) type SharedFuture<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

/// Spawns `future` as a task, so that cancelling the statement that started it does not abort it.
pub(crate) fn spawn_shared<T: Send + Sync + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> SharedFuture<T> {
    let task = tokio::spawn(future);
    async { task.await.map_err(Error::from_internal_cause)?.map(Arc::new) }.boxed().shared()
}

pub(crate) fn has_failed<T>(future: &SharedFuture<T>) -> bool {
    matches!(future.clone().now_or_never(), Some(Err(_)))
}
