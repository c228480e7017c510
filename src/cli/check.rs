//! `ringway check`: would this file start a proxy?

use std::path::PathBuf;

use clap::{Args, ValueHint};
use tracing::level_filters::LevelFilter;

use super::{Outcome, logging, print};
use crate::config::{Config, Log};
use crate::server;

const AFTER_HELP: &str = "\
Example:
  ringway check --config ringway.yaml && systemctl reload ringway

It changes nothing, and may run beside a proxy that uses the file.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// The configuration file, in YAML
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: PathBuf,
}

pub async fn run(arguments: Arguments) -> Outcome {
    let config = Config::load(&arguments.config)?;
    logging::start(Log { level: LevelFilter::WARN, ..Log::default() })?;
    for finding in server::check(&config).await? {
        print(&format!("{finding}\n"))?;
    }
    print(&format!("{}: ok\n", arguments.config.display()))
}
