//! Accepting clients and handing them to the workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::frontend::Proxy;
use crate::net::{Listener, ServerTls};

/// After a failure, most likely for want of file descriptors. Meanwhile new clients wait in the kernel's queue.
const BACK_OFF: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// The longest that a stopping proxy spends on emptying that queue.
const LAST_CALL: Duration = Duration::from_secs(1);

pub async fn run(listener: Listener, proxy: Arc<Proxy>, tls: Option<ServerTls>, closing: CancellationToken) {
    let mut warned: Option<Instant> = None;
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok(incoming) => proxy.adopt(incoming, tls.clone()).await,
            Err(error) => {
                if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                    tracing::warn!(%error, clients = proxy.clients(), "cannot accept a client; is the limit on open files too low?");
                    warned = Some(Instant::now());
                }
                sleep(BACK_OFF).await;
            }
        }
    }
    // The kernel resets the connections that are still queued on a socket when it closes.
    let deadline = Instant::now() + LAST_CALL;
    while let Ok(Ok(incoming)) = timeout(Duration::from_millis(1), listener.accept()).await {
        proxy.adopt(incoming, tls.clone()).await;
        if Instant::now() > deadline {
            break;
        }
    }
}
