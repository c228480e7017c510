//! Places where a test can stop a change, so that it injects its fault at a known step. Release builds have none.

/// If `RINGWAY_FAILPOINTS` names a directory that has a file called `point`, creates `point.reached` beside it and
/// waits until either is removed.
#[cfg(debug_assertions)]
pub async fn reach(point: &str) {
    let Some(directory) = std::env::var_os("RINGWAY_FAILPOINTS") else { return };
    let gate = std::path::Path::new(&directory).join(point);
    let reached = gate.with_extension("reached");
    if gate.exists() && std::fs::write(&reached, "").is_ok() {
        while gate.exists() && reached.exists() {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    }
}

#[cfg(not(debug_assertions))]
pub async fn reach(_point: &str) {}
