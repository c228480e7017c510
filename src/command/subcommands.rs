//! The subcommands of `PROXY`. One exists only if it is listed here.

use std::sync::LazyLock;

/// What a subcommand does. `admin` has a handler for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nodes,
    Locate,
    Stats,
    Audit,
    HotKeys,
    Clamp,
    Unclamp,
    Clamps,
    Add,
    Remove,
    Weight,
    Group,
    WholeDb,
    Repoint,
    Repair,
    Backup,
    Restore,
    Status,
    Abort,
    Peers,
    Transactions,
    Resolve,
    Reload,
    Help,
}

#[derive(Debug)]
pub struct Subcommand {
    pub action: Action,
    /// In upper case.
    pub name: &'static str,
    /// The arguments of each of its forms, and what that form does.
    forms: &'static [(&'static str, &'static str)],
    /// It takes a user with `admin: true`, because it changes the proxy or shows other clients' traffic.
    pub admin: bool,
    /// It starts or ends a change, and so may wait for a hold. It cannot run inside a transaction, which a hold waits for.
    pub changes_ring: bool,
}

type Forms = &'static [(&'static str, &'static str)];

const fn open(action: Action, name: &'static str, forms: Forms) -> Subcommand {
    Subcommand { action, name, forms, admin: false, changes_ring: false }
}

const fn admin(action: Action, name: &'static str, forms: Forms) -> Subcommand {
    Subcommand { admin: true, ..open(action, name, forms) }
}

const fn change(action: Action, name: &'static str, forms: Forms) -> Subcommand {
    Subcommand { changes_ring: true, ..admin(action, name, forms) }
}

/// In the order of `PROXY HELP`.
#[rustfmt::skip]
const ALL: &[Subcommand] = &[
    open(Action::Nodes, "NODES", &[
        ("", "List the nodes, with their share of the ring and their health."),
        ("SURVEY", "Also ask each for its keys, its memory and the settings that all should share."),
    ]),
    open(Action::Locate, "LOCATE", &[("<key>", "Name the node that a key belongs to, and the token that decides it.")]),
    admin(Action::Stats, "STATS", &[("", "Count this proxy's commands, transactions and errors, asking no node.")]),
    admin(Action::Audit, "AUDIT", &[
        ("", "List the multi-key work whose keys share no token, with the group that would cover it."),
    ]),
    admin(Action::HotKeys, "HOTKEYS", &[
        ("[<count>] [BY RATE|BYTES|LONG_TERM] [ALL]",
            "List the hottest keys. ALL sums over the proxies that share this one's state."),
        ("STATS", "Describe the tracker, the shield, the clamps and the cache."),
    ]),
    admin(Action::Clamp, "CLAMP", &[
        ("<glob> <per-second> [READS|WRITES]", "Limit each matching key to so many commands a second."),
    ]),
    admin(Action::Unclamp, "UNCLAMP", &[("<glob> [ALL|READS|WRITES]", "Lift the clamps that have this glob.")]),
    open(Action::Clamps, "CLAMPS", &[("", "List the clamps.")]),
    change(Action::Add, "ADD", &[
        ("<address> [NAME <name>] [WEIGHT <weight>] [NOCOPY] [FORCE] [DRYRUN]",
            "Add a node, and move its share of the keys to it."),
    ]),
    change(Action::Remove, "REMOVE", &[
        ("<name> [NOCOPY] [FORCE] [DRYRUN]", "Move a node's keys to the others, and remove it."),
    ]),
    change(Action::Weight, "WEIGHT", &[
        ("<name> <weight> [NOCOPY] [FORCE] [DRYRUN]", "Change a node's share of the keys."),
    ]),
    change(Action::Group, "GROUP", &[
        ("<name> [<glob> ...] [NOCOPY] [FORCE] [DRYRUN]",
            "Keep the keys that match the globs on one node. No globs drops the group."),
    ]),
    change(Action::WholeDb, "WHOLEDB", &[
        ("<db> ON|OFF [NOCOPY] [FORCE] [DRYRUN]", "Keep a whole database on one node, or spread it again."),
    ]),
    change(Action::Repoint, "REPOINT", &[
        ("<name> <address> [FORCE]", "Reach a node at a new address, or promote its replica there. Nothing is copied."),
    ]),
    change(Action::Repair, "REPAIR", &[("[DRYRUN]", "Move stray keys to the nodes that own them.")]),
    change(Action::Backup, "BACKUP", &[
        ("START|READ <id>", "Start a backup, or read its next records. `ringway backup` does both."),
    ]),
    change(Action::Restore, "RESTORE", &[
        ("CHECK <checksum>|BEGIN <checksum> <fence>|END", "The steps around the writes of `ringway restore`."),
    ]),
    open(Action::Status, "STATUS", &[("", "Describe the change that is running, or else the last one.")]),
    change(Action::Abort, "ABORT", &[("", "Drop a change that has not cut over.")]),
    open(Action::Peers, "PEERS", &[("", "List the proxies that share this state.")]),
    admin(Action::Transactions, "TRANSACTIONS", &[("", "List the transactions that are in doubt, and the node that each waits for.")]),
    admin(Action::Resolve, "RESOLVE", &[
        ("<id> COMMIT|ABORT", "Decide a transaction in doubt: apply what is missing of it, or drop that."),
    ]),
    admin(Action::Reload, "RELOAD", &[("", "Read the configuration file again. A bad one changes nothing.")]),
    open(Action::Help, "HELP", &[("", "Print this help.")]),
];

/// The subcommand of this name, in any letter case.
pub fn find(name: &[u8]) -> Option<&'static Subcommand> {
    ALL.iter().find(|subcommand| name.eq_ignore_ascii_case(subcommand.name.as_bytes()))
}

/// The lines of `PROXY HELP`: each form and then, indented, what it does.
pub fn help() -> impl Iterator<Item = &'static str> {
    static LINES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let forms = ALL.iter().flat_map(|subcommand| subcommand.forms.iter().map(move |form| (subcommand, form)));
        forms.flat_map(|(subcommand, (arguments, what))| [subcommand.with(arguments), format!("    {what}")]).collect()
    });
    ["PROXY <subcommand> [<arg> ...]. Subcommands are:"].into_iter().chain(LINES.iter().map(String::as_str))
}

impl Subcommand {
    /// Its main form, such as `LOCATE <key>`.
    pub fn form(&self) -> String {
        self.with(self.forms.first().map_or("", |(arguments, _)| arguments))
    }

    fn with(&self, arguments: &str) -> String {
        format!("{} {arguments}", self.name).trim_end().to_owned()
    }
}
