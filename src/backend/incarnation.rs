//! Telling one server process from another.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Control, ControlError};

/// A number that stands for the process behind the connection, and is the same whoever asks. `None` if the server is
/// busy with a script, or forbids every way to ask.
pub async fn identify(control: &mut Control) -> Result<Option<u64>, ControlError> {
    if let Some(run_id) = control.info("server").await?.as_ref().and_then(|info| info.get("run_id")) {
        return Ok(Some(xxh3_64(run_id.as_bytes())));
    }
    // `-@dangerous` forbids INFO. A server lists its commands in the order of a hash table, whose seed it draws at
    // random when it starts. Redis 6.2 has only the long form.
    for listing in [&["COMMAND", "LIST"][..], &["COMMAND"]] {
        if let Some(commands) = control.ask(listing).await? {
            let mut order = Xxh3::new();
            for command in commands.frame().items() {
                order.update(command.item(0).unwrap_or(command).bytes().unwrap_or_default());
            }
            return Ok(Some(order.digest()));
        }
    }
    Ok(None)
}
