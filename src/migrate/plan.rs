//! Which nodes a change concerns, and what becomes of each key.

use std::collections::BTreeSet;

use super::edit::Options;
use super::error::Error;
use super::key::Key;
use crate::own_keys;
use crate::ring::{self, Hash};
use crate::topology::{Change, Job, Layout, Node, Topology};

pub struct Plan {
    pub from: Topology,
    pub to: Topology,
    pub job: Job,
    /// The record's list of that name.
    pub untidy: Vec<Layout>,
    pub copy: bool,
    pub force: bool,
    /// The nodes that may give keys up, at their old addresses.
    pub sources: Vec<Node>,
    /// The nodes that may take keys over, at their new addresses.
    pub targets: Vec<Node>,
}

/// What a change means for a key that lies on a certain node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate<'a> {
    Stays,
    /// For the node of this name.
    Leaves(&'a str),
    /// The node does not own it yet: it is a copy, or a stray in the way of one.
    Arrives,
    /// The node owns it neither before nor after.
    Stray,
}

impl Plan {
    /// What stands for a backup where a target's name would. No node can have it.
    pub const BACKUP: &str = "";

    pub fn new(from: Topology, to: Topology, options: Options, job: Job, untidy: Vec<Layout>) -> Self {
        let (sources, targets, copy) = match job {
            Job::Backup { .. } => (from.nodes().to_vec(), Vec::new(), true),
            _ => {
                let (sources, targets) = parties(&from, &to);
                (sources, targets, !options.no_copy && from.layout().digest != to.layout().digest)
            }
        };
        Self { from, to, job, untidy, copy, force: options.force, sources, targets }
    }

    pub fn of(change: &Change, untidy: Vec<Layout>) -> Result<Self, ring::Error> {
        let options = Options { no_copy: !change.copy, force: change.force };
        Ok(Self::new(change.from.build()?, change.to.build()?, options, change.job.clone(), untidy))
    }

    /// The name of the target that a key with this fate is copied to.
    pub fn destination<'a>(&self, fate: Fate<'a>, key: &[u8]) -> Option<&'a str> {
        match fate {
            Fate::Leaves(target) => Some(target),
            Fate::Stays if self.is_backup() && !own_keys::contains(key) => Some(Self::BACKUP),
            _ => None,
        }
    }

    /// Whether a stray ends the change, even one that is not in its way.
    pub fn minds_strays(&self) -> bool {
        !self.force && !self.is_backup()
    }

    pub fn is_backup(&self) -> bool {
        matches!(self.job, Job::Backup { .. })
    }

    pub fn stray(&self, node: &Node, key: Key) -> Error {
        let name = node.name.clone();
        if self.joins(node) { Error::NotEmpty { node: name, key } } else { Error::Stray { node: name, key } }
    }

    pub fn fate(&self, node: &str, db: u32, key: &[u8]) -> Fate<'_> {
        if own_keys::contains(key) {
            return Fate::Stays;
        }
        let next = &self.to.owner(db, key).name;
        match (self.from.owner(db, key).name == node, next == node) {
            (true, true) => Fate::Stays,
            (true, false) => Fate::Leaves(next),
            (false, true) => Fate::Arrives,
            (false, false) => Fate::Stray,
        }
    }

    /// Whether a node has a new address, and every key keeps its owner.
    pub fn is_repoint(&self) -> bool {
        self.from.layout().digest == self.to.layout().digest && self.from.nodes() != self.to.nodes()
    }

    pub fn joins(&self, node: &Node) -> bool {
        self.from.node(&node.name).is_none()
    }

    pub fn leaves(&self, node: &Node) -> bool {
        self.to.node(&node.name).is_none()
    }

    /// Whether the change can go ahead while this target is down, as it must when two nodes are gone for good.
    pub fn can_spare(&self, target: &Node) -> bool {
        !self.copy && self.force && !self.joins(target) && !self.is_repoint()
    }

    /// The nodes of the next topology, and those that leave.
    pub fn everyone(&self) -> impl Iterator<Item = &Node> {
        self.to.nodes().iter().chain(self.from.nodes().iter().filter(|node| self.leaves(node)))
    }
}

/// Too many parties only cost checks and scans, so any case that is not plainly narrower gets all of them.
fn parties(from: &Topology, to: &Topology) -> (Vec<Node>, Vec<Node>) {
    let differing = |these: &Topology, those: &Topology| -> Vec<Node> {
        these.nodes().iter().filter(|node| those.node(&node.name) != Some(node)).cloned().collect()
    };
    if from.layout().digest == to.layout().digest {
        return (differing(from, to), differing(to, from));
    }
    let others = |topology: &Topology, but: &Node| -> Vec<Node> {
        topology.nodes().iter().filter(|node| node.name != but.name).cloned().collect()
    };
    match (sole_taker(from, to), sole_taker(to, from)) {
        (Some(taker), _) => (others(from, taker), vec![taker.clone()]),
        (_, Some(giver)) => (vec![giver.clone()], others(to, giver)),
        _ => (from.nodes().to_vec(), to.nodes().to_vec()),
    }
}

/// The node that every moving key goes to, if there surely is one.
fn sole_taker<'a>(from: &Topology, to: &'a Topology) -> Option<&'a Node> {
    let (before, after) = (from.settings(), to.settings());
    if before == after {
        // In twemproxy's distributions, one node's gain also moves keys between all the others.
        let weight = |topology: &Topology, node: &Node| topology.node(&node.name).map_or(0, |node| node.weight);
        let shrinks = !matches!(after.hash, Hash::Md5 | Hash::Xxh3)
            || from.nodes().iter().any(|node| weight(to, node) < node.weight);
        let mut growing = to.nodes().iter().filter(|node| weight(from, node) < node.weight);
        return growing.next().filter(|_| !shrinks && growing.next().is_none());
    }
    let rules = |settings: &ring::Settings| -> BTreeSet<(String, Vec<String>)> {
        let groups = settings.groups.iter().map(|(name, globs)| (format!("group:{name}"), globs.clone()));
        groups.chain(settings.whole_databases.iter().map(|db| (format!("db:{db}"), Vec::new()))).collect()
    };
    let (before, after) = (rules(before), rules(after));
    let (token, _) = after.difference(&before).next()?;
    let one_more = before.is_subset(&after) && after.len() == before.len() + 1;
    one_more.then(|| &to.nodes()[to.ring().owner(token.as_bytes())])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::migrate::Edit;

    fn node(name: &str, weight: u32) -> Node {
        Node { name: name.into(), address: format!("{name}:6379").parse().unwrap(), weight }
    }

    fn plan(hash: Hash, edit: &Edit) -> Plan {
        let mut settings = ring::Settings::for_hash(hash);
        settings.groups.insert("jobs".into(), vec!["key:1*".into()]);
        settings.whole_databases.insert(1);
        let from = Topology::new(1, vec![node("a", 1), node("b", 2), node("c", 3)], settings).unwrap();
        let to = edit.apply(from.layout()).unwrap();
        Plan::new(from, to, Options::default(), Job::Resize, Vec::new())
    }

    fn names(nodes: &[Node]) -> Vec<&str> {
        nodes.iter().map(|node| node.name.as_str()).collect()
    }

    #[test]
    fn every_key_that_moves_goes_from_a_source_to_a_target() {
        let group = |name: &str, globs: &[&str]| Edit::Group {
            name: name.into(),
            globs: globs.iter().map(|glob| glob.to_string()).collect(),
        };
        let edits = [
            Edit::Add(node("d", 1)),
            Edit::Remove { name: "b".into() },
            Edit::Weight { name: "b".into(), weight: 1 },
            Edit::Weight { name: "b".into(), weight: 5 },
            group("early", &["key:12*", "key:3*"]),
            group("jobs", &["key:2*"]),
            group("jobs", &[]),
            Edit::WholeDatabase { db: 0, whole: true },
            Edit::WholeDatabase { db: 1, whole: false },
        ];
        for (hash, edit) in [Hash::Md5, Hash::Ketama].iter().flat_map(|hash| edits.iter().map(move |it| (hash, it))) {
            let plan = plan(*hash, edit);
            for (db, key) in (0..2000).map(|i| (i % 2, format!("key:{}", i / 2))) {
                let owner = plan.from.owner(db, key.as_bytes()).name.as_str();
                if let Fate::Leaves(next) = plan.fate(owner, db, key.as_bytes()) {
                    assert!(names(&plan.sources).contains(&owner), "{hash} {edit}: {key}");
                    assert!(names(&plan.targets).contains(&next), "{hash} {edit}: {key}");
                    assert_eq!(plan.fate(next, db, key.as_bytes()), Fate::Arrives);
                }
            }
        }
    }

    #[test]
    fn an_added_node_is_the_only_target_and_a_removed_one_the_only_source() {
        let added = plan(Hash::Md5, &Edit::Add(node("d", 1)));
        assert_eq!((names(&added.sources), names(&added.targets)), (vec!["a", "b", "c"], vec!["d"]));
        let removed = plan(Hash::Md5, &Edit::Remove { name: "b".into() });
        assert_eq!((names(&removed.sources), names(&removed.targets)), (vec!["b"], vec!["a", "c"]));
    }

    #[test]
    fn a_repoint_copies_nothing() {
        let plan = plan(Hash::Md5, &Edit::Repoint { name: "b".into(), address: "elsewhere:1".parse().unwrap() });
        assert!(plan.is_repoint() && !plan.copy);
        assert_eq!(plan.targets[0].address.to_string(), "elsewhere:1");
    }

    #[test]
    fn the_proxys_own_keys_stay_on_any_node() {
        let plan = plan(Hash::Md5, &Edit::Remove { name: "b".into() });
        assert!(["a", "b", "c"].iter().all(|node| plan.fate(node, 0, b"__ringway:fence") == Fate::Stays));
    }
}
