//! `ringway backup`: the whole fleet at one instant, into a file.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, ValueHint};
use indicatif::{HumanBytes, ProgressBar};
use tokio::signal::unix::{SignalKind, signal};

use super::node::{number, progress_bar, show_progress};
use super::remote::{Remote, Target};
use super::{Result, print};
use crate::migrate::BackupWriter;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// How long a backup that has failed here tries to tell the proxy, which otherwise finds out by itself.
const ABORT_WAIT: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "\
Examples:
  ringway backup fleet.backup
  ringway backup /backups/$(date +%F) --url redis://ops:secret@proxy:6380

The file appears once it is complete, and replaces any of that name. Only its owner can read it.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The file to write
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    #[command(flatten)]
    target: Target,
}

pub async fn run(Arguments { file, target }: Arguments) -> Result {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut writer = BackupWriter::create(&file).map_err(|error| unwritable(&file, &error))?;
    let (mut remote, bar) = (target.connect().await?, progress_bar()?);
    let id = number(&remote.proxy(&["BACKUP", "START"]).await?);
    let outcome = tokio::select! {
        outcome = receive(&mut remote, id, &mut writer, &file, &bar) => outcome,
        _ = interrupt.recv() => Err("interrupted; no backup was written".into()),
        _ = terminate.recv() => Err("stopped; no backup was written".into()),
    };
    bar.finish_and_clear();
    if outcome.is_err() {
        let _ = tokio::time::timeout(ABORT_WAIT, abort(&target, id)).await;
    }
    outcome?;
    let size = writer.finish().map_err(|error| unwritable(&file, &error))?;
    print(&format!("Done: {} has the fleet, in {}.\n", file.display(), HumanBytes(size)))
}

async fn receive(remote: &mut Remote, id: u64, writer: &mut BackupWriter, file: &Path, bar: &ProgressBar) -> Result {
    let mut shown = Instant::now();
    loop {
        let reply = remote.control().call(["PROXY", "BACKUP", "READ", &id.to_string()]).await?;
        let written = match reply.frame() {
            end if end.is_null() => return Ok(()),
            restart if restart.kind() == b'+' => writer.restart(),
            records => writer.append(records.bytes().unwrap_or_default()),
        };
        written.map_err(|error| unwritable(file, &error))?;
        if shown.elapsed() > PROGRESS_INTERVAL {
            show_progress(bar, &remote.proxy(&["STATUS"]).await?);
            shown = Instant::now();
        }
    }
}

async fn abort(target: &Target, id: u64) -> Result {
    let mut remote = target.connect().await?;
    let status = remote.proxy(&["STATUS"]).await?;
    if status["id"] == id && status["outcome"].is_null() {
        remote.proxy(&["ABORT"]).await?;
    }
    Ok(())
}

fn unwritable(file: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", file.display())
}
