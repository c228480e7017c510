//! `ringway state move`: from one proxy with a file to several with etcd.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::{Subcommand, ValueHint};

use super::flags::Confidential;
use super::{Result, print};
use crate::config::{Config, EtcdAddress, StateLocation};
use crate::server;
use crate::topology::{Access, Document, FileStore, Record, Snapshot, Store, StoreError};

const AFTER_HELP: &str = "\
Example:
  ringway state move ringway.state etcd://10.0.0.7:2379,10.0.0.8:2379/ringway

It never overwrites another state, and is safe to run again if it was interrupted.";

#[derive(Subcommand)]
pub enum Action {
    /// Move the topology and the clamp rules from a file into etcd
    #[command(after_help = AFTER_HELP)]
    Move {
        /// The state file; it is renamed to FILE.moved afterwards
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,

        /// etcd://host:2379/prefix, with commas between several hosts
        #[arg(value_name = "URL", value_parser = Confidential(parse_etcd))]
        to: EtcdAddress,

        /// A configuration file whose `etcd` section has the credentials and certificates
        #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
        config: Option<PathBuf>,

        /// Leave the file in place, so that its proxy can serve until the new ones do
        #[arg(long)]
        keep: bool,
    },
}

pub async fn run(Action::Move { file, to, config, keep }: Action) -> Result {
    let mut config = config.map(|path| Config::read(&path)).transpose()?.unwrap_or_default();
    config.state = StateLocation::Etcd(to);
    let file = fs::canonicalize(&file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    // The lock is held to the end, so that no proxy can start on the file in the meantime.
    let source = FileStore::open(&file, if keep { Access::Inspect } else { Access::Own }).map_err(explain)?;
    let state = source.read().await?;
    let record = Record::decode(&state.record.content, &source.to_string())?;
    if let Some(change) = &record.change {
        let what = &change.description;
        return Err(format!("a change is under way ({what}); let the proxy finish it, or run PROXY ABORT").into());
    }

    let target = server::open_store(&config, Access::Own).await?;
    copy(&state, &record, &*target).await?;

    let (epoch, nodes) = (record.topology.epoch, record.topology.nodes.len());
    print(&format!("epoch {epoch}, with {nodes} node(s), is now in {target}\n"))?;
    if keep {
        print("make no change through the proxy that uses the file, and stop it once the new ones serve\n")?;
    } else {
        print(&format!("the file is now {}\n", retire(&file)?.display()))?;
    }
    print(&format!("start each proxy with `state: {target}`\n"))
}

/// The record goes first: once it is there, the prefix is known to be this fleet's.
async fn copy(state: &Snapshot, record: &Record, target: &dyn Store) -> Result {
    if !target.swap(Document::Record, 0, state.record.content.to_vec(), None).await? {
        let found = Record::decode(&target.read().await?.record.content, &target.to_string())?.topology;
        if found != record.topology {
            let names = Vec::from_iter(found.nodes.iter().map(|node| node.name.as_str())).join(", ");
            let held = format!("{target} already holds another state: epoch {}, with the nodes {names}", found.epoch);
            return Err(format!("{held}; choose another prefix").into());
        }
    }
    // Rules that are already there are these, or newer.
    if state.clamps.revision > 0 {
        target.swap(Document::Clamps, 0, state.clamps.content.to_vec(), None).await?;
    }
    Ok(())
}

fn retire(file: &Path) -> Result<PathBuf> {
    let retired = file.with_added_extension("moved");
    fs::rename(file, &retired).map_err(|error| format!("cannot rename {}: {error}; remove it", file.display()))?;
    // There is no such file unless a rule was set.
    let _ = fs::rename(file.with_added_extension("clamps"), retired.with_added_extension("clamps"));
    Ok(retired)
}

fn explain(error: StoreError) -> String {
    match error {
        StoreError::Locked(file) => format!("{file} is in use by a proxy; stop that first, or pass --keep"),
        error => error.to_string(),
    }
}

fn parse_etcd(text: &str) -> Result<EtcdAddress, String> {
    match StateLocation::from_str(text)? {
        StateLocation::Etcd(address) => Ok(address),
        StateLocation::File(_) => Err("expected etcd://host:2379/prefix".into()),
    }
}
