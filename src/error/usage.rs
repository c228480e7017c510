//! Mistakes in a request that the proxy must find itself. Where Redis has words for one, these are its words.

use crate::resp::ProtocolError;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Usage {
    #[error("Protocol error: {0}")]
    Protocol(ProtocolError),
    /// What was too long: `multibulk` or `bulk`.
    #[error("Protocol error: unauthenticated {0} length")]
    TooLongBeforeLogin(&'static str),
    #[error("wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("unknown subcommand or wrong number of arguments for '{subcommand}'. Try {command} HELP.")]
    SurplusArguments { command: Box<str>, subcommand: Box<str> },
    #[error("syntax error")]
    Syntax,
    #[error("value is not an integer or out of range")]
    NotAnInteger,
    #[error("DB index is out of range")]
    NoSuchDatabase,
    #[error("no such key")]
    NoSuchKey,
    #[error("must be exactly 16 hexadecimal characters")]
    Digest,
    #[error("One or more scores can't be converted into double")]
    SortWeight,
    #[error("Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")]
    LcsTooLarge,
    #[error("the destination's node cannot hold {0}")]
    CannotHold(&'static str),
    #[error("invalid cursor")]
    Cursor,
    #[error("timeout is not a float or out of range")]
    TimeoutNotAFloat,
    #[error("timeout is not an integer or out of range")]
    TimeoutNotAnInteger,
    #[error("timeout is negative")]
    TimeoutNegative,
    #[error("timeout is out of range")]
    TimeoutTooLong,
    #[error("This instance has cluster support disabled")]
    NoCluster,
    #[error("The command has no key arguments")]
    NoKeys,
    #[error("count should be greater than or equal to -1")]
    SlowlogCount,

    #[error(
        "Can't execute '{0}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
    )]
    WhileSubscribed(&'static str),
    #[error("Replica can't interact with the keyspace")]
    WhileMonitoring,
    #[error("MULTI calls can not be nested")]
    NestedMulti,
    #[error("{0} without MULTI")]
    WithoutMulti(&'static str),
    #[error("WATCH inside MULTI is not allowed")]
    WatchInMulti,
    #[error("Command not allowed inside a transaction")]
    NotInMulti,
    #[error("Command '{0}' not allowed inside a transaction")]
    NamedNotInMulti(&'static str),
    #[error("SSUBSCRIBE isn't allowed for a DENY BLOCKING client")]
    ShardSubscribeInMulti,
    #[error("a change of the ring is not allowed inside a transaction")]
    RingChangeInMulti,
    #[error("LOCK.ACQUIRE cannot WAIT inside a transaction")]
    LockWaitInMulti,

    #[error(
        "AUTH <password> called without any password configured for the default user. \
         Are you sure your configuration is correct?"
    )]
    NoPasswordSet,
    #[error("Protocol version is not an integer or out of range")]
    ProtocolVersion,
    #[error("Syntax error in HELLO option '{0}'")]
    HelloOption(Box<str>),

    #[error("{label} cannot be longer than {max} bytes.")]
    LabelTooLong { label: Box<str>, max: usize },
    #[error("{0} cannot contain spaces, newlines or special characters.")]
    LabelCharacters(Box<str>),
    #[error("Unrecognized option '{0}'")]
    UnknownOption(Box<str>),
    #[error("client-id should be greater than 0")]
    ClientIdNotPositive,
    #[error("Invalid client ID")]
    ClientId,
    #[error("No such user '{0}'")]
    NoSuchUser(Box<str>),
    #[error("Unknown client type '{0}'")]
    ClientType(Box<str>),
    #[error("{0} '{1}' not found")]
    NotFound(&'static str, Box<str>),
    #[error("CLIENT PAUSE mode must be WRITE or ALL")]
    PauseMode,
    #[error(
        "ringway does not pass on CONFIG SET for '{0}': it sets only what tunes a node, and never files, logins, \
         addresses or replication"
    )]
    Setting(Box<str>),
    #[error("No such client")]
    NoSuchClient,
    #[error("CLIENT UNBLOCK reason should be TIMEOUT or ERROR")]
    UnblockReason,

    #[error("The client ID you want redirect to does not exist")]
    RedirectTarget,
    #[error("A client can only redirect to a single other client")]
    SeveralRedirects,
    #[error("PREFIX option requires BCAST mode to be enabled")]
    PrefixWithoutBcast,
    /// What would be switched.
    #[error(
        "You can't switch {0} before disabling tracking for this client, and then re-enabling it with a different mode."
    )]
    TrackingModeSwitch(&'static str),
    #[error("OPTIN and OPTOUT are not compatible with BCAST")]
    OptWithBcast,
    #[error("You can't specify both OPTIN mode and OPTOUT mode")]
    OptInAndOut,
    #[error("Prefix '{new}' overlaps with an existing prefix '{old}'. Prefixes for a single client must not overlap.")]
    PrefixOverlapsOld { new: Box<str>, old: Box<str> },
    #[error(
        "Prefix '{first}' overlaps with another provided prefix '{second}'. \
         Prefixes for a single client must not overlap."
    )]
    PrefixesOverlap { first: Box<str>, second: Box<str> },
    #[error("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")]
    CachingWithoutTracking,
    #[error("CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode.")]
    CachingMode { answer: &'static str, mode: &'static str },
}

impl Usage {
    /// A client's argument, for an error that quotes it.
    pub fn quoted(argument: &[u8]) -> Box<str> {
        String::from_utf8_lossy(argument).into()
    }
}
