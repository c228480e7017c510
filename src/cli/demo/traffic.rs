//! A made-up shop's traffic, at a bounded rate.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::debug;

use crate::backend::{Control, ControlError, Handshake};
use crate::net::{Dialer, Endpoint};

pub const DESCRIPTION: &str =
    "Traffic is flowing: a product goes on sale for 20 seconds in every 30, and hits its clamp.";

const TICKS_PER_SECOND: u32 = 20;
const USERS: u32 = 20_000;
const BROWSING_PER_TICK: usize = 60;
const FLAG_READS_PER_TICK: usize = 10;
/// 1,500 a second, which is half as much again as the clamp passes.
const SALE_PEAK_PER_TICK: f64 = 75.0;
const SALE_TICKS: u32 = 20 * TICKS_PER_SECOND;
const CYCLE_TICKS: u32 = 30 * TICKS_PER_SECOND;

/// Sends traffic until it is dropped, connecting again if it has to.
pub async fn send(proxy: &Endpoint) {
    loop {
        if let Err(cause) = run(proxy).await {
            debug!(%cause, "the demo's traffic lost its connection");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn run(proxy: &Endpoint) -> Result<(), ControlError> {
    let handshake = Handshake { name: "demo-traffic".to_owned(), ..Handshake::default() };
    let mut connection = Control::connect_to(&Dialer::default(), proxy, &handshake, Duration::from_secs(30)).await?;
    let mut rng = Rng::new();
    let mut clock = interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for tick in (0..10 * CYCLE_TICKS).cycle() {
        clock.tick().await;
        let commands = commands(tick, &mut rng);
        commands.iter().for_each(|command| connection.queue(command.split(' ')));
        connection.flush().await?;
        // Error replies are part of the show: THROTTLED, or NODEDOWN if someone kills a node.
        for _ in &commands {
            connection.read().await?;
        }
    }
    Ok(())
}

fn commands(tick: u32, rng: &mut Rng) -> Vec<String> {
    let (phase, on_sale) = (tick % CYCLE_TICKS, 42 + tick / CYCLE_TICKS);
    let mut commands = Vec::new();
    if phase == 0 {
        commands.push(format!("SET product:{on_sale} on-sale"));
        commands.push("SET config:flags checkout=new".to_owned());
    }
    commands.extend((0..BROWSING_PER_TICK).map(|_| browse(rng)));
    commands.extend((0..FLAG_READS_PER_TICK).map(|_| "GET config:flags".to_owned()));
    commands.extend((0..sale_reads(phase)).map(|_| format!("GET product:{on_sale}")));
    commands
}

/// The sale swells, stays at its peak, and fades.
fn sale_reads(phase: u32) -> usize {
    let swell = (f64::from(phase.min(SALE_TICKS)) / f64::from(SALE_TICKS) * std::f64::consts::PI).sin();
    ((2.0 * swell).min(1.0) * SALE_PEAK_PER_TICK) as usize
}

fn browse(rng: &mut Rng) -> String {
    // Log-uniform ranks follow Zipf's law: a few users are very active, and most are rarely seen.
    let user = f64::from(USERS).powf(rng.f64()) as u32;
    match rng.u8(..100) {
        0..50 => format!("GET user:{user}"),
        50..65 => format!("SET user:{user} {}", rng.u64(..)),
        65..80 => format!("SET session:{} {user} EX 600", rng.u32(..USERS)),
        80..88 => format!("HINCRBY cart:{user} item:{} 1", rng.u8(..20)),
        88..93 => format!("ZINCRBY leaderboard 1 user:{user}"),
        93..99 => format!("LIMIT.HIT rate:{user} 5 1000"),
        _ => format!("LOCK.ACQUIRE checkout:{user} 500"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::demo::CLAMP_PER_SECOND;

    #[test]
    fn the_sale_passes_the_clamp_and_then_ends() {
        let peak = (0..CYCLE_TICKS).map(sale_reads).max().unwrap();
        assert!(peak as u32 * TICKS_PER_SECOND > CLAMP_PER_SECOND);
        assert!((SALE_TICKS..CYCLE_TICKS).all(|phase| sale_reads(phase) == 0));
    }
}
