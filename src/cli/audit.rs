//! `ringway audit`: `PROXY AUDIT` as a table, and making the groups that it advises.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::Value;

use super::node::{follow, list, plan, text};
use super::remote::Target;
use super::{Result, print, table};

const EXAMPLES: &str = "\
Examples:
  ringway audit
  ringway audit --apply --url redis://ops:secret@proxy:6380

A group keeps its keys on one node, so they must fit there. A whole database is advised, but never made.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Make the groups that it advises, each after showing its plan
    #[arg(long)]
    apply: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(Debug, PartialEq)]
struct Group {
    name: String,
    globs: BTreeSet<String>,
}

pub async fn run(Arguments { apply, target }: Arguments) -> Result {
    let findings = target.connect().await?.proxy(&["AUDIT"]).await?;
    if list(&findings).next().is_none() {
        return print("All the work that this proxy has seen keeps to one token.\n");
    }
    print(&rows(&findings))?;
    let groups = groups(&findings);
    if !groups.is_empty() && !apply {
        let lines = groups.iter().map(|group| format!("  {}: {}\n", shown(&group.name), shown(&globs(group))));
        return print(&format!("\n--apply would make these groups:\n{}", String::from_iter(lines)));
    }
    for group in groups {
        let mut remote = target.connect().await?;
        let command = Vec::from_iter(["GROUP", &group.name].into_iter().chain(group.globs.iter().map(String::as_str)));
        print(&format!("\n{}", plan(&remote.proxy(&[&command[..], &["DRYRUN"]].concat()).await?)))?;
        remote.proxy(&command).await?;
        follow(&target, remote).await?;
    }
    Ok(())
}

fn rows(findings: &Value) -> String {
    let row = |it: &Value| ["count", "split", "db", "shape", "script", "way", "advice"].map(|field| text(&it[field]));
    let header = ["COUNT", "SPLIT", "DB", "WORK", "SCRIPT", "WAY", "ADVICE"].map(String::from);
    table::layout(&Vec::from_iter([header].into_iter().chain(list(findings).map(row))), 0..3)
}

/// A key is in one group at most, so advice that overlaps is joined.
fn groups(findings: &Value) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    for finding in list(findings) {
        let Some(name) = finding["name"].as_str() else { continue };
        let globs = list(&finding["group"]).filter_map(Value::as_str).map(String::from).collect();
        let mut group = Group { name: name.into(), globs };
        while let Some(index) = groups.iter().position(|earlier| overlap(earlier, &group)) {
            let earlier = groups.remove(index);
            group = Group { name: earlier.name, globs: &earlier.globs | &group.globs };
        }
        groups.push(group);
    }
    groups
}

fn overlap(one: &Group, other: &Group) -> bool {
    let covers = |wide: &String, narrow: &String| narrow.starts_with(wide.trim_end_matches('*'));
    one.name == other.name
        || one.globs.iter().any(|one| other.globs.iter().any(|other| covers(one, other) || covers(other, one)))
}

fn globs(group: &Group) -> String {
    Vec::from_iter(group.globs.iter().map(String::as_str)).join(" ")
}

fn shown(words: &str) -> String {
    text(&words.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn advice_that_overlaps_makes_one_group() {
        let findings = json!([
            {"name": "conj", "group": ["conj:*", "q:*"]},
            {"name": "jobs", "group": ["jobs:*"]},
            {"name": null, "group": []},
            {"name": "q", "group": ["q*", "schemes:*"]},
        ]);
        let advised = Vec::from_iter(groups(&findings).iter().map(|group| format!("{} {}", group.name, globs(group))));
        assert_eq!(advised, ["jobs jobs:*", "conj conj:* q* q:* schemes:*"]);
    }
}
