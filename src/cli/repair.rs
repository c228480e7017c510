//! `ringway repair`: `PROXY REPAIR`, with its findings before and a progress bar during.

use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::Value;

use super::node::{follow, list, number, text};
use super::remote::Target;
use super::{Result, print};

const EXAMPLES: &str = "\
Examples:
  ringway repair --dry-run
  ringway repair --url redis://ops:secret@proxy:6380

A stray is a key on a node that does not own it, where no client finds it. One that its owner has too stays where it is.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Show what would move and stop
    #[arg(long, alias = "dryrun")]
    dry_run: bool,

    #[command(flatten)]
    target: Target,
}

pub async fn run(Arguments { dry_run, target }: Arguments) -> Result {
    let mut remote = target.connect().await?;
    if dry_run {
        return print(&findings(&remote.proxy(&["REPAIR", "DRYRUN"]).await?));
    }
    remote.proxy(&["REPAIR"]).await?;
    follow(&target, remote).await
}

fn findings(found: &Value) -> String {
    let count = |of: &Value, field: &str| HumanCount(number(&of[field]));
    let mut lines =
        vec![format!("Move {} strays ({}) to their owners", count(found, "keys"), HumanBytes(number(&found["bytes"])))];
    for node in list(&found["nodes"]) {
        let (keys, conflicts, leftovers) = (count(node, "keys"), count(node, "conflicts"), count(node, "leftovers"));
        lines.push(format!("  {}: {keys} to move, {conflicts} conflicts, {leftovers} leftovers", text(&node["node"])));
        for key in list(&node["conflicting"]) {
            lines.push(format!("    Its owner has {} in database {} too", text(&key["key"]), key["db"]));
        }
    }
    lines.join("\n") + "\n"
}
