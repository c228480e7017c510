//! What a server can hold, and fitting a copy's commands to that.

use std::collections::BTreeSet;

use super::connection::Connection;
use super::error::{Error, Unsupported};
use crate::command::stream_writes::is_usual_idmp;
use crate::resp::OwnedRequest;

/// Came with Redis 7.0, as did functions and the counters of streams.
pub const EXPIRE_TIME: &str = "PEXPIRETIME";
pub const FIELD_TTLS: &str = "HPEXPIREAT";
const IDEMPOTENT_PRODUCERS: &str = "XCFGSET";
const RELEASED_ENTRIES: &str = "XNACK";
pub const TIME_SERIES: &str = "TS.INFO";

/// Which of the commands above a server knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features(pub BTreeSet<String>);

impl Features {
    /// A server checks that it knows a command, and then its arity, before it checks the user's rights.
    pub async fn of(connection: &mut Connection) -> Result<Self, Error> {
        const ALL: [&str; 5] = [EXPIRE_TIME, FIELD_TTLS, IDEMPOTENT_PRODUCERS, RELEASED_ENTRIES, TIME_SERIES];
        ALL.iter().for_each(|command| connection.queue([command]));
        connection.flush().await?;
        let mut known = BTreeSet::new();
        for command in ALL {
            if !connection.read_any().await?.frame().is_error("ERR unknown command") {
                known.insert(command.to_owned());
            }
        }
        Ok(Self(known))
    }

    pub fn has(&self, command: &str) -> bool {
        self.0.contains(command)
    }

    pub fn has_functions(&self) -> bool {
        self.has(EXPIRE_TIME)
    }

    /// A command of a copy as this server has to get it, or `None` if it need not. A server without the counters of
    /// streams has no way to show that they are missing, so those alone are left out.
    pub fn fit(&self, request: OwnedRequest) -> Result<Option<OwnedRequest>, Unsupported> {
        let view = request.view();
        let lacks = |command| view.is(0, command) && !self.has(command);
        let cut = |length| Ok(Some(OwnedRequest::new(view.args().take(length))));
        match view.arg(0) {
            _ if lacks(FIELD_TTLS) => Err(Unsupported::FieldTtls),
            _ if lacks(RELEASED_ENTRIES) => Err(Unsupported::ReleasedEntries),
            _ if lacks(IDEMPOTENT_PRODUCERS) && is_usual_idmp(view) => Ok(None),
            _ if lacks(IDEMPOTENT_PRODUCERS) => Err(Unsupported::IdempotentProducers),
            b"XSETID" if !self.has(EXPIRE_TIME) => cut(3),
            b"XGROUP" if !self.has(EXPIRE_TIME) && view.is(1, "SETID") => cut(5),
            _ => Ok(Some(request)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_redis_6(line: &str) -> Result<Option<usize>, Unsupported> {
        Ok(Features::default().fit(OwnedRequest::new(line.split(' ')))?.map(|request| request.view().len()))
    }

    #[test]
    fn what_an_old_server_cannot_hold_is_refused_unless_it_says_nothing() {
        assert_eq!(on_redis_6("HPEXPIREAT k 5 FIELDS 1 f"), Err(Unsupported::FieldTtls));
        assert_eq!(on_redis_6("XNACK k g FAIL IDS 1 1-1"), Err(Unsupported::ReleasedEntries));
        assert_eq!(on_redis_6("XCFGSET k IDMP-DURATION 5 IDMP-MAXSIZE 100"), Err(Unsupported::IdempotentProducers));
        assert_eq!(on_redis_6("XCFGSET k IDMP-DURATION 100 IDMP-MAXSIZE 100"), Ok(None));
        assert_eq!(on_redis_6("XSETID k 1-1 ENTRIESADDED 1 MAXDELETEDID 0-0"), Ok(Some(3)));
        assert_eq!(on_redis_6("XGROUP SETID k g 1-1 ENTRIESREAD 1"), Ok(Some(5)));
    }
}
