//! `ringway import`: a way in from another proxy.

use std::path::PathBuf;

use clap::{Subcommand, ValueHint};

use super::{Result, note, print};
use crate::config::twemproxy;

const AFTER_HELP: &str = "\
Example:
  ringway import twemproxy nutcracker.yml --pool alpha > ringway.yaml

Settings that have no equivalent are listed on standard error.";

#[derive(Subcommand)]
pub enum Source {
    /// Print a configuration that finds every key where a twemproxy pool put it
    #[command(alias = "nutcracker", after_help = AFTER_HELP)]
    Twemproxy {
        /// twemproxy's configuration file
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,

        /// The pool to convert, if the file has several
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
    },
}

pub fn run(Source::Twemproxy { file, pool }: Source) -> Result {
    let import = twemproxy::import(&file, pool.as_deref())?;
    for warning in &import.warnings {
        note(format_args!("warning: {warning}"));
    }
    print(&import.yaml)
}
