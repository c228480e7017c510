//! One worker's counters. They are plain cells, which are added up only when somebody asks.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use crate::backend::Tally;
use crate::command::Spec;
use crate::error::CODES;
use crate::plan::scripts::Way;
use crate::recipes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    BytesIn,
    BytesOut,
    /// Over `limits.clients`, or not local in protected mode.
    ClientRefused,
    /// Closed for passing a limit.
    ClientShed,
    ProtocolError,
    AuthFailure,
    /// An unknown command, or a wrong number of arguments.
    Rejected,
    /// A command or a transaction that ran on several nodes.
    Split,
    /// One that ran on them as one atomic step.
    Transaction,
    /// A transaction that its owner had left unfinished, and that was finished or dropped.
    Recovered,
    /// A move that was finished from the journal.
    Replayed,
}

pub const EVENTS: usize = Event::Replayed as usize + 1;

#[derive(Default)]
pub struct Counters {
    pub(super) events: [Cell<u64>; EVENTS],
    pub(super) errors: [Cell<u64>; CODES.len()],
    pub(super) recipes: [Cell<u64>; recipes::RecipeResult::ALL.len()],
    pub(super) scripts: [Cell<u64>; Way::ALL.len()],
    /// By the command's id.
    pub(super) commands: RefCell<Vec<Option<Box<Named>>>>,
    pub(super) commands_per_second: Cell<u64>,
    /// When that was worked out, and the commands up to then.
    counted: Cell<Option<(Instant, u64)>>,
}

type Named = (&'static str, Tally);

impl Counters {
    pub fn count(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline]
    pub fn add(&self, event: Event, amount: usize) {
        self.events[event as usize].update(|count| count + amount as u64);
    }

    pub fn script(&self, way: Way) {
        self.scripts[way as usize].update(|count| count + 1);
    }

    pub fn recipe(&self, result: recipes::RecipeResult) {
        self.recipes[result as usize].update(|count| count + 1);
    }

    #[inline(always)]
    pub fn command(&self, spec: &'static Spec, micros: u64, failed: bool) {
        if let Some(Some(named)) = self.commands.borrow_mut().get_mut(usize::from(spec.id)) {
            return named.1.add(micros, failed);
        }
        self.first_command(spec, micros, failed);
    }

    #[cold]
    fn first_command(&self, spec: &'static Spec, micros: u64, failed: bool) {
        let (mut commands, id) = (self.commands.borrow_mut(), usize::from(spec.id));
        if id >= commands.len() {
            commands.resize(id + 1, None);
        }
        commands[id].get_or_insert_with(|| Box::new((spec.name, Tally::default()))).1.add(micros, failed);
    }

    /// Works out the rate of commands since the last call.
    pub fn take_rate(&self, now: Instant) {
        let total = self.commands.borrow().iter().flatten().map(|named| named.1.requests()).sum();
        if let Some((then, earlier)) = self.counted.replace(Some((now, total))) {
            self.commands_per_second.set(((total - earlier) as f64 / (now - then).as_secs_f64()) as u64);
        }
    }

    #[cold]
    pub fn error(&self, code: &str) {
        let index = CODES.iter().position(|known| *known == code);
        self.errors[index.unwrap_or(CODES.len() - 1)].update(|count| count + 1);
    }
}
