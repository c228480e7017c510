//! Telling one server process from another.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Control, ControlError, Info};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incarnation {
    /// Stands for the process, and is the same whoever asks.
    Known(u64),
    /// It is running a script, and answers nothing else.
    Busy,
    /// It forbids every way to ask.
    Hidden,
}

impl Incarnation {
    pub async fn ask(control: &mut Control) -> Result<Self, ControlError> {
        let server = control.exchange(["INFO", "server"]).await?;
        if let Some(run_id) = Info::parse(server.frame().bytes().unwrap_or_default()).get("run_id") {
            return Ok(Self::Known(xxh3_64(run_id.as_bytes())));
        }
        if server.frame().is_error("BUSY") {
            return Ok(Self::Busy);
        }
        // `-@dangerous` forbids INFO. A server lists its commands in the order of a hash table, whose seed it draws at
        // random when it starts. Redis 6.2 has only the long form.
        for listing in [&["COMMAND", "LIST"][..], &["COMMAND"]] {
            let commands = control.exchange(listing).await?;
            if commands.frame().is_error("BUSY") {
                return Ok(Self::Busy);
            }
            if commands.frame().error().is_none() {
                let mut order = Xxh3::new();
                for command in commands.frame().items() {
                    order.update(command.item(0).unwrap_or(command).bytes().unwrap_or_default());
                }
                return Ok(Self::Known(order.digest()));
            }
        }
        Ok(Self::Hidden)
    }
}
