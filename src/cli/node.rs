//! `ringway node`: the `PROXY` commands that change the topology, with a plan before and a progress bar during.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand, ValueEnum};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use serde_json::Value;

use super::remote::{Remote, Target};
use super::table;
use super::{Result, note, print};
use crate::backend::{ControlError, tuning};
use crate::text::printable;

const POLL: Duration = Duration::from_millis(100);

/// A proxy that restarts takes the change up again, so it is worth waiting for.
const RESTART_WAIT: Duration = Duration::from_secs(30);

const EXAMPLES: &str = "\
Examples:
  ringway node list
  ringway node add 10.0.0.4:6379 --name d --dry-run
  ringway node add 10.0.0.4:6379 --name d
  ringway node remove a --url redis://ops:secret@proxy:6380

The exit status is that of the change. Interrupting the command leaves the change running.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// List the nodes, with their versions, keys and memory
    List,
    /// Add a node, and move its share of the keys to it
    Add {
        /// host:port, redis://user:password@host:port, rediss://..., unix:/path or redis+sentinel://host:port/master
        address: String,
        /// The name that places its keys [default: the address]
        #[arg(long)]
        name: Option<String>,
        /// Its share of the keys, relative to the other nodes' weights
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
        weight: u32,
        #[command(flatten)]
        flags: Flags,
    },
    /// Move a node's keys to the others, and remove it
    Remove {
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change a node's share of the keys
    Weight {
        name: String,
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        weight: u32,
        #[command(flatten)]
        flags: Flags,
    },
    /// Keep the keys that match some globs on one node; no globs drops the group
    Group {
        name: String,
        globs: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Keep a whole database on one node, or spread it again
    Wholedb {
        database: u32,
        switch: Switch,
        #[command(flatten)]
        flags: Flags,
    },
    /// Reach a node at a new address, or promote its replica there; nothing is copied
    Repoint {
        name: String,
        address: String,
        /// Go ahead though the server there lacks the node's data
        #[arg(long)]
        force: bool,
    },
    /// Describe the change that is running, or else the last one
    Status {
        /// Follow it to its end, and exit with its status
        #[arg(long)]
        wait: bool,
    },
    /// Drop a change that has not cut over
    Abort,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Args)]
struct Flags {
    /// Change the ring and move nothing: for a cache, or a node that is gone for good
    #[arg(long, alias = "nocopy")]
    no_copy: bool,
    /// Override the checks that say they can be
    #[arg(long)]
    force: bool,
    /// Show the plan and stop
    #[arg(long, alias = "dryrun")]
    dry_run: bool,
}

pub async fn run(Arguments { action, target }: Arguments) -> Result {
    let mut remote = target.connect().await?;
    let words = |words: &[&str]| Vec::from_iter(words.iter().map(|word| word.to_string()));
    let (mut command, flags) = match action {
        Action::List => return print(&nodes(&remote.proxy(&["NODES", "SURVEY"]).await?)),
        Action::Status { wait: false } => return print(&fields(&remote.proxy(&["STATUS"]).await?)),
        Action::Status { wait: true } => return follow(&target, remote).await,
        Action::Abort => {
            remote.proxy(&["ABORT"]).await?;
            return print("Aborted.\n");
        }
        Action::Repoint { name, address, force } => {
            remote
                .proxy(&Vec::from_iter(["REPOINT", &name, &address].into_iter().chain(force.then_some("FORCE"))))
                .await?;
            return follow(&target, remote).await;
        }
        Action::Add { address, name, weight, flags } => {
            let mut command = words(&["ADD", &address, "WEIGHT", &weight.to_string()]);
            command.extend(name.into_iter().flat_map(|name| ["NAME".into(), name]));
            (command, flags)
        }
        Action::Remove { name, flags } => (words(&["REMOVE", &name]), flags),
        Action::Weight { name, weight, flags } => (words(&["WEIGHT", &name, &weight.to_string()]), flags),
        Action::Group { name, globs, flags } => ([words(&["GROUP", &name]), globs].concat(), flags),
        Action::Wholedb { database, switch, flags } => {
            (words(&["WHOLEDB", &database.to_string(), if switch == Switch::On { "ON" } else { "OFF" }]), flags)
        }
    };
    command.extend(flags.no_copy.then(|| "NOCOPY".into()));
    command.extend(flags.force.then(|| "FORCE".into()));
    print(&plan(&remote.proxy(&[command.clone(), words(&["DRYRUN"])].concat()).await?))?;
    if flags.dry_run {
        return Ok(());
    }
    remote.proxy(&command).await?;
    follow(&target, remote).await
}

pub fn progress_bar() -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix:>8} [{bar:30}] {human_pos}/{human_len} keys {msg}")?;
    Ok(ProgressBar::new(0).with_style(style.progress_chars("=> ")))
}

pub fn show_progress(bar: &ProgressBar, status: &Value) {
    bar.set_prefix(text(&status["state"]));
    bar.set_length(number(&status["keys_total"]));
    bar.set_position(number(&status["keys_copied"]));
    let left = Some(Duration::from_millis(number(&status["eta_ms"]))).filter(|left| !left.is_zero());
    bar.set_message(left.map(|left| format!("(about {} left)", HumanDuration(left))).unwrap_or_default());
}

/// Shows the latest change until it ends, and fails if it did.
pub async fn follow(target: &Target, mut remote: Remote) -> Result {
    let bar = progress_bar()?;
    let mut status = poll(target, &mut remote).await?;
    let (id, mut retry) = (status["id"].clone(), Value::Null);
    while status["state"] != "idle" {
        show_progress(&bar, &status);
        if status["retry"] != retry {
            retry = status["retry"].clone();
            bar.suspend(|| note(format_args!("Trying again: {}", text(&retry))));
        }
        tokio::time::sleep(POLL).await;
        status = poll(target, &mut remote).await?;
        if status["id"] != id {
            return Err("the change has ended, and another has taken its place in the status; see the log".into());
        }
    }
    bar.finish_and_clear();
    let change = text(&status["change"]);
    match (&status["error"], status["outcome"].as_str()) {
        (_, None) => print("No change has been made yet.\n"),
        (Value::Null, _) if change == "repair" => print(&format!(
            "Done: repair. {} keys moved to their owners in {:.1} s; {} conflicts and {} leftovers stay.\n",
            HumanCount(number(&status["keys_copied"])),
            number(&status["elapsed_ms"]) as f64 / 1000.0,
            HumanCount(number(&status["conflicts"])),
            HumanCount(number(&status["leftovers"])),
        )),
        (Value::Null, _) => print(&format!(
            "Done: {change}. {} keys moved in {:.1} s, and clients were held for {} ms. The epoch is now {}.\n",
            HumanCount(number(&status["keys_copied"])),
            number(&status["elapsed_ms"]) as f64 / 1000.0,
            status["hold_ms"],
            status["epoch"],
        )),
        (error, _) if change == "repair" => Err(format!("the repair did not finish: {}", text(error)).into()),
        (error, Some("undone")) => Err(format!("{change} was undone: {}", text(error)).into()),
        (error, _) => Err(format!("{change}: {}", text(error)).into()),
    }
}

async fn poll(target: &Target, remote: &mut Remote) -> Result<Value> {
    let started = Instant::now();
    loop {
        match remote.proxy(&["STATUS"]).await {
            Ok(status) => return Ok(status),
            Err(error @ ControlError::Refused(_)) => return Err(error.into()),
            Err(error) if started.elapsed() > RESTART_WAIT => {
                return Err(format!("lost the proxy ({error}); the change goes on once it runs again").into());
            }
            Err(_) => tokio::time::sleep(POLL).await,
        }
        if let Ok(fresh) = target.connect().await {
            *remote = fresh;
        }
    }
}

pub fn plan(plan: &Value) -> String {
    let about = if plan["sampled"] == 1 { "about " } else { "" };
    let keys = |of: &Value| match number(&of["keys"]) {
        1 => format!("{about}1 key"),
        count => format!("{about}{} keys", HumanCount(count)),
    };
    let bytes = |of: &Value| HumanBytes(number(&of["bytes"]));
    let mut lines = vec![format!("Plan: {}", text(&plan["change"]))];
    if plan["copy"] == 1 {
        lines.push(format!("  Move {} ({})", keys(plan), bytes(plan)));
        for it in list(&plan["moves"]) {
            lines.push(format!("    {} -> {}: {} ({})", text(&it["from"]), text(&it["to"]), keys(it), bytes(it)));
        }
    } else {
        lines.push(format!("  Move nothing, and lose {} from the nodes that answer", keys(plan)));
    }
    for key in list(&plan["big_keys"]) {
        lines.push(format!("  Big key: {} in database {} ({})", text(&key["key"]), key["db"], bytes(key)));
    }
    for script in list(&plan["slower_scripts"]) {
        let [name, shape] = ["script", "shape"].map(|field| text(&script[field]));
        lines.push(format!("  Slower: script {name} ({shape}) may have to run in the proxy; see ringway audit"));
    }
    let shares = plan["shares"].as_object().into_iter().flatten();
    let shares = Vec::from_iter(shares.map(|(name, share)| format!("{} {}", escape(name), percent(share))));
    lines.push(format!("  Shares afterwards: {}", shares.join(", ")));
    lines.extend(list(&plan["warnings"]).map(|warning| format!("  Forced: {}", text(warning))));
    lines.join("\n") + "\n"
}

fn nodes(nodes: &Value) -> String {
    let row = |it: &Value| {
        [
            text(&it["name"]),
            text(&it["address"]),
            text(&it["weight"]),
            percent(&it["share"]),
            text(&it["status"]),
            text(&it["server"]),
            it["keys"].as_u64().map_or("-".into(), |keys| HumanCount(keys).to_string()),
            match (it["used_memory"].as_u64().map(HumanBytes), number(&it["max_memory"])) {
                (None, _) => "-".into(),
                (Some(used), 0) => used.to_string(),
                (Some(used), limit) => format!("{used} of {}", HumanBytes(limit)),
            },
            text(&it["error"]),
        ]
    };
    let header =
        ["NAME", "ADDRESS", "WEIGHT", "SHARE", "STATUS", "VERSION", "KEYS", "MEMORY", "ERROR"].map(String::from);
    let settings = |it: &Value| (text(&it["name"]), serde_json::from_value(it["settings"].clone()).unwrap_or_default());
    let settings = Vec::from_iter(list(nodes).map(settings));
    let differences = tuning::differences(settings.iter().map(|(node, settings)| (node.as_str(), settings)));
    let mut shown = table::layout(&Vec::from_iter([header].into_iter().chain(list(nodes).map(row))), 0..0);
    shown.extend(differences.iter().map(|difference| format!("warning: {difference}\n")));
    shown
}

fn fields(map: &Value) -> String {
    table::layout(
        &Vec::from_iter(map.as_object().into_iter().flatten().map(|(name, value)| [escape(name), text(value)])),
        0..0,
    )
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn percent(share: &Value) -> String {
    format!("{:.1}%", share.as_f64().unwrap_or_default() * 100.0)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => escape(text),
        other => other.to_string(),
    }
}

/// Keys are named by clients, and must not be able to drive the operator's terminal.
fn escape(text: &str) -> String {
    printable(text.as_bytes())
}
