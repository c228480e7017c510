//! Decides whether a history of appends to lists and reads of them could have come from one Redis.
//!
//! Each operation appends its own number, so a list tells the order of its writers, and a read tells which of them it
//! came after. If those orders and that of real time form a circle, no serial order explains the history.

use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At this time.
    Done(u64),
    DidNotRun,
    Unknown,
}

/// Its number is its index in the history.
#[derive(Clone, Debug)]
pub struct Operation {
    pub started: u64,
    pub ending: Ending,
    pub appends: Vec<String>,
    /// Made before its appends.
    pub reads: Vec<(String, Vec<usize>)>,
}

/// `lists` is what the keys hold in the end.
pub fn check(history: &[Operation], lists: &BTreeMap<String, Vec<usize>>) -> Result<(), String> {
    let list = |key: &String| lists.get(key).map_or(&[][..], Vec::as_slice);
    let mut found = HashSet::new();
    let mut edges = Vec::new();
    for (key, list) in lists {
        for &number in list {
            if !found.insert((key, number)) || !history.get(number).is_some_and(|it| it.appends.contains(key)) {
                return Err(format!("{key} has {number} twice or from nowhere: {list:?}"));
            }
        }
        edges.extend(list.windows(2).map(|pair| (pair[0], pair[1])));
    }
    for (number, operation) in history.iter().enumerate() {
        let applied = operation.appends.iter().filter(|key| found.contains(&(*key, number))).count();
        let is_right = match operation.ending {
            Ending::Done(_) => applied == operation.appends.len(),
            Ending::DidNotRun => applied == 0,
            Ending::Unknown => applied == 0 || applied == operation.appends.len(),
        };
        if !is_right {
            return Err(format!("{number} is in {applied} of its lists: {operation:?}"));
        }
        for (key, seen) in &operation.reads {
            if !list(key).starts_with(seen) {
                return Err(format!("{number} read {seen:?} from {key}, which ends as {:?}", list(key)));
            }
            edges.extend(seen.last().map(|&writer| (writer, number)));
            edges.extend(list(key).get(seen.len()).filter(|&&next| next != number).map(|&next| (number, next)));
        }
    }
    // Each end is a point in a chain, which leads to every operation that started after it.
    let end = |(number, operation): (usize, &Operation)| match operation.ending {
        Ending::Done(time) => Some((time, number)),
        _ => None,
    };
    let mut ends = Vec::from_iter(history.iter().enumerate().filter_map(end));
    ends.sort_unstable();
    for (point, (_, number)) in (history.len()..).zip(&ends) {
        edges.extend([(*number, point), (point, point + 1)]);
    }
    for (number, operation) in history.iter().enumerate() {
        let earlier = ends.partition_point(|(time, _)| *time < operation.started);
        edges.extend(earlier.checked_sub(1).map(|last| (history.len() + last, number)));
    }
    let Some(circle) = find_circle(history.len() + ends.len() + 1, &edges) else { return Ok(()) };
    let members = Vec::from_iter(circle.into_iter().filter_map(|number| Some((number, history.get(number)?))));
    Err(format!("each of these must come after the next: {members:?}"))
}

fn find_circle(points: usize, edges: &[(usize, usize)]) -> Option<Vec<usize>> {
    let (mut after, mut waits_for) = (vec![Vec::new(); points], vec![0_usize; points]);
    for &(from, to) in edges {
        after[from].push(to);
        waits_for[to] += 1;
    }
    let mut free = Vec::from_iter((0..points).filter(|&point| waits_for[point] == 0));
    while let Some(point) = free.pop() {
        for &next in &after[point] {
            waits_for[next] -= 1;
            free.extend((waits_for[next] == 0).then_some(next));
        }
    }
    // Each point that is left has one before it that is left too, so walking back must come round.
    let before =
        BTreeMap::from_iter(edges.iter().filter(|(from, _)| waits_for[*from] > 0).map(|&(from, to)| (to, from)));
    let mut path = vec![(0..points).find(|&point| waits_for[point] > 0)?];
    loop {
        let previous = before[path.last()?];
        if let Some(first) = path.iter().position(|&point| point == previous) {
            return Some(path.split_off(first));
        }
        path.push(previous);
    }
}
