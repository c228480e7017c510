//! Giving memory back to the system when a crowd of clients has left. glibc keeps what is freed below its heap's top.

use std::sync::Arc;
use std::time::Duration;

use crate::frontend::Proxy;

const PERIOD: Duration = Duration::from_millis(500);
/// So many connections, and half of all, must have gone.
const CROWD: usize = 500;

pub async fn trim_after_crowds(proxy: Arc<Proxy>) {
    let mut most = 0;
    loop {
        tokio::time::sleep(PERIOD).await;
        let connections = proxy.clients() + proxy.lent_links();
        most = most.max(connections);
        if most - connections >= CROWD.max(connections) {
            most = connections;
            let _ = tokio::task::spawn_blocking(trim).await;
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn trim() {
    // SAFETY: this is glibc's signature. It takes no pointer and any value, locks each arena that it works on, and
    // touches only free chunks.
    #[expect(unsafe_code, reason = "no safe call returns the free pages inside the heap")]
    unsafe extern "C" {
        safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

/// Other allocators need no telling.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim() {}
