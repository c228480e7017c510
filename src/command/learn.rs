//! Adding the commands that a node lists and the table lacks: a newer server's, and its modules'.

use parking_lot::Mutex;

use super::keys::{Begin, Find, KeySpec, MAX_KEY_SPECS, Place};
use super::rows::modules;
use super::table::BUILT_IN;
use super::{Flags, MAX_IDS, Serve, Spec, Table, rows};
use crate::resp::Frame;

const MAX_NAME_LENGTH: usize = 64;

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
    is_of_module: bool,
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
    /// A command of a common module is served as its row says. Any other is added unless it is administrative or
    /// blocking. How a known command is served never changes, but a plain one takes on a more lenient arity.
    pub fn learn(&mut self, commands: Frame<'_>) {
        let entries: Vec<_> = commands.items().filter_map(Entry::parse).collect();
        let mut learnt = LEARNT.lock();
        for entry in entries.iter().filter(|entry| !entry.name.contains('|')) {
            let rows = modules::MODULES.iter().flat_map(|module| module.1);
            let mut rows = rows.filter(|row| row.name.split('|').next() == Some(&entry.name)).peekable();
            if rows.peek().is_some() {
                rows.for_each(|row| _ = self.add_module_row(row, entry, &mut learnt));
                continue;
            }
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

    fn add_module_row(&mut self, row: &Spec, entry: &Entry<'_>, learnt: &mut Learnt) -> Option<()> {
        // A module that states no arity is listed with -1.
        let is_stated = row.name == entry.name && row.serve != rows::CONTAINER && entry.arity != -1;
        let arity = if is_stated { entry.arity } else { row.arity };
        let arity = self.named(row.name).map_or(arity, |known| more_lenient(known.arity, arity));
        let long_form = match modules::BLOCKING_READ {
            blocking if blocking.name == row.name => Some(learnt.spec(blocking, &[])?),
            _ => None,
        };
        self.insert(learnt.spec(Spec { arity, ..*row }, row.key_specs)?, long_form);
        Some(())
    }

    fn learn_command(&mut self, entry: &Entry<'_>, learnt: &mut Learnt) -> Option<()> {
        if UNSAFE_TO_SHARE.iter().any(|name| entry.has(name)) {
            return None;
        }
        let arity = match self.named(&entry.name) {
            None => entry.arity,
            Some(known) => {
                let arity = more_lenient(known.arity, entry.arity);
                let same_keys = known.sole_key && entry.range == [1, 1, 1] && !entry.has("movablekeys");
                if !same_keys || arity == known.arity {
                    return Some(());
                } else if usize::from(known.id) < BUILT_IN.len() {
                    self.insert(learnt.spec(Spec { arity, ..*known }, known.key_specs)?, None);
                    return Some(());
                }
                arity
            }
        };
        let is_search = entry.name.starts_with(modules::SEARCH_PREFIX);
        let key_specs = entry.keys(learnt).filter(|specs| !is_search && (1..=MAX_KEY_SPECS).contains(&specs.len()));
        if key_specs.is_none() && !entry.is_of_module {
            return None;
        }
        if let Some((parent, _)) = entry.name.split_once('|')
            && self.named(parent).is_none()
        {
            let container = rows::container(learnt.word(parent)?);
            self.insert(learnt.spec(container, &[])?, None);
        }
        // A module need not say that a command writes, so only one that says it does not is taken for a read.
        let access = if entry.has("readonly") { Flags::READ } else { Flags::WRITE };
        let name = learnt.word(&entry.name)?;
        let node_wide = |arity, more: Flags| {
            Spec::new(name, arity, Flags(access.0 | Flags::DENY_CONFINED.0 | more.0), &[], Serve::NodeWide)
        };
        let Some(key_specs) = key_specs else {
            // Modules seldom flag the commands that configure them, and those have no keys.
            let rights = if is_search { Flags::default() } else { Flags::ADMIN };
            self.insert(learnt.spec(node_wide(arity, rights), &[])?, None);
            return Some(());
        };
        // Modules often declare only a command's first key, so any argument after it could be another.
        let long_form = match key_specs[..] {
            [KeySpec { place: Place::At(key), .. }] if entry.is_of_module && arity != key as i32 + 1 => {
                Some(learnt.spec(node_wide(-(key as i32 + 2), Flags::default()), &[])?)
            }
            _ => None,
        };
        self.insert(learnt.spec(Spec::new(name, arity, access, &[], Serve::Keyed), &key_specs)?, long_form);
        Some(())
    }
}

/// An arity that takes every request that either of these does.
fn more_lenient(one: i32, other: i32) -> i32 {
    if one == other { one } else { -one.abs().min(other.abs()) }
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
        if !self.words.contains(&word) && self.words.len() < MAX_IDS && word.len() <= MAX_NAME_LENGTH {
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
        // Redis 6.2 has no such flag, but every command of its own has a row.
        let is_of_module = fields.len() <= 8 || list(2).any(|flag| flag.text() == Some("module"));
        is_fit.then_some(Self {
            name,
            is_of_module,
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
