//! The keys of one `redis.call` in the source.

use super::footprint::Footprint;
use super::solver::Solution;
use super::template::{Piece, Template};
use super::value::Value;
use crate::command::{Flags, Spec, Table};
use crate::resp::parse_int;
use crate::script::reach::{self, Rule};
use crate::script::syntax::Slot;

/// The arguments of a call to Redis, from the command's name on.
pub struct Site<'a> {
    pub solution: &'a Solution,
    pub fixed: &'a [Slot],
    pub rest: Option<Slot>,
    pub is_statement: bool,
}

impl Site<'_> {
    /// A measure of the work in [`Site::add_to`].
    pub fn size(&self) -> usize {
        let mut sizes = self.fixed.iter().chain(&self.rest).map(|&slot| self.solution.values[slot].len().max(1));
        sizes.next().unwrap_or(1) * (1 + sizes.sum::<usize>())
    }

    pub fn add_to(&self, footprint: &mut Footprint, table: &Table) {
        let Some(&names) = self.fixed.first() else { return footprint.lose_commands() };
        for name in self.solution.values[names].iter().filter(|&name| *name != Value::Nothing) {
            let Some((name, spec)) = name.as_literal().and_then(|name| Some((name, self.spec(name, table)?))) else {
                return footprint.lose_commands();
            };
            if let Some(commands) = &mut footprint.commands {
                commands.insert(name.into());
            }
            footprint.reads |= spec.flags.has(Flags::READ);
            footprint.writes |= reach::has_effect(spec);
            footprint.wakes |= spec.flags.has(Flags::WAKES) || reach::publishes(spec);
            footprint.counts_receivers |= reach::publishes(spec) && !self.is_statement;
            footprint.leaves_database |= reach::leaves_database(spec);
            match reach::rules(spec) {
                Some(rules) => rules.into_iter().for_each(|rule| self.follow(rule, footprint)),
                None => (footprint.complete, footprint.guardable) = (false, false),
            }
        }
    }

    fn spec(&self, name: &[u8], table: &Table) -> Option<&'static Spec> {
        let name = str::from_utf8(name).ok()?;
        let spec = table.named(name)?;
        if !reach::is_container(spec) {
            return Some(spec);
        }
        table.named(&format!("{name}|{}", str::from_utf8(&self.constant(1)?).ok()?))
    }

    fn follow(&self, rule: Rule, footprint: &mut Footprint) {
        let end = self.fixed.len();
        match rule {
            Rule::Range { first, last: last @ 0.., step } => {
                (first..=last.unsigned_abs()).step_by(step).for_each(|index| self.key(index, footprint));
            }
            Rule::Range { first, step, .. } if self.rest.is_some() => self.keys_from(first, step, footprint),
            Rule::Range { first, last, step } => {
                (first..end.saturating_add_signed(last + 1)).step_by(step).for_each(|index| self.key(index, footprint));
            }
            Rule::Counted { count, first, step } => {
                match self.constant(count).and_then(|count| usize::try_from(parse_int(&count)?).ok()) {
                    Some(count) if count <= end => (0..count).for_each(|key| self.key(first + key * step, footprint)),
                    _ => self.keys_from(first, step, footprint),
                }
            }
            Rule::Streams => match self.streams().filter(|_| self.rest.is_none()) {
                Some(first) => (first..first + (end - first) / 2).for_each(|index| self.key(index, footprint)),
                None => self.keys_from(1, 1, footprint),
            },
            Rule::Store { from } => {
                (from..end).filter(|&index| self.may_start(index, b"store")).for_each(|at| self.key(at + 1, footprint));
                self.keys_from(end, 1, footprint);
            }
            Rule::Pattern => {
                self.key(1, footprint);
                (footprint.complete, footprint.lists) = (false, true);
            }
            Rule::Database { from } => {
                if self.rest.is_some() || (from..end).any(|index| self.may_start(index, b"db")) {
                    (footprint.complete, footprint.guardable, footprint.leaves_database) = (false, false, true);
                }
            }
        }
    }

    /// The index after `STREAMS`, if the keywords before it are constants.
    fn streams(&self) -> Option<usize> {
        let mut index = 1;
        loop {
            index += match self.constant(index)?.to_ascii_lowercase().as_slice() {
                b"streams" => return Some(index + 1),
                b"noack" => 1,
                b"count" | b"block" | b"claim" => 2,
                b"group" => 3,
                _ => return None,
            };
        }
    }

    fn keys_from(&self, first: usize, step: usize, footprint: &mut Footprint) {
        (first..self.fixed.len()).step_by(step).for_each(|index| self.key(index, footprint));
        for results in self.rest.iter().flat_map(|&rest| &self.solution.values[rest]) {
            match *results {
                Value::Unpacked(list, from) => self.add(&Value::piece(Piece::AnyFrom(list, from)), footprint),
                Value::Slice(list) => self.add(&Value::piece(Piece::AnyFrom(list, 0)), footprint),
                // No results at all, or a first one that the node refuses.
                Value::Nothing => {}
                _ => footprint.complete = false,
            }
        }
    }

    fn key(&self, index: usize, footprint: &mut Footprint) {
        if let Some(&slot) = self.fixed.get(index) {
            let values = &self.solution.values[slot];
            values.iter().for_each(|value| self.add(value, footprint));
            if let [Value::Text(only)] = &values[..]
                && only.range().is_none()
                && footprint.templates.contains(only)
            {
                footprint.evident.insert(only.clone());
            }
            return;
        }
        let index = index - self.fixed.len();
        for results in self.rest.iter().flat_map(|&rest| &self.solution.values[rest]) {
            match *results {
                Value::Unpacked(list, from) => self.add(&Value::piece(Piece::Element(list, from + index)), footprint),
                Value::Slice(list) => self.add(&Value::piece(Piece::AnyFrom(list, 0)), footprint),
                Value::Nothing => {}
                ref first if index == 0 => self.add(first, footprint),
                _ => footprint.complete = false,
            }
        }
    }

    fn add(&self, key: &Value, footprint: &mut Footprint) {
        match key.as_template() {
            Some(template) => footprint.add(template, &self.solution.escaped_lists),
            None => footprint.complete &= *key == Value::Nothing,
        }
    }

    /// The argument, if it is always the same.
    fn constant(&self, index: usize) -> Option<Vec<u8>> {
        let [only] = &self.solution.values[*self.fixed.get(index)?][..] else { return None };
        only.as_template().as_ref().and_then(Template::as_literal).map(Vec::from)
    }

    fn may_start(&self, index: usize, prefix: &[u8]) -> bool {
        self.constant(index).is_none_or(|word| word.to_ascii_lowercase().starts_with(prefix))
    }
}
