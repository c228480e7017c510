//! From a request to its spec, in one multiplication and usually one probe.

use std::sync::LazyLock;

use super::rejection::is_answered_twice;
use super::{MAX_IDS, Rejection, Spec, rows};
use crate::resp::Request;

/// At most half are ever in use, so probing always ends at an empty one.
const SLOTS: usize = 2 * MAX_IDS;
const NO_PARENT: u16 = u16::MAX;

pub(super) static BUILT_IN: LazyLock<Vec<Spec>> = LazyLock::new(|| {
    let rows = rows::FAMILIES.iter().flat_map(|family| family.1);
    rows.zip(0..).map(|(row, id)| Spec { id, ..*row }).collect()
});

/// The commands that the proxy knows. The default holds the built-in ones, and [`Table::learn`] adds to them.
#[derive(Clone)]
pub struct Table {
    slots: Box<[Slot; SLOTS]>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// The name's [`fingerprint`], where the name of a subcommand is the part after the bar.
    fingerprint: u64,
    length: u32,
    parent: u16,
    has_subcommands: bool,
    spec: Option<&'static Spec>,
    /// Takes the place of `spec` for a request that is long enough for its arity.
    long_form: Option<&'static Spec>,
}

impl Table {
    /// The spec of the command or subcommand that `request` names, if it has a fitting number of arguments.
    #[inline(always)]
    pub fn find(&self, request: Request<'_>) -> Result<&'static Spec, Rejection> {
        let mut slot = &self.slots[self.probe(NO_PARENT, request.arg(0))];
        let Some(mut spec) = slot.spec else { return Err(Rejection::unknown(request)) };
        if slot.has_subcommands && request.len() > 1 {
            slot = &self.slots[self.probe(spec.id, request.arg(1))];
            spec = slot.spec.ok_or(Rejection::UnknownSubcommand)?;
        }
        if let Some(long_form) = slot.long_form.filter(|long_form| long_form.takes(request.len())) {
            return Ok(long_form);
        }
        if request.len() > 5 && spec.name == "set" && is_answered_twice(request) {
            return Err(Rejection::AnsweredTwice);
        }
        if spec.takes(request.len()) { Ok(spec) } else { Err(Rejection::Arity(spec)) }
    }

    /// The spec of `get` or of `object|encoding`, in any letter case.
    pub fn named(&self, name: &str) -> Option<&'static Spec> {
        let (parent, name) = match name.split_once('|') {
            Some((parent, name)) => (self.named(parent)?.id, name),
            None => (NO_PARENT, name),
        };
        self.slots[self.probe(parent, name.as_bytes())].spec
    }

    /// Every command and subcommand, by id.
    pub fn specs(&self) -> impl Iterator<Item = &'static Spec> + use<> {
        let mut specs: Vec<_> = self.slots.iter().filter_map(|slot| slot.spec).collect();
        specs.sort_unstable_by_key(|spec| spec.id);
        specs.into_iter()
    }

    /// Adds a spec, or replaces the one of its name. A subcommand must come after its command.
    pub(super) fn insert(&mut self, spec: &'static Spec, long_form: Option<&'static Spec>) {
        let (parent, name) = match spec.name.split_once('|') {
            Some((parent, name)) => {
                let slot = &mut self.slots[self.probe(NO_PARENT, parent.as_bytes())];
                let Some(parent) = slot.spec else { return };
                slot.has_subcommands = true;
                (parent.id, name.as_bytes())
            }
            None => (NO_PARENT, spec.name.as_bytes()),
        };
        let slot = &mut self.slots[self.probe(parent, name)];
        let (fingerprint, length) = (fingerprint(name), name.len() as u32);
        *slot = Slot { fingerprint, length, parent, spec: Some(spec), long_form, ..*slot };
    }

    /// The index of the slot that holds `name`, or of the empty one where it would go.
    #[inline(always)]
    fn probe(&self, parent: u16, name: &[u8]) -> usize {
        let fingerprint = fingerprint(name);
        let mixed = fingerprint ^ u64::from(parent) << 8 ^ name.len() as u64;
        let mut index = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize;
        loop {
            let slot = &self.slots[index];
            let Some(spec) = slot.spec else { return index };
            if slot.fingerprint == fingerprint
                && slot.length as usize == name.len()
                && slot.parent == parent
                && (name.len() <= 8 || spec.name.as_bytes()[spec.name.len() - name.len()..].eq_ignore_ascii_case(name))
            {
                return index;
            }
            index = (index + 1) % SLOTS;
        }
    }
}

impl Default for Table {
    fn default() -> Self {
        let mut table = Self { slots: Box::new([Slot::default(); SLOTS]) };
        BUILT_IN.iter().for_each(|spec| table.insert(spec, None));
        table
    }
}

/// The first and the last four bytes of a name, in lower case. With the length, it tells apart all names of up to
/// eight bytes.
#[inline]
fn fingerprint(name: &[u8]) -> u64 {
    let bytes = match (name.first_chunk(), name.last_chunk(), name) {
        (Some(&head), Some(&tail), _) => {
            u64::from(u32::from_le_bytes(head)) << 32 | u64::from(u32::from_le_bytes(tail))
        }
        (.., []) => 0,
        _ => u64::from(u32::from_le_bytes([0, name[0], name[name.len() / 2], name[name.len() - 1]])) << 8,
    };
    // The sums carry into a byte's top bit if it is at least `A`, and if it is past `Z`.
    const EACH: u64 = u64::MAX / 0xff;
    let ascii = bytes & (0x7f * EACH);
    let upper = (ascii + 0x3f * EACH) & !(ascii + 0x25 * EACH) & !bytes & (0x80 * EACH);
    bytes | upper >> 2
}
