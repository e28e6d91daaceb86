//! Limits the connections that have not authenticated yet, so that idle sockets cannot lock users out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_CONCURRENT_HANDSHAKES: usize = 256;
/// A younger handshake is never evicted, so that a burst of real logins queues instead of failing.
const MIN_EVICTION_AGE: Duration = Duration::from_secs(2);

pub(crate) struct HandshakeLimiter {
    permits: Arc<Semaphore>,
    /// Start times, oldest first. A token is canceled when its handshake ends or is evicted.
    handshakes: VecDeque<(Instant, CancellationToken)>,
}

pub(crate) struct HandshakePermit {
    /// Canceled when the connection must close to admit a newer one.
    pub evicted: CancellationToken,
    _cancel_on_drop: DropGuard,
    _permit: OwnedSemaphorePermit,
}

impl HandshakeLimiter {
    pub fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(MAX_CONCURRENT_HANDSHAKES)), handshakes: VecDeque::new() }
    }

    /// Waits for a permit. At the limit, the oldest handshake is evicted once it reaches `MIN_EVICTION_AGE`.
    pub async fn acquire_permit(&mut self) -> HandshakePermit {
        loop {
            self.handshakes.retain(|(_, token)| !token.is_cancelled());
            let oldest_start = self.handshakes.front().map_or_else(Instant::now, |(start, _)| *start);
            let mut acquire = std::pin::pin!(self.permits.clone().acquire_owned());
            let permit = match timeout_at(oldest_start + MIN_EVICTION_AGE, &mut acquire).await {
                Ok(permit) => permit,
                Err(_) => {
                    self.handshakes.pop_front().inspect(|(_, token)| token.cancel());
                    acquire.await
                }
            };
            // The semaphore is never closed.
            if let Ok(permit) = permit {
                let evicted = CancellationToken::new();
                self.handshakes.push_back((Instant::now(), evicted.clone()));
                return HandshakePermit {
                    _cancel_on_drop: evicted.clone().drop_guard(),
                    evicted,
                    _permit: permit,
                };
            }
        }
    }
}
