//! `ringway top`: the hottest keys, the nodes and a resize's progress, live.

mod attention;
mod model;
mod names;
mod screen;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::Result;
use super::hotkeys::{By, Ranking};
use super::remote::{Remote, Target};
use super::serve::Signals;
use model::{Model, Reading};

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

const AFTER_HELP: &str = "\
Examples:
  ringway top
  ringway top --all --url redis://ops:secret@10.0.0.9:6380

Keys: s changes the order, a switches between this proxy and all, n shows whole names, p pauses, q quits.";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(flatten)]
    ranking: Ranking,

    #[command(flatten)]
    target: Target,
}

pub async fn run(Arguments { ranking, target }: Arguments) -> Result {
    if !io::stdout().is_terminal() {
        return Err("`ringway top` needs a terminal; `ringway hotkeys` prints the report once".into());
    }
    // A wrong address or login is an error in the shell, and only later failures are shown on the screen.
    let mut remote = target.connect().await?;
    let mut model = Model::new(target.endpoint().to_string(), ranking);
    model.update(Ok(read(&mut remote, ranking).await?));

    let mut signals = Signals::listen()?;
    let ((choice, chosen), (sender, readings)) = (watch::channel(ranking), mpsc::channel(1));
    let mut terminal = ratatui::try_init()?;
    let ended = tokio::select! {
        ended = interact(&mut terminal, model, readings, choice) => ended,
        () = poll(&target, remote, chosen, sender) => Ok(()),
        () = signals.stop.requested() => Ok(()),
        _ = signals.hangup.recv() => Ok(()),
    };
    ended.and(ratatui::try_restore().map_err(Into::into))
}

async fn interact(
    terminal: &mut DefaultTerminal,
    mut model: Model,
    mut readings: mpsc::Receiver<Result<Reading, String>>,
    choice: watch::Sender<Ranking>,
) -> Result {
    let (sender, mut events) = mpsc::channel(16);
    thread::Builder::new()
        .name("keyboard".into())
        .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
    loop {
        terminal.draw(|frame| screen::draw(frame, &model))?;
        tokio::select! {
            Some(reading) = readings.recv(), if !model.is_paused => model.update(reading),
            Some(event) = events.recv() => {
                let Event::Key(key) = event? else { continue };
                let Ranking { by, all } = model.ranking;
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Char('p' | ' ') => model.is_paused = !model.is_paused,
                    KeyCode::Char('n') => model.shows_whole_names = !model.shows_whole_names,
                    KeyCode::Char('a') => _ = choice.send_replace(model.rank(Ranking { by, all: !all })),
                    KeyCode::Char('s') => _ = choice.send_replace(model.rank(Ranking { by: after(by), all })),
                    _ => {}
                }
            }
        }
    }
}

fn after(by: By) -> By {
    match by {
        By::Rate => By::Bytes,
        By::Bytes => By::LongTerm,
        By::LongTerm => By::Rate,
    }
}

/// Takes a reading each period, and at once when the ranking changes. After a failure it connects again.
async fn poll(
    target: &Target,
    remote: Remote,
    mut chosen: watch::Receiver<Ranking>,
    readings: mpsc::Sender<Result<Reading, String>>,
) {
    let mut connection = Some(remote);
    while let Ok(permit) = readings.reserve().await {
        let _ = timeout(PERIOD, chosen.changed()).await;
        let ranking = *chosen.borrow();
        let attempt = async {
            let mut remote = match connection.take() {
                Some(remote) => remote,
                None => target.connect().await?,
            };
            read(&mut remote, ranking).await.inspect(|_| connection = Some(remote))
        };
        permit.send(attempt.await.map_err(|error| error.to_string()));
    }
}

async fn read(remote: &mut Remote, ranking: Ranking) -> Result<Reading> {
    let reading = async {
        Ok(Reading {
            keys: serde_json::from_value(ranking.fetch(remote, model::KEYS).await?)?,
            nodes: serde_json::from_value(remote.proxy(&["NODES"]).await?)?,
            at: Instant::now(),
            time: SystemTime::now(),
            resize: serde_json::from_value(remote.proxy(&["STATUS"]).await?)?,
            in_doubt: serde_json::from_value(remote.proxy(&["TRANSACTIONS"]).await?)?,
            totals: serde_json::from_value(remote.proxy(&["STATS"]).await?)?,
            peers: serde_json::from_value(remote.proxy(&["PEERS"]).await?)?,
            audit: serde_json::from_value(remote.proxy(&["AUDIT"]).await?)?,
        })
    };
    timeout(PATIENCE, reading).await.map_err(|_| format!("no reply in {} s", PATIENCE.as_secs()))?
}
