//! Whatever needs a person now.

use ratatui::style::Color;

use super::model::{Finding, InDoubt, Model, Resize};

/// More nodes or keys than this share one entry.
const MAX_SEPARATE: usize = 3;

/// Each as a sentence and its colour, worst first.
pub fn concerns(model: &Model) -> Vec<(String, Color)> {
    let Resize { state, change, outcome, error, store_error, .. } = &model.resize;
    let mut concerns = Vec::from_iter(model.failure.clone());
    let down: Vec<_> = model.nodes.iter().map(|(node, _)| node).filter(|node| node.status != "up").collect();
    if down.len() > MAX_SEPARATE {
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
    // A node that is down has an entry of its own.
    let failing = model.failing.iter().filter(|(code, _)| *code != "NODEDOWN");
    let failing = Vec::from_iter(failing.map(|(code, count)| format!("{count} {code}")));
    concerns.extend((!failing.is_empty()).then(|| format!("Nodes are failing commands: {}", failing.join(", "))));
    let warnings = warnings(model).into_iter().map(|text| (text, Color::Yellow));
    concerns.into_iter().map(|text| (text, Color::Red)).chain(warnings).chain(slow_script(model)).collect()
}

fn warnings(model: &Model) -> Vec<String> {
    let shielded = Vec::from_iter(model.keys.iter().map(|(key, _)| key).filter(|key| key.under_shield));
    let mut warnings = match shielded.len() {
        0..=MAX_SEPARATE => Vec::from_iter(
            shielded.iter().map(|key| format!("Under the shield on node {}: {}", key.node(), key.name())),
        ),
        count => vec![format!("{count} keys are under the shield")],
    };
    let silent = model.peers.iter().filter(|peer| peer.silent == 1 && model.resize.store_error.is_none());
    warnings.extend(silent.map(|peer| format!("Proxy {} has gone silent", peer.address)));
    let conflicts = model.resize.conflicts;
    warnings
        .extend((conflicts > 0).then(|| format!("A repair left {conflicts} stray keys, which their owners have too")));
    warnings
}

fn slow_script(model: &Model) -> Option<(String, Color)> {
    let Finding { script, advice, split } = model.slow_scripts.first()?;
    let (name, advice) = (script.as_ref()?, advice.as_deref().unwrap_or("give its keys one hash tag"));
    let others = if model.slow_scripts.len() > 1 { "; ringway audit lists the others" } else { "" };
    Some((format!("Script {name} ran {split} times in the proxy: {advice}{others}"), Color::Reset))
}
