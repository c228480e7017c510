//! The ways in which a command is served.

/// What the proxy does with a command.
///
/// A command that has keys may show none in a malformed request. Any node can then give the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serve {
    /// Forwarded if all its keys are on one node, and `CROSSSLOT` if not.
    Keyed,
    /// Split by node, and the replies merged.
    Split(Split),
    Msetnx,
    Msetex,
    /// Reads several keys and writes at most one, so one node can run it on copies of the others.
    Gather,
    /// Takes a value from its first key and delivers it to its second.
    Move(Move),
    Copy,
    /// MOVE, whose key may belong to another node in the other database.
    MoveDb,
    /// SORT and SORT_RO, whose BY and GET patterns reach keys that the request does not name.
    Sort,
    /// LMPOP and ZMPOP.
    Pop,
    Block(Block),
    /// XREAD and XREADGROUP, which block only if asked to.
    Xread,
    Eval,
    Evalsha,
    Fcall,
    /// Has no keys, changes nothing, and gets as good an answer from one node as from another.
    AnyNode,
    /// A module's command that covers all of a node's keys, or whose keys cannot be told from the request. It is
    /// forwarded if the client's database is on one node, and refused if not.
    NodeWide,
    Recipe(Recipe),
    /// Never served, for this reason: a clause that can follow a colon.
    Refused(&'static str),
    /// Every `PROXY ...`. Whether it takes an admin user depends on the subcommand.
    Proxy,
    Connection(Connection),
    Client(Client),
    Transaction(Transaction),
    PubSub(PubSub),
    Script(Script),
    Keyspace(Keyspace),
    Server(Server),
}

/// How the replies to a split command are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Mget,
    Mset,
    /// DEL, UNLINK, EXISTS and TOUCH.
    Sum,
}

/// A command that moves a value between two keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Rename,
    Renamenx,
    Lmove,
    Rpoplpush,
    Smove,
}

/// A command that waits for an element of a list or a sorted set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    Blpop,
    Brpop,
    Bzpopmin,
    Bzpopmax,
    Blmpop,
    Bzmpop,
    Blmove,
    Brpoplpush,
}

/// A limiter or lock command, which runs as a script on its key's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipe {
    LimitHit,
    LimitPeek,
    Throttle,
    LockAcquire,
    LockExtend,
    LockRelease,
}

/// A command about the client's own connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    Ping,
    Echo,
    Hello,
    Auth,
    Select,
    Quit,
    Reset,
    Readonly,
    Readwrite,
    /// Answered as a standalone Redis does.
    Asking,
}

/// A subcommand of CLIENT. They concern the proxy's clients, never its links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Id,
    Info,
    List,
    Kill,
    Reply,
    Unblock,
    Setname,
    Getname,
    Setinfo,
    Tracking,
    Caching,
    Getredir,
    Trackinginfo,
    NoEvict,
    NoTouch,
    Capa,
}

/// A command that opens, guards or ends a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transaction {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
}

/// A command about channels. Shard channels follow the ring, but they are not keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PubSub {
    Subscribe,
    Psubscribe,
    Ssubscribe,
    Unsubscribe,
    Punsubscribe,
    Sunsubscribe,
    Publish,
    Spublish,
    Channels,
    Shardchannels,
    Numsub,
    Shardnumsub,
    Numpat,
}

/// A command that manages scripts or functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    Load,
    Exists,
    Flush,
    Kill,
    Show,
    /// FUNCTION LOAD, DELETE, FLUSH and RESTORE.
    FunctionChange,
    FunctionKill,
}

/// A command about all the keys of a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyspace {
    Scan,
    Keys,
    Dbsize,
    Randomkey,
    /// FLUSHDB and FLUSHALL.
    Flush,
    Swapdb,
}

/// A command about the server as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Info,
    /// COMMAND and all its subcommands.
    Command,
    ConfigGet,
    ConfigSet,
    ConfigResetstat,
    Report(Report),
    LatencyHistogram,
    Pause,
    Unpause,
    /// CLUSTER and CLUSTERSCAN, which get a standalone Redis's error.
    Cluster,
    Wait,
    Waitaof,
    Monitor,
    SlowlogGet,
    SlowlogLen,
    SlowlogReset,
    Role,
    Acl(Acl),
    Lastsave,
    /// It asks every node to do something, such as BGSAVE.
    EveryNode,
}

/// A question that each node answers for itself, by how the answers are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// Text for people.
    Prose,
    MemoryStats,
    LatencyLatest,
    LatencyHistory,
    LatencyReset,
    CommandlogGet,
    CommandlogLen,
    CommandlogReset,
    Hotkeys,
}

/// A question about the proxy's users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acl {
    Whoami,
    Users,
    List,
    Getuser,
    Dryrun,
    Log,
}
