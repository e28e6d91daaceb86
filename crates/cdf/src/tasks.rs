//! Background work that stops when its owner is dropped.

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::read_buffers::ReadBuffers;
use crate::{Error, ErrorKind, Result};

/// The result of a task that is already running.
pub(crate) type Task<T> = BoxFuture<'static, Result<T>>;

pub(crate) fn spawn_abortable<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Task<T> {
    AbortOnDropHandle::new(tokio::spawn(work)).map(|joined| joined.map_err(convert_join_error)?).boxed()
}

/// Runs `work` off the threads that serve connections.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(convert_join_error)
}

/// Starts polling `stream` immediately, up to `buffer_size` items ahead of its consumer. Each queued item is
/// charged to `buffers`; when that has no memory, polling waits until the queue is empty.
pub(crate) fn prefetch_stream<T: Send + 'static>(
    stream: impl Stream<Item = Result<T>> + Send + 'static,
    buffer_size: usize,
    buffers: ReadBuffers,
    get_byte_count: fn(&T) -> usize,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(buffer_size.max(1));
    let producer = spawn_abortable(async move {
        let mut stream = std::pin::pin!(stream);
        while let Some(item) = stream.next().await {
            let item = item?;
            let reservation = buffers.reserve_bytes(get_byte_count(&item));
            let is_closed = sender.send((item, reservation)).await.is_err()
                || !buffers.can_read_ahead() && sender.reserve_many(sender.max_capacity()).await.is_err();
            if is_closed {
                break;
            }
        }
        Ok(())
    });
    async_stream::try_stream! {
        // The reservation lasts until the consumer asks for the next item.
        while let Some((item, _reservation)) = receiver.recv().await {
            yield item;
        }
        // The channel also closes if the producer fails, which must not look like the end of the data.
        producer.await?;
    }
    .boxed()
}

fn convert_join_error(error: JoinError) -> Error {
    Error::new(ErrorKind::Unavailable, format!("a read was interrupted: {error}"))
}
