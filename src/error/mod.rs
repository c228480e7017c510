//! Every way in which a client's command can fail, and the words that the client gets for it.
//!
//! An error stays a value until it is written to a client. Only a node's own errors are told apart by their text.

mod link;
mod recipe;
mod rejection;
mod usage;

use std::sync::Arc;
use std::time::Duration;

pub use link::{LinkError, NoMajority, NotReady};
pub use recipe::RecipeError;
pub use usage::Usage;

use crate::resp::{Frame, Value};

pub type Result<T = Value, E = Error> = std::result::Result<T, E>;

/// The codes that are counted by name. Scripts can make up others without end, which count as the last.
pub const CODES: [&str; 16] = [
    "ERR",
    "WRONGTYPE",
    "NODEDOWN",
    "UNCERTAIN",
    "CROSSSLOT",
    "THROTTLED",
    "EXECABORT",
    "NOAUTH",
    "NOPERM",
    "WRONGPASS",
    "NOSCRIPT",
    "OOM",
    "BUSY",
    "LOADING",
    "READONLY",
    "OTHER",
];

/// The errors that are a node's fault. The others are the application's own, such as WRONGTYPE.
pub const FAILURES: [&str; 6] = ["NODEDOWN", "UNCERTAIN", "OOM", "LOADING", "READONLY", "BUSY"];

const SHARE_A_NODE: &str = "give the keys one hash tag, as in {user:7}:cart, or put them in a group with PROXY GROUP";

/// Its `Display` is the error's text without its [code](Error::code).
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Link(#[from] LinkError),
    /// A node's error reply, with its code.
    #[error("{}", String::from_utf8_lossy(.0))]
    Node(Arc<[u8]>),
    /// The command table or a recipe has refused the request, in these words.
    #[error("{}", String::from_utf8_lossy(.0.strip_prefix(b"ERR ").unwrap_or(.0)))]
    Rejected(Arc<[u8]>),
    /// The request is wrong in itself, or in the state that its connection is in.
    #[error(transparent)]
    Usage(#[from] Usage),
    #[error(transparent)]
    Recipe(#[from] RecipeError),
    #[error(transparent)]
    NoMajority(#[from] NoMajority),

    #[error("Authentication required.")]
    NotLoggedIn,
    #[error(
        "HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> option \
         can be used to authenticate the client and select the RESP protocol version at the same time"
    )]
    HelloWithoutLogin,
    #[error("invalid username-password pair or user is disabled.")]
    WrongPassword,
    #[error("User {user} has no permissions to run the '{command}' command: {why}")]
    CommandDenied { user: Box<str>, command: &'static str, why: Denial },
    #[error("No permissions to access a key")]
    KeyDenied,
    #[error("No permissions to access a channel")]
    ChannelDenied,
    #[error("names that start with __ringway: are the proxy's own")]
    OwnName,
    #[error(
        "ringway serves only local clients while the default user has no password. Set one under `users`, or set \
         `protected_mode: false`"
    )]
    ProtectedMode,

    #[error("key {key} is clamped to {per_second} a second; {}", retry_advice(*.retry_after))]
    Throttled { key: Box<str>, per_second: u32, retry_after: Option<Duration> },
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error("ringway does not serve '{command}': {reason}")]
    NotServed { command: &'static str, reason: &'static str },
    #[error("the keys of '{command}' are on several nodes, and {why}; {SHARE_A_NODE}")]
    CrossNode { command: &'static str, why: Unsplittable },
    #[error("the keys of '{command}' share no token, and cross_node is strict; {SHARE_A_NODE}")]
    Strict { command: &'static str },
    #[error(
        "a database that is kept whole can be swapped only with one on the same node; to move single keys, {SHARE_A_NODE}"
    )]
    SwapAcrossNodes,

    #[error("Transaction discarded because of previous errors.")]
    AbortedEarlier,
    #[error("Transaction discarded because of: {}", .0.as_cause())]
    Aborted(Box<Error>),
    #[error("only some nodes did their part; from node {node}: {}", String::from_utf8_lossy(&.cause.text()))]
    PartlyDone { node: Arc<str>, cause: Box<Error> },
    #[error("node {node} must answer before a transaction on one of its keys can be settled; the command did not run")]
    InDoubt { node: Arc<str> },
    /// A transaction has to give up its marks. It starts again, unless it has applied something.
    #[error("this proxy lost touch with one of its nodes")]
    MustLetGo,
    #[error("it will be applied on all its nodes or on none, once they answer: {}", String::from_utf8_lossy(&.0.text()))]
    Unfinished(Box<Error>),
    #[error(
        "the key is moving to another node, and the outcome of the cut-over is not known yet; the command did not run"
    )]
    CutOverUndecided,

    #[error("No matching script. Please use EVAL.")]
    NoScript,
    #[error("Function not found")]
    NoFunction,
    #[error("on several nodes, FCALL cannot follow a change to the functions in the same transaction")]
    FunctionAfterChange,
    #[error(
        "script {script} reached for a key outside the hash tag or group of its other keys, and was stopped {}; from \
         now on it runs in the proxy, where it may touch any key",
        if *.has_written { "after it had written" } else { "before it wrote anything" }
    )]
    ScriptStrayed { script: Box<str>, has_written: bool },
    #[error("its script does not make the calls that it made before it was cut short")]
    ScriptDiverged,
    #[error("the script waits for the repair that follows an upgrade, and that waits for node {node}; it did not run")]
    RepairPending { node: Arc<str> },

    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("client unblocked via CLIENT UNBLOCK")]
    Unblocked,
    #[error("unsupported protocol version")]
    UnsupportedProtocol,
    #[error("a node's reply to {0} is not what Redis sends")]
    OddReply(&'static str),
    #[error("the proxy is starting or stopping")]
    NotRunning,
    #[error("the proxy is stopping")]
    Stopped,
}

/// Why a user may not run a command at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("it takes a user with `admin: true`")]
    NotAdmin,
    #[error("the user is read-only")]
    ReadOnly,
    #[error("the user is confined to some keys, and it can reach others")]
    OtherKeys,
    #[error("the user is confined to some channels, and it can reach others")]
    OtherChannels,
}

/// Why a command cannot run across nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsplittable {
    #[error("it cannot be split")]
    Never,
    #[error("they are too large to copy in one request")]
    TooLarge,
}

/// A bound that a request has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("max number of clients reached")]
    Clients,
    #[error("all {0} dedicated links are in use by blocking commands and WATCH; raise limits.dedicated_links")]
    DedicatedLinks(usize),
    #[error("the transaction is larger than limits.transaction_size")]
    Transaction,
    #[error("it is larger than limits.transaction_size, with its scripts' bodies")]
    TransactionWithScripts,
    #[error("it is larger than a node's client-query-buffer-limit")]
    NodeRequest,
    #[error("the watched keys are larger than limits.transaction_size")]
    WatchedKeys,
    #[error("the script has read too much since its last write for another to be made safely")]
    ScriptReplies,
    #[error("a client can track at most {count} prefixes, of {bytes} bytes in all")]
    TrackedPrefixes { count: usize, bytes: usize },
    #[error("a node's cursor is too large to be combined with others")]
    Cursor,
}

impl Error {
    /// The node's error, if that is what the reply is.
    pub fn of_reply(reply: Frame) -> Option<Self> {
        reply.error().map(|text| Self::Node(text.into()))
    }

    /// Whether a node gave this error, in words that start with `start`.
    pub fn node_said(&self, start: &str) -> bool {
        matches!(self, Self::Node(text) if text.starts_with(start.as_bytes()))
    }

    /// Whether it leaves open if the command took effect.
    pub fn may_have_run(&self) -> bool {
        matches!(
            self,
            Self::NoMajority(NoMajority { may_have_run: true, .. })
                | Self::Link(LinkError::MaybeRan { .. })
                | Self::PartlyDone { .. }
                | Self::Unfinished(_)
                | Self::Stopped
        )
    }

    /// For a `MULTI` that the proxy made up: the error of the command that aborted it.
    pub fn into_cause(self) -> Self {
        if let Self::Aborted(cause) = self { *cause } else { self }
    }

    /// The first word of the reply.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Node(text) => code_of(text),
            _ if self.may_have_run() => "UNCERTAIN",
            Self::Link(LinkError::NotReady { state: NotReady::Loading, .. }) => "LOADING",
            Self::Link(LinkError::NotReady { state: NotReady::Busy, .. }) => "BUSY",
            Self::Link(_) | Self::NoMajority(_) | Self::CutOverUndecided | Self::InDoubt { .. } | Self::MustLetGo => {
                "NODEDOWN"
            }
            Self::NotLoggedIn | Self::HelloWithoutLogin => "NOAUTH",
            Self::WrongPassword => "WRONGPASS",
            Self::CommandDenied { .. } | Self::KeyDenied | Self::ChannelDenied | Self::OwnName => "NOPERM",
            Self::ProtectedMode => "DENIED",
            Self::Throttled { .. } => "THROTTLED",
            Self::CrossNode { .. } | Self::Strict { .. } | Self::SwapAcrossNodes => "CROSSSLOT",
            Self::AbortedEarlier | Self::Aborted(_) => "EXECABORT",
            Self::WrongType => "WRONGTYPE",
            Self::NoScript => "NOSCRIPT",
            Self::ScriptStrayed { .. } => "CROSSSLOT",
            Self::RepairPending { .. } => "NODEDOWN",
            Self::Unblocked => "UNBLOCKED",
            Self::UnsupportedProtocol => "NOPROTO",
            _ => "ERR",
        }
    }

    /// What the client reads, without the leading `-`.
    pub fn text(&self) -> Vec<u8> {
        match self {
            Self::Node(text) | Self::Rejected(text) => text.to_vec(),
            _ => format!("{} {self}", self.code()).into(),
        }
    }

    /// Redis leaves the plain `ERR` out of an error that it quotes in `EXECABORT`.
    fn as_cause(&self) -> String {
        match self.code() {
            code if code != "ERR" && !matches!(self, Self::Node(_)) => format!("{code} {self}"),
            _ => self.to_string(),
        }
    }
}

impl From<Error> for Value {
    fn from(error: Error) -> Self {
        Self::Error(error.text())
    }
}

/// Which of [`CODES`] a node's error starts with.
pub fn code_of(text: &[u8]) -> &'static str {
    let word = text.split(|&byte| byte == b' ').next();
    CODES.into_iter().find(|code| Some(code.as_bytes()) == word).unwrap_or(CODES[CODES.len() - 1])
}

/// A key as one line of plain ASCII, for an error or a log.
pub fn quote(key: &[u8]) -> String {
    const MAX_LEN: usize = 200;
    let ellipsis = if key.len() > MAX_LEN { "..." } else { "" };
    format!("'{}{ellipsis}'", key[..key.len().min(MAX_LEN)].escape_ascii())
}

fn retry_advice(wait: Option<Duration>) -> String {
    match wait {
        Some(wait) => format!("retry in {} ms", wait.as_millis()),
        None => "this command cannot pass until PROXY CLAMP raises that".into(),
    }
}
