//! What a command, or a transaction, does to keys, as tracking sees it.

use std::collections::BTreeMap;

use crate::command::{self, Command, Flags, Serve};
use crate::session::Session;

#[derive(Default)]
pub struct Accesses {
    pub keys: BTreeMap<Vec<u8>, Access>,
    /// It may change keys that it does not name.
    pub writes_any: bool,
    /// It has a `CLIENT TRACKING` inside it, which takes effect only after the nodes have run the rest.
    pub switches_tracking: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Access {
    pub db: u32,
    pub is_written: bool,
    /// Only reads that the client may cache count.
    pub is_read: bool,
    /// The last thing done to it may be such a read.
    pub ends_in_read: bool,
}

impl Accesses {
    /// `script` says whether a script that is not in a transaction can read, and whether it can write.
    pub fn of(session: &Session, command: Command, script: Option<(bool, bool)>) -> Self {
        let (mut all, options) = (Self::default(), session.tracking.as_deref());
        let mut is_wanted = options.is_some_and(|options| options.caches_next());
        for command in session.expand(command) {
            let (spec, is_script) = (command.spec, is_script(command));
            match spec.serve {
                // Inside MULTI these hold for all the commands behind them.
                Serve::Client(command::Client::Caching) => match options {
                    Some(options) if options.opt_in && command.request.is(2, "YES") => is_wanted = true,
                    Some(options) if options.opt_out && command.request.is(2, "NO") => is_wanted = false,
                    _ => is_wanted |= all.switches_tracking,
                },
                Serve::Client(command::Client::Tracking) => {
                    let has = |word| (3..command.request.len()).any(|index| command.request.is(index, word));
                    is_wanted = command.request.is(2, "ON") && !has("BCAST") && !has("OPTIN");
                    all.switches_tracking = true;
                }
                _ => {}
            }
            let (reads, writes) = script.unwrap_or((is_script || spec.flags.has(Flags::READ), true));
            all.writes_any |= writes && spec.flags.has(Flags::WRITE) && command.keys().len() == 0;
            for index in spec.keys(command.request) {
                let access = all.keys.entry(command.arg(index).to_vec()).or_default();
                // PFCOUNT stores its result in the key.
                let is_written = spec.name == "pfcount" || (writes && spec.writes_key(command.request, index));
                let is_read = reads && is_wanted;
                access.db = command.db;
                access.is_written |= is_written;
                access.is_read |= is_read;
                access.ends_in_read = is_read || (access.ends_in_read && !is_written);
            }
        }
        all
    }
}

fn is_script(command: Command) -> bool {
    matches!(command.spec.serve, Serve::Eval | Serve::Evalsha | Serve::Fcall)
}
