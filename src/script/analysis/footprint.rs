//! The keys that a script can touch, as a function of its `KEYS` and `ARGV`.

use std::collections::BTreeSet;

use super::template::{Piece, Template};
use crate::script::params::{List, Params};

/// These two bound the work that each call costs.
const MAX_TEMPLATES: usize = 256;
const MAX_RANGES: usize = 16;

/// What the analysis found for one script, or for one function of a library.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub(super) templates: BTreeSet<Template>,
    /// Those that are the only key that some call to Redis can have.
    pub(super) evident: BTreeSet<Template>,
    /// Whether the templates cover every key.
    pub(super) complete: bool,
    /// They do so only in a call that has these elements.
    pub(super) required: Vec<(List, usize)>,
    /// The commands that it can call, as it spells them, unless it makes up their names as it runs.
    pub commands: Option<BTreeSet<Box<[u8]>>>,
    pub reads: bool,
    /// Whether it may write or publish.
    pub writes: bool,
    /// Whether it may wake a blocked client or a subscriber.
    pub wakes: bool,
    /// Whether a guard would see all its calls, and none of them is known to reach keys that it does not name.
    pub guardable: bool,
    /// Whether it calls `KEYS`.
    pub lists: bool,
    /// Whether it is seen to call a command that reaches other databases, or the proxy's own keys in database 0.
    pub leaves_database: bool,
    /// Whether it is seen to use the reply to a `PUBLISH`, in which a node counts the proxy's links and not its clients.
    pub counts_receivers: bool,
}

impl Footprint {
    pub(super) const EMPTY: Self = Self {
        templates: BTreeSet::new(),
        evident: BTreeSet::new(),
        complete: true,
        required: Vec::new(),
        commands: Some(BTreeSet::new()),
        reads: false,
        writes: false,
        wakes: false,
        guardable: true,
        lists: false,
        leaves_database: false,
        counts_receivers: false,
    };

    pub(super) fn unknown(guardable: bool) -> Self {
        let mut footprint = Self::EMPTY;
        footprint.lose_commands();
        Self { guardable, ..footprint }
    }

    /// Visits keys that the call may touch, some perhaps twice, and tells whether it can touch no others.
    pub fn keys(&self, params: Params, mut visit: impl FnMut(&[u8])) -> bool {
        self.complete
            && self.required.iter().all(|&(list, index)| params.get(list, index).is_some())
            && self.templates.iter().all(|template| template.expand(params, &mut visit))
    }

    /// Whether every call touches only keys that it declares.
    pub fn keeps_to_declared(&self) -> bool {
        let is_declared =
            |pieces: &[Piece]| matches!(pieces, [Piece::Element(List::Keys, _) | Piece::AnyFrom(List::Keys, _)]);
        self.complete && self.required.is_empty() && self.templates.iter().map(Template::pieces).all(is_declared)
    }

    /// Visits the keys that the script spells out, even if it can touch others too.
    pub fn evident_keys(&self, params: Params, mut visit: impl FnMut(&[u8])) {
        self.evident.iter().for_each(|template| _ = template.expand(params, &mut visit));
    }

    /// Whether the script is seen to build names from this one of its `KEYS`.
    pub fn builds_on(&self, key: usize) -> bool {
        let mut joined = self.templates.iter().map(Template::pieces).filter(|pieces| pieces.len() > 1);
        joined.any(|pieces| pieces.contains(&Piece::Element(List::Keys, key)))
    }

    pub(super) fn lose_commands(&mut self) {
        (self.complete, self.commands, self.reads, self.writes, self.wakes) = (false, None, true, true, true);
    }

    /// `changed` are the lists whose elements may not be what the call gave.
    pub(super) fn add(&mut self, template: Template, changed: &BTreeSet<List>) {
        let is_changed = |piece: &Piece| match piece {
            Piece::Literal(_) => false,
            Piece::Element(list, _) | Piece::AnyFrom(list, _) => changed.contains(list),
        };
        let ranges = || self.templates.iter().filter(|known| known.range().is_some()).count();
        if self.templates.contains(&template) {
            return;
        }
        if template.pieces().iter().any(is_changed)
            || self.templates.len() == MAX_TEMPLATES
            || (template.range().is_some() && ranges() == MAX_RANGES)
        {
            self.complete = false;
        } else {
            self.templates.insert(template);
        }
    }
}
