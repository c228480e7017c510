//! Whatever needs a person now.

use ratatui::style::Color;

use super::model::{InDoubt, Model, Resize};

/// More nodes than this that are down share one entry.
const MAX_SEPARATE_NODES: usize = 3;

/// Each as a sentence and its colour, worst first.
pub fn concerns(model: &Model) -> Vec<(String, Color)> {
    let Resize { state, change, outcome, error, store_error, conflicts, .. } = &model.resize;
    let mut concerns = Vec::from_iter(model.failure.clone());
    let down: Vec<_> = model.nodes.iter().map(|(node, _)| node).filter(|node| node.status != "up").collect();
    if down.len() > MAX_SEPARATE_NODES {
        concerns.push(format!("Down: {}", Vec::from_iter(down.iter().map(|node| &*node.name)).join(", ")));
    } else {
        let cause = |error: &Option<String>| error.clone().unwrap_or_default();
        concerns.extend(down.iter().map(|node| format!("Node {} is down: {}", node.name, cause(&node.error))));
    }
    if let Some(InDoubt { age_ms, waiting_for }) = model.in_doubt.first() {
        let (count, age) = (model.in_doubt.len(), age_ms / 1000);
        concerns.push(format!(
            "Transactions in doubt: {count}. The oldest has waited {age} s for node {waiting_for}; see PROXY TRANSACTIONS"
        ));
    }
    if let (Some(change), Some(error)) = (change, error) {
        let ending = match outcome.as_deref() {
            Some("undone") if state == "idle" => "was undone",
            Some("undone") => "is being undone",
            Some(_) => "was committed with an error",
            None => "had to try again",
        };
        concerns.push(format!("The change {change} {ending}: {error}"));
    }
    concerns.extend(store_error.as_ref().map(|error| format!("The state store cannot be reached: {error}")));
    let strays = (*conflicts > 0).then(|| format!("A repair left {conflicts} stray keys, which their owners have too"));
    concerns.into_iter().map(|text| (text, Color::Red)).chain(strays.map(|text| (text, Color::Yellow))).collect()
}
