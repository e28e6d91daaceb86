//! Runs CPU-bound futures outside the runtime's worker threads, which serve sockets and timers.
//!
//! Each poll runs on tokio's blocking pool, where the operating system schedules statements fairly. A future
//! that is waiting occupies no thread.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use cdfsql_common::CancellationGuard;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Notify;

#[derive(Default)]
struct WakeSignal(Notify);

impl Wake for WakeSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Drives `future` to completion. Dropping the returned future drops `future` when its current poll ends,
/// and makes [`cdfsql_common::check_cancellation`] fail within that poll.
pub(crate) async fn run_on_blocking_pool<T: Send + 'static>(mut future: BoxFuture<'static, T>) -> T {
    let signal = Arc::new(WakeSignal::default());
    let cancellation = CancellationGuard::default();
    loop {
        let (waker, token) = (Waker::from(signal.clone()), cancellation.create_token());
        let task = tokio::task::spawn_blocking(move || {
            // `block_on` sets the cooperative budget, without which DataFusion's operators never yield.
            let poll_once = async { future.poll_unpin(&mut Context::from_waker(&waker)) };
            let poll = token.run_in_scope(|| Handle::current().block_on(poll_once));
            (poll, future)
        });
        future = match task.await.map_err(|error| error.try_into_panic()) {
            Ok((Poll::Ready(output), _)) => return output,
            Ok((Poll::Pending, future)) => future,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task.
            Err(Err(_)) => std::future::pending().await,
        };
        signal.0.notified().await;
    }
}

/// Moves the tasks that DataFusion spawns for its partitions to the blocking pool too.
pub(crate) fn install_task_hook() {
    // This fails only if a hook is already installed.
    _ = set_join_set_tracer(&TaskHook);
}

struct TaskHook;

type TaskOutput = Box<dyn Any + Send>;

impl JoinSetTracer for TaskHook {
    fn trace_future(&self, future: BoxFuture<'static, TaskOutput>) -> BoxFuture<'static, TaskOutput> {
        run_on_blocking_pool(future).boxed()
    }

    fn trace_block(
        &self,
        block: Box<dyn FnOnce() -> TaskOutput + Send>,
    ) -> Box<dyn FnOnce() -> TaskOutput + Send> {
        block
    }
}
