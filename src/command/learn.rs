//! Adding the commands that a node lists and the table lacks: a newer server's, and its modules'.

use parking_lot::Mutex;

use super::keys::{Begin, Find, KeySpec, MAX_KEY_SPECS, Place};
use super::table::BUILT_IN;
use super::{Flags, MAX_IDS, Serve, Spec, Table, rows};
use crate::resp::Frame;

const LONGEST_NAME: usize = 64;

/// Commands with any of these, as a flag or as an ACL category, cannot share a link or are not for every client.
const UNSAFE_TO_SHARE: [&str; 4] = ["admin", "blocking", "pubsub", "no_multi"];

/// What has been leaked so far. Tables learn again at every reconnect, and each worker may have its own, so they share
/// these to keep the leak bounded and the ids alike.
static LEARNT: Mutex<Learnt> = Mutex::new(Learnt { specs: Vec::new(), words: Vec::new() });

struct Learnt {
    specs: Vec<&'static Spec>,
    words: Vec<&'static str>,
}

/// An entry of the reply to `COMMAND`. Redis 6.2 has neither key specs nor subcommands.
struct Entry<'a> {
    name: String,
    arity: i32,
    /// Its flags, and its ACL categories without their `@`.
    traits: Vec<&'a str>,
    /// The first key, the last and the step.
    range: [isize; 3],
    key_specs: Vec<Frame<'a>>,
    subcommands: Vec<Frame<'a>>,
}

impl Table {
    /// Takes in a node's reply to `COMMAND`.
    ///
    /// A command is added only if the reply says where all its keys are, and it is neither administrative nor
    /// blocking. How a known command is served never changes, but a plain one takes on a more lenient arity.
    pub fn learn(&mut self, commands: Frame<'_>) {
        let entries: Vec<_> = commands.items().filter_map(Entry::parse).collect();
        let mut learnt = LEARNT.lock();
        for entry in entries.iter().filter(|entry| !entry.name.contains('|')) {
            if entry.subcommands.is_empty() {
                self.learn_command(entry, &mut learnt);
            }
            for subcommand in entry.subcommands.iter().copied().filter_map(Entry::parse) {
                let is_child = subcommand.name.split_once('|').is_some_and(|(parent, _)| parent == entry.name);
                if is_child && self.named(&entry.name).is_none_or(|parent| parent.serve == rows::CONTAINER) {
                    self.learn_command(&subcommand, &mut learnt);
                }
            }
        }
    }

    fn learn_command(&mut self, entry: &Entry<'_>, learnt: &mut Learnt) -> Option<()> {
        if UNSAFE_TO_SHARE.iter().any(|name| entry.has(name)) {
            return None;
        }
        if let Some(known) = self.named(&entry.name) {
            let arity = -known.arity.abs().min(entry.arity.abs());
            let same_keys = known.sole_key && entry.range == [1, 1, 1] && !entry.has("movablekeys");
            if same_keys && entry.arity != known.arity && arity != known.arity {
                self.insert(learnt.spec(Spec { arity, ..*known }, known.key_specs)?);
            }
            return Some(());
        }
        let key_specs = entry.keys(learnt).filter(|specs| (1..=MAX_KEY_SPECS).contains(&specs.len()))?;
        if let Some((parent, _)) = entry.name.split_once('|')
            && self.named(parent).is_none()
        {
            let container = rows::container(learnt.word(parent)?);
            self.insert(learnt.spec(container, &[])?);
        }
        // A module need not say that a command writes, so only one that says it does not is taken for a read.
        let flags = if entry.has("readonly") { Flags::READ } else { Flags::WRITE };
        let spec = Spec::new(learnt.word(&entry.name)?, entry.arity, flags, &[], Serve::Keyed);
        self.insert(learnt.spec(spec, &key_specs)?);
        Some(())
    }
}

impl Learnt {
    /// The lasting copy of `spec` with these keys and its name's id, unless there is no more room.
    fn spec(&mut self, spec: Spec, key_specs: &[KeySpec]) -> Option<&'static Spec> {
        let namesakes = || BUILT_IN.iter().chain(self.specs.iter().copied()).filter(|other| other.name == spec.name);
        let shape = |spec: &Spec| (spec.arity, spec.flags, spec.serve);
        if let Some(same) = namesakes().find(|other| shape(other) == shape(&spec) && other.key_specs == key_specs) {
            return Some(same);
        }
        let next_id = Some(BUILT_IN.len() + self.specs.len()).filter(|&id| id < MAX_IDS)?;
        let id = namesakes().next().map_or(next_id as u16, |namesake| namesake.id);
        let spec = Spec { id, ..Spec::new(spec.name, spec.arity, spec.flags, key_specs.to_vec().leak(), spec.serve) };
        self.specs.push(Box::leak(Box::new(spec)));
        self.specs.last().copied()
    }

    /// The lasting copy of a name or a keyword, unless there is no more room.
    fn word(&mut self, word: &str) -> Option<&'static str> {
        if !self.words.contains(&word) && self.words.len() < MAX_IDS && word.len() <= LONGEST_NAME {
            self.words.push(word.to_owned().leak());
        }
        self.words.iter().copied().find(|&known| known == word)
    }
}

impl<'a> Entry<'a> {
    fn parse(entry: Frame<'a>) -> Option<Self> {
        let fields: Vec<_> = entry.items().collect();
        let list = |index: usize| fields.get(index).into_iter().flat_map(Frame::items);
        let int = |index: usize| small(*fields.get(index)?);
        let name = fields.first()?.text()?.to_ascii_lowercase();
        let is_fit = name.bytes().all(|byte| byte.is_ascii_graphic())
            && name.split('|').all(|part| !part.is_empty())
            && name.matches('|').count() <= 1
            && !matches!(name.split('|').next(), Some("post" | "host:"));
        is_fit.then_some(Self {
            name,
            arity: i32::try_from(int(1)?).ok()?,
            traits: list(2).chain(list(6)).filter_map(|item| Some(item.text()?.trim_start_matches('@'))).collect(),
            range: [int(3)?, int(4)?, int(5)?],
            key_specs: list(8).collect(),
            subcommands: list(9).collect(),
        })
    }

    fn has(&self, name: &str) -> bool {
        self.traits.contains(&name)
    }

    /// `None` unless the entry accounts for every key.
    fn keys(&self, learnt: &mut Learnt) -> Option<Vec<KeySpec>> {
        let mut keys = Vec::new();
        for &spec in &self.key_specs {
            let flag = |name| spec.field("flags").is_some_and(|flags| flags.items().any(|f| f.text() == Some(name)));
            if flag("incomplete") {
                return None;
            } else if !flag("not_key") {
                let (begin, find) = (begin(spec.field("begin_search")?, learnt)?, find(spec.field("find_keys")?)?);
                keys.push(KeySpec { place: place(begin, find), written: !flag("RO") });
            }
        }
        if self.key_specs.is_empty() {
            let [first, last, step] = self.range;
            let last = if last < 0 { last } else { Some(last - first).filter(|&span| span >= 0)? };
            let find = Find::Range { last, step: positive(step)?, share: 1 };
            keys.push(KeySpec { place: place(Begin::Index(positive(first)?), find), written: true });
        }
        // A module that finds its keys in code is listed as movable, with a plain range that is only a guess.
        let is_plain = matches!(
            keys[..],
            [KeySpec { place: Place::At(_) | Place::Search(Begin::Index(_), Find::Range { share: 1, .. }), .. }]
        );
        (!(is_plain && self.has("movablekeys"))).then_some(keys)
    }
}

fn place(begin: Begin, find: Find) -> Place {
    match (begin, find) {
        (Begin::Index(index), Find::Range { last: 0, .. }) => Place::At(index),
        _ => Place::Search(begin, find),
    }
}

fn begin(step: Frame<'_>, learnt: &mut Learnt) -> Option<Begin> {
    let spec = step.field("spec")?;
    match step.field("type")?.text()? {
        "index" => Some(Begin::Index(positive(small(spec.field("index")?)?)?)),
        "keyword" => {
            let from = small(spec.field("startfrom")?)?;
            Some(Begin::After { word: learnt.word(spec.field("keyword")?.text()?)?, from })
        }
        _ => None,
    }
}

fn find(step: Frame<'_>) -> Option<Find> {
    let spec = step.field("spec")?;
    let int = |name| small(spec.field(name)?);
    let index = |name| usize::try_from(int(name)?).ok();
    let keystep = positive(int("keystep")?)?;
    match step.field("type")?.text()? {
        "range" => Some(Find::Range { last: int("lastkey")?, step: keystep, share: index("limit")?.max(1) }),
        "keynum" => Some(Find::Counted { count: index("keynumidx")?, first: index("firstkey")?, step: keystep }),
        _ => None,
    }
}

/// An integer too small to overflow any sum of indexes.
fn small(number: Frame<'_>) -> Option<isize> {
    i16::try_from(number.int()?).ok().map(isize::from)
}

fn positive(number: isize) -> Option<usize> {
    usize::try_from(number).ok().filter(|&number| number > 0)
}
