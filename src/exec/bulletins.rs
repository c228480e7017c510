//! What proxies tell each other besides their marks: who subscribes to what, and how much of each clamp they need.
//!
//! Bulletins are numbered and go out on a few nodes, so the loss of one node loses none. A proxy that finds a gap asks
//! for everything again. One that is alone opens no link for them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::backend::{Feed, Listener, Roster, Upstream};
use crate::hotkeys::{Demands, HotKeys, REPORT_EVERY};
use crate::pubsub::{Audience, Census, Count};
use crate::resp::requests::request;
use crate::resp::{Frame, OwnedRequest};
use crate::session::SubscriptionKind as Kind;
use crate::txn::{Marks, Reader, Writer};

const CHANNEL: &[u8] = b"__ringway:bulletins";
const VERSION: u64 = 1;
const CARRIERS: usize = 3;
const MAX_COUNTS: usize = 1000;
/// A proxy is forgotten when so many of this one's reports have come back with nothing from it. One that hears
/// nothing at all therefore keeps its last share of each clamp.
const MAX_SILENCE: u32 = 5;
/// How long a node gets to take a bulletin.
const PATIENCE: Duration = Duration::from_millis(250);
/// For so long after another proxy has appeared, commands that count subscribers wait to hear from it.
const INTRODUCTION: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Bulletin {
    process: u64,
    serial: u64,
    /// Its counts and those that follow are all that the sender has.
    starts_over: bool,
    /// The sender has missed something, and asks everybody to start over.
    wants_all: bool,
    counts: Vec<Count>,
    demands: Option<Demands>,
}

#[derive(Default)]
struct Sender {
    serial: u64,
    /// Nothing has been missed since it last started over.
    is_whole: bool,
    silence: u32,
}

/// The first worker's.
pub struct Bulletins {
    feed: Rc<Feed>,
    roster: Rc<Roster>,
    marks: Marks,
    census: Arc<Census>,
    hot_keys: Arc<HotKeys>,
    serial: Cell<u64>,
    /// By their processes' numbers. This proxy hears itself too.
    senders: RefCell<HashMap<u64, Sender>>,
    must_start_over: Cell<bool>,
}

impl Bulletins {
    pub fn new(roster: Rc<Roster>, marks: Marks, census: Arc<Census>, hot_keys: Arc<HotKeys>) -> Rc<Self> {
        let (serial, senders, must_start_over) = Default::default();
        Rc::new_cyclic(|me: &Weak<Self>| Self {
            feed: Feed::new(roster.clone(), me.clone()),
            roster,
            marks,
            census,
            hot_keys,
            serial,
            senders,
            must_start_over,
        })
    }

    /// Never returns.
    pub async fn run(self: Rc<Self>) {
        let (mut reports, mut peers, mut appeared) = (interval(REPORT_EVERY), 0, Instant::now());
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_due = tokio::select! {
                biased;
                _ = reports.tick() => true,
                () = self.census.news.notified() => false,
                () = self.marks.until_more_peers(peers) => true,
            };
            if std::mem::replace(&mut peers, self.marks.peers()) < peers {
                appeared = Instant::now();
            }
            let (is_shared, (asked, done)) = (self.is_wanted(), *self.census.exchanges.borrow());
            self.must_start_over.update(|must| must || !self.census.is_shared());
            self.census.set_shared(is_shared);
            self.hot_keys.shares.set_shared(is_shared);
            self.feed.sync();
            if is_shared {
                self.tell(is_due, asked > done).await;
            }
            if self.others(|sender| sender.is_whole) >= peers || appeared.elapsed() > INTRODUCTION {
                self.census.exchanges.send_if_modified(|(_, done)| std::mem::replace(done, asked) != asked);
            } else if asked > done {
                sleep(Duration::from_millis(5)).await;
                self.census.news.notify_one();
            }
        }
    }

    /// Returns when the bulletins have come back, and so has all that the others had sent before.
    async fn tell(&self, is_due: bool, is_awaited: bool) {
        let (starts_over, shares) = (self.must_start_over.take(), &self.hot_keys.shares);
        let (mut counts, demands) =
            (self.census.take_untold(starts_over), is_due.then(|| Demands::from_iter(shares.report())));
        let wants_all = self.others(|sender| !sender.is_whole) > 0;
        let mut bulletin = Bulletin { starts_over, wants_all, demands, ..Bulletin::default() };
        let mut must_send = is_due || is_awaited || starts_over;
        while std::mem::take(&mut must_send) || !counts.is_empty() {
            self.serial.update(|serial| serial + 1);
            (bulletin.process, bulletin.serial) = (shares.process, self.serial.get());
            bulletin.counts = counts.split_off(counts.len().saturating_sub(MAX_COUNTS));
            let publish = request(&[b"PUBLISH", CHANNEL, &std::mem::take(&mut bulletin).encode()]);
            let nodes = self.roster.serving();
            let carriers = nodes.upstreams.iter().filter_map(|node| self.feed.link(node)).take(CARRIERS);
            // What a node does not take shows as a gap, unless another does.
            let _ = timeout(PATIENCE, join_all(carriers.map(|link| link.exchange(&publish, 0)))).await;
        }
    }

    fn others(&self, counts: impl Fn(&Sender) -> bool) -> usize {
        self.senders
            .borrow()
            .iter()
            .filter(|(process, it)| **process != self.hot_keys.shares.process && counts(it))
            .count()
    }

    fn hear(&self, Bulletin { process, serial, starts_over, wants_all, counts, demands }: Bulletin) {
        let (mut senders, shares) = (self.senders.borrow_mut(), &self.hot_keys.shares);
        let sender = senders.entry(process).or_default();
        if serial <= sender.serial {
            return;
        }
        let follows = std::mem::replace(&mut sender.serial, serial) + 1 == serial && sender.is_whole;
        (sender.is_whole, sender.silence) = (follows || starts_over, 0);
        if process == shares.process {
            senders.values_mut().for_each(|sender| sender.silence += u32::from(demands.is_some()));
            for (gone, _) in senders.extract_if(|_, sender| sender.silence > MAX_SILENCE) {
                self.census.forget(gone);
                shares.hear(gone, None);
            }
            return;
        }
        if starts_over && !follows {
            self.census.forget(process);
        }
        self.census.hear(process, counts);
        demands.into_iter().for_each(|demands| shares.hear(process, Some(demands)));
        if wants_all {
            self.must_start_over.set(true);
            self.census.news.notify_one();
        }
    }
}

impl Listener for Bulletins {
    fn is_wanted(&self) -> bool {
        self.marks.peers() > 0 || self.others(|_| true) > 0
    }

    fn opening(&self) -> Vec<OwnedRequest> {
        vec![OwnedRequest::new([b"SUBSCRIBE", CHANNEL])]
    }

    fn push(&self, _: &Arc<Upstream>, push: Frame) {
        push.item(2).and_then(|payload| Bulletin::decode(payload.bytes()?)).into_iter().for_each(|it| self.hear(it));
    }
}

impl Bulletin {
    fn encode(self) -> Vec<u8> {
        let count = |(kind, name, audience): Count| {
            Writer::new(4)
                .number(kind as u64)
                .bytes(&name)
                .number(audience.clients as u64)
                .number(audience.lanes as u64)
                .0
        };
        let pair = |(name, need): (u64, u32)| name.to_le_bytes().into_iter().chain(need.to_le_bytes());
        let demands = self.demands.map(|demands| Vec::from_iter(demands.into_iter().flat_map(pair)));
        let head = Writer::new(7).number(VERSION).number(self.process).number(self.serial);
        let head = head.number(self.starts_over.into()).number(self.wants_all.into());
        head.list(self.counts.into_iter().map(count)).optional(demands.as_deref()).0
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let count = |bytes| {
            let mut fields = Reader::new(bytes);
            let (kind, name) = (*Kind::ALL.get(fields.number()? as usize)?, fields.bytes()?.to_vec());
            let [clients, lanes] = [fields.number()?, fields.number()?].map(|count| (count as u32).into());
            Some((kind, name, Audience { clients, lanes }))
        };
        let pair =
            |bytes: &[u8]| Some((u64::from_le_bytes(*bytes.first_chunk()?), u32::from_le_bytes(*bytes.last_chunk()?)));
        let mut fields = Reader::new(bytes);
        fields.number().filter(|version| *version == VERSION)?;
        Some(Self {
            process: fields.number()?,
            serial: fields.number()?,
            starts_over: fields.number()? != 0,
            wants_all: fields.number()? != 0,
            counts: fields.list()?.into_iter().map(count).collect::<Option<_>>()?,
            demands: fields.optional()?.map(|pairs| pairs.chunks_exact(12).filter_map(pair).collect()),
        })
    }
}
