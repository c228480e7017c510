//! The log, on standard error.
//!
//! | Level | Meaning |
//! |---|---|
//! | error | something that was asked for did not happen, and needs a person |
//! | warn | service is worse than it should be, and the proxy is coping |
//! | info | a change of state: listening, a node back up, a step of a resize |
//! | debug | one connection's story |

use std::error::Error;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use super::Result;
use crate::config::{Log, LogFormat};

static INSTALLED: OnceLock<(LogFormat, reload::Handle<LevelFilter, Registry>)> = OnceLock::new();

pub fn start(log: Log) -> Result {
    let (level, handle) = reload::Layer::new(log.level);
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.with_ansi(wants_colour()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing::subscriber::set_global_default(Registry::default().with(level).with(lines))?;
    INSTALLED.get_or_init(|| (log.format, handle));
    Ok(())
}

pub fn set_level(level: LevelFilter) {
    if let Some(Err(error)) = INSTALLED.get().map(|(_, handle)| handle.reload(level)) {
        tracing::error!(%error, "cannot change the log level");
    }
}

/// Says why the program is ending: as plain text, unless a machine is reading the log.
pub fn report_failure(error: &dyn Error) {
    match INSTALLED.get() {
        Some((LogFormat::Json, _)) if LevelFilter::current() != LevelFilter::OFF => tracing::error!("{error}"),
        _ => super::note(format_args!("error: {error}")),
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
