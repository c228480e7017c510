//! `/api/ring`: the ring at a resolution that a screen can show, and the parts of it that are changing hands.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::Site;
use crate::ring::Hash;
use crate::text::printable;
use crate::topology::{Change, Phase, Topology};

const SLICES: usize = 2048;

/// A ring may have millions of points, so the last picture is kept, and only one is drawn at a time.
#[derive(Default)]
pub struct Drawing(Mutex<Option<Picture>>);

#[derive(Clone, Serialize)]
pub struct Picture {
    epoch: u64,
    /// The id of the change that has yet to cut over.
    change: Option<u64>,
    slices: usize,
    arcs: Vec<Stretch>,
    /// Under the names of their next owners.
    moving: Vec<Stretch>,
}

/// The slices `from..to`.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Stretch {
    node: String,
    from: usize,
    to: usize,
}

pub async fn serve(State(site): State<Arc<Site>>) -> Result<Json<Picture>, StatusCode> {
    let mut last = site.drawing.0.lock().await;
    let (topology, view) = (site.admin.proxy.placement().topology.clone(), site.admin.membership.state().view());
    let is_pending = |change: &&Change| !matches!(change.phase, Phase::Cleaning { .. } | Phase::Undoing { .. });
    let pending = view.record.change.as_ref().filter(is_pending);
    let (epoch, change) = (topology.epoch(), pending.map(|change| change.id));
    if let Some(picture) = last.as_ref().filter(|picture| (picture.epoch, picture.change) == (epoch, change)) {
        return Ok(Json(picture.clone()));
    }
    let next = pending.map(|change| change.to.clone());
    let picture = spawn_blocking(move || {
        let next = next.and_then(|layout| layout.build().ok());
        let (arcs, moving) = draw(&topology, next.as_ref().unwrap_or(&topology));
        Picture { epoch, change, slices: SLICES, arcs, moving }
    });
    Ok(Json(last.insert(picture.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?).clone()))
}

fn draw(present: &Topology, next: &Topology) -> (Vec<Stretch>, Vec<Stretch>) {
    // With modula, a change gives each key a new position, so no arc moves as a whole.
    let next = if next.settings().hash == Hash::Modula { present } else { next };
    let (present, next) = (owners(present), owners(next));
    let moving = present.iter().zip(next).map(|(old, new)| (*old != new).then_some(new));
    (stretches(present.iter().copied().map(Some)), stretches(moving))
}

/// The owner of the middle of each slice.
fn owners(topology: &Topology) -> Vec<&str> {
    let (mut owners, mut end) = (Vec::with_capacity(SLICES), 0.0);
    for (node, length) in topology.ring().arcs() {
        end += length;
        owners.resize(((end * SLICES as f64).round() as usize).min(SLICES), topology.nodes()[node].name.as_str());
    }
    owners
}

fn stretches<'a>(owners: impl Iterator<Item = Option<&'a str>>) -> Vec<Stretch> {
    let (owners, mut to): (Vec<_>, _) = (owners.collect(), 0);
    let runs = owners.chunk_by(PartialEq::eq).filter_map(|run| {
        to += run.len();
        Some(Stretch { node: printable(run[0]?.as_bytes()), from: to - run.len(), to })
    });
    runs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::Node;

    fn topology(names: &[&str]) -> Topology {
        let node =
            |name: &&str| Node { name: name.to_string(), address: format!("{name}:1").parse().unwrap(), weight: 1 };
        Topology::new(1, names.iter().map(node).collect(), Default::default()).unwrap()
    }

    #[test]
    fn the_arcs_close_the_circle_and_a_new_node_is_seen_to_take_its_share() {
        let next = topology(&["a", "b", "c", "d"]);
        let (arcs, moving) = draw(&topology(&["a", "b", "c"]), &next);
        assert!(arcs.windows(2).all(|pair| pair[0].to == pair[1].from && pair[0].node != pair[1].node));
        assert_eq!((arcs[0].from, arcs[arcs.len() - 1].to), (0, SLICES));

        assert!(moving.iter().all(|stretch| stretch.node == "d"));
        let share = moving.iter().map(|stretch| stretch.to - stretch.from).sum::<usize>() as f64 / SLICES as f64;
        assert!((share - next.ring().shares()[3]).abs() < 0.01, "{share}");
    }
}
