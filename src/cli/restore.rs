//! `ringway restore`: a backup, into an empty fleet of any shape.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use indicatif::{ProgressBar, ProgressStyle};

use super::node::list;
use super::remote::{Remote, Target};
use super::{Result, print};
use crate::backend::ControlError;
use crate::migrate::{BackupReader, BackupRecord, Features, FileError, Key, Unsupported};
use crate::resp::{OwnedRequest, Request};

/// What is sent before the replies are awaited.
const BATCH_COMMANDS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

const EXAMPLES: &str = "\
Examples:
  ringway restore fleet.backup --url redis://ops:secret@proxy:6380

The file is checked before anything is written. Keep clients away until it is done. If it is interrupted, run it again.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A file that `ringway backup` wrote
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    #[command(flatten)]
    target: Target,
}

#[derive(Debug, thiserror::Error)]
enum RestoreError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Proxy(#[from] ControlError),
    #[error("key {0} has {1}, which a node of this fleet cannot take")]
    Unsupported(Key, Unsupported),
    #[error("it has function libraries, which a node of this fleet cannot take")]
    Functions,
    #[error("it has keys in database {0}, which this fleet lacks")]
    Database(u32),
    #[error("key {0} was refused: {1}")]
    Refused(Key, String),
}

/// What a backup has besides its keys.
#[derive(Default)]
struct Summary {
    highest_db: u32,
    fence: u64,
    libraries: Vec<Vec<u8>>,
}

pub async fn run(Arguments { file, target }: Arguments) -> Result {
    let failed = |error: RestoreError| format!("cannot restore {}: {error}", file.display());
    let mut reader = BackupReader::open(&file).map_err(|error| failed(error.into()))?;
    let mut remote = target.connect().await?;
    let (features, summary) = check(&mut remote, &mut reader).await.map_err(failed)?;

    let style = ProgressStyle::with_template("restoring [{bar:30}] {bytes}/{total_bytes} (about {eta} left)")?;
    let bar = ProgressBar::new(reader.length).with_style(style.progress_chars("=> "));
    remote.proxy(&["RESTORE", "BEGIN", &reader.checksum, &summary.fence.to_string()]).await?;
    let written = write(&mut remote, &mut reader, &features, &summary, &bar).await;
    bar.finish_and_clear();
    written
        .map_err(|error| format!("{}; the fleet has a part of it, and running this again goes on", failed(error)))?;
    print(&format!("Done: the fleet has all of {}.\n", file.display()))
}

/// Writes nothing.
async fn check(remote: &mut Remote, reader: &mut BackupReader) -> Result<(Features, Summary), RestoreError> {
    let known = remote.proxy(&["RESTORE", "CHECK", &reader.checksum]).await?;
    let features = Features(list(&known).filter_map(|command| Some(command.as_str()?.into())).collect());
    let (mut summary, mut db) = (Summary::default(), 0);
    while let Some(record) = reader.next_record()? {
        match record {
            BackupRecord::Select(next) => db = next,
            BackupRecord::Fence(fence) => summary.fence = fence,
            BackupRecord::Libraries(libraries) => summary.libraries = libraries,
            BackupRecord::Write(request) => {
                summary.highest_db = summary.highest_db.max(db);
                fit(&features, db, request)?;
            }
        }
    }
    if !summary.libraries.is_empty() && !features.has_functions() {
        return Err(RestoreError::Functions);
    }
    if remote.control().ask(["SELECT", &summary.highest_db.to_string()]).await?.is_none() {
        return Err(RestoreError::Database(summary.highest_db));
    }
    Ok((features, summary))
}

async fn write(
    remote: &mut Remote,
    reader: &mut BackupReader,
    features: &Features,
    summary: &Summary,
    bar: &ProgressBar,
) -> Result<(), RestoreError> {
    for code in &summary.libraries {
        remote.control().call([&b"FUNCTION"[..], b"LOAD", b"REPLACE", code]).await?;
    }
    reader.rewind().map_err(FileError::from)?;
    remote.control().call(["SELECT", "0"]).await?;
    let (mut db, mut batch, mut bytes) = (0, Vec::new(), 0);
    while let Some(record) = reader.next_record()? {
        match record {
            BackupRecord::Select(next) if next != db => {
                send(remote, db, std::mem::take(&mut batch)).await?;
                remote.control().call(["SELECT", &next.to_string()]).await?;
                db = next;
            }
            BackupRecord::Write(request) => {
                bytes += request.view().bytes().len();
                batch.extend(fit(features, db, request)?);
            }
            _ => {}
        }
        if batch.len() >= BATCH_COMMANDS || bytes >= BATCH_BYTES {
            send(remote, db, std::mem::take(&mut batch)).await?;
            bytes = 0;
            bar.set_position(reader.position());
        }
    }
    send(remote, db, batch).await?;
    remote.proxy(&["RESTORE", "END"]).await?;
    Ok(())
}

async fn send(remote: &mut Remote, db: u32, batch: Vec<OwnedRequest>) -> Result<(), RestoreError> {
    let control = remote.control();
    batch.iter().for_each(|request| control.queue(request.view().args()));
    control.flush().await?;
    for request in batch {
        if let Some(error) = control.read().await?.frame().error() {
            return Err(RestoreError::Refused(key(db, request.view()), error.escape_ascii().to_string()));
        }
    }
    Ok(())
}

fn fit(features: &Features, db: u32, request: OwnedRequest) -> Result<Option<OwnedRequest>, RestoreError> {
    let key = key(db, request.view());
    features.fit(request).map_err(|what| RestoreError::Unsupported(key, what))
}

fn key(db: u32, request: Request) -> Key {
    Key::new(db, request.arg(if request.is(0, "XGROUP") { 2 } else { 1 }))
}
