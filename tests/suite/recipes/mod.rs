//! The limiter and the locks.
//!
//! The scripts' arithmetic is tested beside them, on a set clock. These tests are about what clients see.

mod hand_written;
mod limiter;
mod locks;
mod manual;
mod protocol;
mod quorum;
mod rights;
mod waiting;

use std::thread;

use crate::support::{Client, Fleet, Proxy, Redis, Reply};

/// Another proxy over the same nodes.
fn second_proxy(fleet: &Fleet) -> Proxy {
    Proxy::over(fleet.nodes.iter().map(Redis::address)).start()
}

/// Runs `work` on `clients` connections at once, spread over the proxies.
fn race<T: Send>(proxies: &[&Proxy], clients: usize, work: impl Fn(&mut Client) -> T + Sync) -> Vec<T> {
    let clients: Vec<Client> = proxies.iter().cycle().take(clients).map(|proxy| proxy.client()).collect();
    let (start, work) = (&std::sync::Barrier::new(clients.len()), &work);
    thread::scope(|scope| {
        let run = |mut client| {
            scope.spawn(move || {
                start.wait();
                work(&mut client)
            })
        };
        let racers: Vec<_> = clients.into_iter().map(run).collect();
        racers.into_iter().map(|racer| racer.join().expect("the client's checks pass")).collect()
    })
}

#[track_caller]
fn ints<const N: usize>(reply: &Reply) -> [i64; N] {
    assert_eq!(reply.items().len(), N, "{reply:?}");
    std::array::from_fn(|index| reply[index].int())
}
