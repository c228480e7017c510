//! The imports that the crate's shape forbids.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::imports::Import;

/// The top-level modules, lowest layer first.
pub type Layers<'a> = &'a [&'a [&'a str]];

/// One file or folder that uses another, and an import that shows it.
type Edges<'a> = BTreeMap<(&'a [String], &'a [String]), &'a str>;

/// A description of each import that points up the layers, and of each circle.
pub fn faults(imports: &[Import], layers: Layers<'_>) -> BTreeSet<String> {
    let layer = |folder: &str| layers.iter().position(|layer| layer.contains(&folder));
    let mut faults = BTreeSet::new();
    let (mut folders, mut downwards, mut upwards) = (Edges::new(), Edges::new(), Edges::new());
    for Import { from, to, place } in imports {
        // `lib.rs` is the parent of all.
        let (Some(user), Some(used)) = (from.first(), to.first()) else { continue };
        match (layer(user), layer(used)) {
            (None, _) => drop(faults.insert(format!("{user} is in no layer"))),
            (_, None) => drop(faults.insert(format!("{used} is in no layer"))),
            (own, other) if own < other => drop(faults.insert(format!("{place}, but {used} is above {user}"))),
            _ if user != used => drop(folders.entry((&from[..1], &to[..1])).or_insert(place)),
            // A parent and its submodules may use each other, so a circle may pass between them in one direction only.
            _ => {
                downwards.extend((!from.starts_with(to)).then_some(((&from[..], &to[..]), &place[..])));
                upwards.extend((!to.starts_with(from)).then_some(((&from[..], &to[..]), &place[..])));
            }
        }
    }
    faults.extend([folders, downwards, upwards].iter().flat_map(circles));
    faults
}

/// The shortest circles, leaving out each that shares an import with one before it.
fn circles(edges: &Edges<'_>) -> Vec<String> {
    let mut all: Vec<_> = edges.keys().filter_map(|&(from, to)| shortest_circle(edges, from, to)).collect();
    all.sort_by_key(Vec::len);
    let mut shown = BTreeSet::new();
    all.retain(|circle| circle.iter().all(|place| !shown.contains(place)) && circle.iter().all(|&at| shown.insert(at)));
    all.iter().map(|circle| format!("a circle: {}", circle.join("; "))).collect()
}

fn shortest_circle<'a>(edges: &Edges<'a>, start: &'a [String], second: &'a [String]) -> Option<Vec<&'a str>> {
    let (mut queue, mut seen) = (VecDeque::from([(second, vec![edges[&(start, second)]])]), BTreeSet::new());
    while let Some((here, places)) = queue.pop_front() {
        if here == start {
            return Some(places);
        }
        for (&(from, to), &place) in edges {
            if from == here && seen.insert(to) {
                queue.push_back((to, [&places[..], &[place]].concat()));
            }
        }
    }
    None
}
