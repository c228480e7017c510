//! Scripts on any keys: where each runs, and that it does what it would do on one Redis.

mod audit;
mod bodies;
mod guard;
mod in_proxy;
mod recovery;
mod upgrade;

use crate::support::{Client, Reply};

/// Makes the analysis lose sight of a key.
const HIDE: &str = "local function hide(key) return (key:sub(1)) end ";

fn digest(script: &str) -> String {
    sha1_smol::Sha1::from(script).digest().to_string()
}

/// `EVAL script` with the words of `rest`, which start with the number of keys.
fn eval(script: &str, rest: &str) -> Vec<String> {
    ["EVAL", script].into_iter().chain(rest.split(' ')).map(String::from).collect()
}

/// The audit's entry for a script or a function.
#[track_caller]
fn audited(client: &mut Client, name: &str) -> Reply {
    let findings = client.call("PROXY AUDIT");
    let finding = findings.items().iter().find(|finding| *finding.field("script") == name);
    finding.unwrap_or_else(|| panic!("{name} is not in {findings:?}")).clone()
}
