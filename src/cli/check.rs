//! `ringway check`: would this file start a proxy?

use std::path::{self, PathBuf};

use clap::{Args, ValueHint};
use tracing::level_filters::LevelFilter;

use super::flags::Confidential;
use super::{Result, logging, print};
use crate::config::{Config, Log, StateLocation};
use crate::server;

const AFTER_HELP: &str = "\
Examples:
  ringway check --config ringway.yaml
  ringway check --config /etc/ringway/ringway.yaml --state /var/lib/ringway/ringway.state

It changes nothing, and may run beside a proxy that uses the file.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The configuration file, in YAML
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: PathBuf,

    /// Where the proxy keeps its topology, in place of the file's `state`
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = Confidential(str::parse::<StateLocation>))]
    state: Option<StateLocation>,

    /// Check for a proxy that is given this flag
    #[arg(long)]
    allow_misplaced: bool,
}

pub async fn run(arguments: Arguments) -> Result {
    let mut config = Config::load(&arguments.config)?;
    config.allow_misplaced |= arguments.allow_misplaced;
    config.state = match arguments.state.unwrap_or(config.state) {
        // The proxy may have another working directory, so every message says which file was looked for.
        StateLocation::File(file) => StateLocation::File(path::absolute(file)?),
        etcd => etcd,
    };
    logging::start(Log { level: LevelFilter::WARN, ..Log::default() })?;
    for finding in server::check(&config).await? {
        print(&format!("{finding}\n"))?;
    }
    print(&format!("{}: ok\n", arguments.config.display()))
}
