//! Leaving other clients at least half of the time, beside scripts that take their whole database.

use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};

/// Databases whose numbers differ by this much take turns with each other too.
const LINES: usize = 16;
/// A shorter rest would mostly be the timer's error.
const MIN_REST: Duration = Duration::from_millis(2);

/// One line for each database.
#[derive(Default)]
pub struct Turns([Mutex<Debt>; LINES]);

/// For how long scripts have kept others waiting, less the time that they have left them since, as of a moment.
#[derive(Default)]
struct Debt(Duration, Option<Instant>);

pub struct ScriptTurn<'a>(MutexGuard<'a, Debt>);

impl Turns {
    pub async fn take(&self, db: u32) -> ScriptTurn<'_> {
        let mut debt = self.0[db as usize % LINES].lock().await;
        let owed = |debt: &Debt| debt.0.saturating_sub(debt.1.map_or(Duration::ZERO, |since| since.elapsed()));
        if owed(&debt) >= MIN_REST {
            tokio::time::sleep(owed(&debt)).await;
        }
        *debt = Debt(owed(&debt), None);
        ScriptTurn(debt)
    }
}

impl ScriptTurn<'_> {
    pub fn kept_others_waiting(&mut self, time: Duration) {
        self.0.0 += time;
    }
}

impl Drop for ScriptTurn<'_> {
    fn drop(&mut self) {
        self.0.1 = Some(Instant::now());
    }
}
