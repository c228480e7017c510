//! Health checks. Only a node's monitor calls it up or down; links merely ask it to look.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{Control, ControlError, Handshake, Upstream, sentinel};
use crate::net::NodeAddress;
use crate::resp::Reply;

const PING_EVERY: Duration = Duration::from_secs(1);
const FACTS_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// What a node has said of itself. Where it forbids `CONFIG GET`, Redis's defaults stand in.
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
            commands: Arc::default(),
        }
    }
}

impl Facts {
    /// The version in a form that sorts.
    pub fn version_numbers(&self) -> Vec<u32> {
        self.version.split('.').map(|part| part.parse().unwrap_or_default()).collect()
    }
}

/// Watches the node until the task is dropped. `changed` is called when its status, its facts or its primary change.
pub async fn monitor(upstream: Arc<Upstream>, changed: impl Fn()) {
    match upstream.address() {
        NodeAddress::Direct(_) => check_health(&upstream, &changed).await,
        NodeAddress::Sentinel(watched) => {
            tokio::join!(sentinel::follow(&upstream, watched, &changed), check_health(&upstream, &changed));
        }
    }
}

/// Never returns.
async fn check_health(upstream: &Upstream, changed: &impl Fn()) {
    let mut retry = FIRST_RETRY;
    loop {
        let handshake = Handshake { name: upstream.connector.name(), ..Handshake::default() };
        let generation = upstream.generation();
        let watched = async {
            let mut control = upstream.connect(&handshake).await?;
            let ended = watch(upstream, &mut control, &handshake.name, changed).await;
            retry = FIRST_RETRY;
            // A connection that was merely closed proves nothing: the next attempt will tell.
            ended.or_else(|error| if matches!(error, ControlError::Io(_)) { Ok(()) } else { Err(error) })
        };
        let outcome = tokio::select! {
            biased;
            () = upstream.superseded(generation) => continue,
            outcome = watched => outcome,
        };
        if let Err(error) = outcome {
            if upstream.set_down(Some(error.to_string().into())) {
                tracing::warn!(node = %upstream.name(), address = %upstream.address(), cause = %error, "node is down");
                changed();
            }
            retry = (retry * 2).min(LONGEST_RETRY);
        }
        tokio::select! {
            () = sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
            () = upstream.superseded(generation) => {}
        }
    }
}

/// Pings over one connection until that fails or the proxy's links get another name.
async fn watch(
    upstream: &Upstream,
    control: &mut Control,
    name: &str,
    changed: &impl Fn(),
) -> Result<(), ControlError> {
    let mut facts_due = Instant::now();
    while upstream.connector.name() == name {
        let mut news = false;
        if Instant::now() >= facts_due {
            let known = upstream.facts();
            let facts = read_facts(control, known.as_deref()).await?;
            news = known.as_deref() != Some(&facts);
            upstream.facts.store(Some(Arc::new(facts)));
            facts_due = Instant::now() + FACTS_EVERY;
        }
        // A node that answers LOADING or BUSY is up: its clients should hear that from the node itself.
        ask(control, &["PING"]).await?;
        if matches!(upstream.address(), NodeAddress::Sentinel(_)) && is_replica(control).await? {
            upstream.depose();
            return Err(ControlError::Refused("its primary has become a replica".into()));
        }
        if upstream.set_down(None) {
            tracing::info!(node = %upstream.name(), address = %upstream.address(), "node is up");
            news = true;
        }
        if news {
            changed();
        }
        tokio::select! {
            _ = timeout(PING_EVERY, upstream.suspected.notified()) => {}
            unasked = control.listen() => return unasked.map(drop),
        }
    }
    Ok(())
}

/// `HELLO` is the one way to ask that no ACL can forbid.
async fn is_replica(control: &mut Control) -> Result<bool, ControlError> {
    let hello = ask(control, &["HELLO"]).await?;
    Ok(hello.is_some_and(|hello| hello.frame().field("role").and_then(|role| role.text()) == Some("replica")))
}

/// The reply, or `None` if it is an error.
async fn ask(control: &mut Control, args: &[&str]) -> Result<Option<Reply>, ControlError> {
    match control.call(args).await {
        Ok(reply) => Ok(Some(reply)),
        Err(ControlError::Refused(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn read_facts(control: &mut Control, known: Option<&Facts>) -> Result<Facts, ControlError> {
    let mut facts = known.cloned().unwrap_or_default();
    if let Some(hello) = ask(control, &["HELLO"]).await? {
        let field = |name| hello.frame().field(name).and_then(|value| value.text()).map(String::from);
        facts.server = field("server").unwrap_or(facts.server);
        facts.version = field("version").unwrap_or(facts.version);
    }
    let mut setting = async |name: &str| -> Result<Option<usize>, ControlError> {
        let reply = ask(control, &["CONFIG", "GET", name]).await?;
        Ok(reply.and_then(|reply| usize::try_from(reply.frame().field(name)?.int()?).ok()))
    };
    facts.databases = setting("databases").await?.map_or(facts.databases, |count| count as u32);
    facts.bulk_limit = setting("proto-max-bulk-len").await?.unwrap_or(facts.bulk_limit);
    facts.request_limit = setting("client-query-buffer-limit").await?.unwrap_or(facts.request_limit);
    if let Some(seconds) = setting("timeout").await? {
        facts.idle_limit = (seconds > 0).then(|| Duration::from_secs(seconds as u64));
    }
    // The list is long, and changes only with the server or its modules.
    let count = ask(control, &["COMMAND", "COUNT"]).await?.and_then(|count| count.frame().int());
    if count.is_some_and(|count| count != facts.commands.frame().items().count() as i64)
        && let Some(commands) = ask(control, &["COMMAND"]).await?
    {
        facts.commands = Arc::new(commands);
    }
    Ok(facts)
}
