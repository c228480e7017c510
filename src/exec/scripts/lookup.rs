//! Asking the nodes for a script or a function that a client has named, before its call can be planned.

use std::time::Instant;

use super::store;
use crate::command::{Command, Serve};
use crate::exec::nodes::Nodes;
use crate::resp::requests::request;
use crate::script::{Catalogue, Digest};

/// A change to the functions spoils a list that is on its way, and then it is asked for again.
const MAX_LISTINGS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Script(Digest),
    Functions,
}

/// What the nodes must be asked before this command is planned.
pub fn wanted(command: Command, catalogue: &Catalogue, now: impl FnOnce() -> Instant) -> Option<Wanted> {
    match command.spec.serve {
        Serve::Evalsha => {
            Digest::parse(command.arg(1)).filter(|digest| catalogue.script(digest).is_none()).map(Wanted::Script)
        }
        Serve::Fcall => {
            let is_known = catalogue.functions_are_fresh(now()) && catalogue.function(command.arg(1)).is_some();
            (!is_known).then_some(Wanted::Functions)
        }
        _ => None,
    }
}

/// What cannot be found stays unknown, and the call is answered accordingly.
pub async fn fetch(wanted: Wanted, nodes: &Nodes, catalogue: &Catalogue, limit: usize) {
    match wanted {
        Wanted::Script(digest) => {
            if let Some(body) = store::get(nodes, digest).await {
                catalogue.learn(&body, limit).begin_storing();
            }
        }
        Wanted::Functions => {
            for _ in 0..MAX_LISTINGS {
                let (listing, list) =
                    (catalogue.begin_listing(Instant::now()), request(&[b"FUNCTION", b"LIST", b"WITHCODE"]));
                let libraries = nodes.send(nodes.routes.any_node(), nodes.db, &list, 0).await;
                if libraries
                    .ok()
                    .is_none_or(|libraries| catalogue.end_listing(listing, libraries.frame(), Instant::now()))
                {
                    return;
                }
            }
        }
    }
}
