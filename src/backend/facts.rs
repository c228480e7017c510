//! A node's version, limits and commands.

use std::sync::Arc;
use std::time::Duration;

use super::tuning::{self, SharedSettings};
use super::{Control, ControlError};
use crate::error;
use crate::resp::Reply;

/// What a node has said of itself. Where it forbids `CONFIG GET`, Redis's defaults stand in for its limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    /// `redis` or `valkey`, and that product's version, as `HELLO` gives them.
    pub server: String,
    pub version: String,
    pub databases: u32,
    /// The node hangs up on an argument larger than this,
    pub bulk_limit: usize,
    /// and on a request or a transaction larger than this,
    pub request_limit: usize,
    /// and, if this is set, on a connection that has been idle for so long.
    pub idle_limit: Option<Duration>,
    /// It also hangs up on a connection whose replies are too large: it has an output limit for normal clients, or
    /// `maxmemory-clients`.
    pub limits_replies: bool,
    /// Its user may not open and end a `MULTI`, so the commands meant for one would run by themselves.
    pub forbids_multi: bool,
    pub settings: SharedSettings,
    /// Its reply to `COMMAND`.
    pub commands: Arc<Reply>,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            server: "redis".into(),
            version: "6.2.0".into(),
            databases: 16,
            bulk_limit: 512 << 20,
            request_limit: 1 << 30,
            idle_limit: None,
            limits_replies: false,
            forbids_multi: false,
            settings: SharedSettings::new(),
            commands: Arc::default(),
        }
    }
}

impl Facts {
    /// The version in a form that sorts.
    pub fn version_numbers(&self) -> Vec<u32> {
        self.version.split('.').map(|part| part.parse().unwrap_or_default()).collect()
    }

    /// The error for `MULTI` or `WATCH` inside a transaction, on a server where that aborts it.
    pub fn refusal_in_multi(&self, name: &'static str) -> Option<error::Usage> {
        let entry = self.commands.frame().items().find(|it| it.item(0).and_then(|name| name.text()) == Some(name))?;
        entry.item(2)?.items().find(|flag| flag.text() == Some("no_multi"))?;
        Some(if self.version_numbers() >= vec![9] {
            error::Usage::NamedNotInMulti(name)
        } else {
            error::Usage::NotInMulti
        })
    }

    /// What the node does not tell this time, because it is busy or forbids it, stays as it is in `self`.
    pub(super) async fn reread(&self, control: &mut Control) -> Result<Self, ControlError> {
        let mut facts = self.clone();
        if let Some(hello) = control.ask(["HELLO"]).await? {
            let field = |name| hello.frame().field(name).and_then(|value| value.text()).map(String::from);
            facts.server = field("server").unwrap_or(facts.server);
            facts.version = field("version").unwrap_or(facts.version);
        }
        let mut number = async |name: &str| -> Result<Option<usize>, ControlError> {
            Ok(control.setting(name).await?.and_then(|value| value.parse().ok()))
        };
        facts.bulk_limit = number("proto-max-bulk-len").await?.unwrap_or(facts.bulk_limit);
        facts.request_limit = number("client-query-buffer-limit").await?.unwrap_or(facts.request_limit);
        if let Some(seconds) = number("timeout").await? {
            facts.idle_limit = (seconds > 0).then(|| Duration::from_secs(seconds as u64));
        }
        facts.databases = match number("databases").await? {
            Some(count) => count as u32,
            None => count_databases(control, facts.databases).await?.unwrap_or(facts.databases),
        };
        facts.limits_replies = limits_replies(control).await?.unwrap_or(facts.limits_replies);
        facts.settings.extend(tuning::read(control).await?);
        facts.forbids_multi = forbids_multi(control).await?;
        // The list is long, and changes only with the server or its modules.
        let count = control.ask(["COMMAND", "COUNT"]).await?.and_then(|count| count.frame().int());
        if count.is_some_and(|count| count != facts.commands.frame().items().count() as i64)
            && let Some(commands) = control.ask(["COMMAND"]).await?
        {
            facts.commands = Arc::new(commands);
        }
        Ok(facts)
    }
}

/// Finds the first database that `SELECT` calls out of range. The usual case, that it is `expected`, takes two tries.
async fn count_databases(control: &mut Control, expected: u32) -> Result<Option<u32>, ControlError> {
    let (mut present, mut absent) = (0, i32::MAX as u32);
    let mut guesses = [expected.saturating_sub(1), expected].into_iter();
    while absent - present > 1 {
        let db = guesses.find(|db| (present + 1..absent).contains(db)).unwrap_or(present.midpoint(absent));
        match control.call(["SELECT", &db.to_string()]).await {
            Ok(_) => present = db,
            Err(ControlError::Refused(error)) if error.contains("out of range") => absent = db,
            Err(ControlError::Refused(_)) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    Ok(Some(absent))
}

async fn forbids_multi(control: &mut Control) -> Result<bool, ControlError> {
    // An EXEC ends a transaction even if it is refused.
    let (probes, mut is_forbidden) = (["MULTI", "DISCARD", "EXEC"], false);
    probes.iter().for_each(|command| control.queue([command]));
    control.flush().await?;
    for _ in probes {
        is_forbidden |= control.read().await?.frame().error().is_some_and(is_refusal);
    }
    Ok(is_forbidden)
}

fn is_refusal(error: &[u8]) -> bool {
    [&b"NOPERM"[..], b"ERR unknown command"].iter().any(|words| memchr::memmem::find(error, words).is_some())
}

async fn limits_replies(control: &mut Control) -> Result<Option<bool>, ControlError> {
    let Some(classes) = control.setting("client-output-buffer-limit").await? else {
        // Without CONFIG, a limit shows only once it has been enforced.
        let counters = ["client_output_buffer_limit_disconnections", "evicted_clients"];
        return Ok(control.info("stats").await?.map(|stats| counters.iter().any(|name| stats.number(name) > Some(0))));
    };
    // Each class is followed by its hard limit, its soft limit and the soft limit's seconds.
    let mut normal = classes.split(' ').skip_while(|word| *word != "normal").skip(1).take(2);
    let limited = normal.any(|limit| limit != "0");
    Ok(Some(limited || control.setting("maxmemory-clients").await?.is_some_and(|limit| limit != "0")))
}
