//! Works out, once for each script, which keys its calls can touch.
//!
//! The analysis is sound: in doubt a key is unknown. It follows `KEYS`, `ARGV`, constants and concatenations of them,
//! through variables, loops and the script's own functions, but not through tables.

mod footprint;
mod site;
mod solver;
mod template;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use footprint::Footprint;
use site::Site;
use solver::Solution;
use value::{Builtin, Value};

use super::params::List;
use super::syntax::{self, Chunk, Flow, FunctionId};
use crate::command::Table;

/// With these globals a script can reach `redis` without naming it.
const BACK_DOORS: [&[u8]; 5] = [b"_G", b"getfenv", b"setfenv", b"load", b"loadstring"];
/// The values that may be looked at in all the calls to Redis, a library's once for each function that leads to them.
const MAX_WORK: usize = 200_000;

/// What is known of a script, or of a library.
#[derive(Debug)]
pub struct Analysis {
    /// A script's footprint. For a library, that of a function that the analysis did not find.
    main: Footprint,
    functions: BTreeMap<Vec<u8>, Footprint>,
    /// Where the code has `return redis.call(...)`, less the `return`.
    pub(super) tail_calls: Vec<Range<usize>>,
    /// Whether it names a way to catch an error.
    pub(super) catches: bool,
    /// Whether it could be read, and reaches `redis` only by that name.
    pub(super) is_readable: bool,
}

impl Analysis {
    /// `code` is what follows the shebang.
    pub fn new(code: &[u8], is_library: bool, table: &Table) -> Self {
        let opaque = || Self {
            main: Footprint::unknown(false),
            functions: [].into(),
            tail_calls: Vec::new(),
            catches: true,
            is_readable: false,
        };
        let Some(chunk) = syntax::parse(code).ok().filter(|chunk| !names_any(chunk, &BACK_DOORS)) else {
            return opaque();
        };
        let solution = solver::solve(&chunk, is_library);
        let mut reader = Reader::new(&chunk, &solution, table);
        let escaped = || solution.escaped_functions.iter().copied();
        let (main, functions) = if is_library {
            // A function that has escaped may outlive its call, and then holds the keys of an earlier one.
            let leaks = reader.footprint(escaped()).commands.is_none_or(|commands| !commands.is_empty());
            let mut callbacks = BTreeMap::<_, Vec<_>>::new();
            solution.registered.iter().for_each(|(name, id)| callbacks.entry(name.clone()).or_default().push(*id));
            let functions = callbacks.into_iter().map(|(name, ids)| {
                let footprint = if leaks { Footprint::unknown(true) } else { reader.footprint(ids) };
                (name, footprint)
            });
            (Footprint::unknown(true), functions.collect())
        } else {
            (reader.footprint(escaped().chain([0])), BTreeMap::new())
        };
        let catches = names_any(&chunk, &[b"pcall", b"xpcall", b"coroutine"]);
        Self { main, functions, tail_calls: tail_calls(&chunk, &solution), catches, is_readable: true }
    }

    /// The footprint of the script, or of one function of the library.
    pub fn footprint(&self, function: Option<&[u8]>) -> &Footprint {
        function.and_then(|name| self.functions.get(&name.to_ascii_lowercase())).unwrap_or(&self.main)
    }
}

/// Reads footprints off a solution.
struct Reader<'a> {
    solution: &'a Solution,
    table: &'a Table,
    /// The calls to Redis in each function.
    sites: BTreeMap<FunctionId, Vec<Site<'a>>>,
    work: usize,
}

impl<'a> Reader<'a> {
    fn new(chunk: &'a Chunk, solution: &'a Solution, table: &'a Table) -> Self {
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        for &(flow, skipped) in &solution.commands {
            if let (function, Flow::Call { arguments, is_statement, .. }) = &chunk.flows[flow] {
                let fixed = arguments.fixed.get(skipped..).unwrap_or_default();
                sites.entry(*function).or_default().push(Site {
                    solution,
                    fixed,
                    rest: arguments.rest,
                    is_statement: *is_statement,
                });
            }
        }
        Self { solution, table, sites, work: 0 }
    }

    /// The footprint of these functions and of all that they call.
    fn footprint(&mut self, roots: impl IntoIterator<Item = FunctionId>) -> Footprint {
        let solution = self.solution;
        let mut footprint = if solution.lost { Footprint::unknown(true) } else { Footprint::EMPTY };
        let (mut pending, mut seen) = (Vec::from_iter(roots), BTreeSet::new());
        while let Some(function) = pending.pop() {
            self.work += 1;
            if self.work > MAX_WORK {
                return Footprint::unknown(footprint.guardable);
            }
            if !seen.insert(function) {
                continue;
            }
            pending.extend(solution.calls.range((function, 0)..(function + 1, 0)).map(|call| call.1));
            for site in self.sites.get(&function).into_iter().flatten() {
                self.work += site.size();
                if self.work > MAX_WORK {
                    return Footprint::unknown(footprint.guardable);
                }
                site.add_to(&mut footprint, self.table);
            }
        }
        let last_of = |list| solution.required.range((list, 0)..=(list, usize::MAX)).next_back().copied();
        footprint.required = [List::Keys, List::Argv].into_iter().filter_map(last_of).collect();
        footprint
    }
}

fn names_any(chunk: &Chunk, globals: &[&[u8]]) -> bool {
    chunk.flows.iter().any(|(_, flow)| matches!(flow, Flow::Global(_, name) if globals.contains(name)))
}

fn tail_calls(chunk: &Chunk, solution: &Solution) -> Vec<Range<usize>> {
    let calls_redis = |&(flow, _): &(usize, usize)| match &chunk.flows[flow].1 {
        Flow::Call { callee, tail, .. } if solution.values[*callee][..] == [Value::Builtin(Builtin::Command)] => {
            tail.clone()
        }
        _ => None,
    };
    solution.commands.iter().filter(|_| !solution.lost).filter_map(calls_redis).collect()
}
