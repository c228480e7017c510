//! Limits, faults, users, secrets, TLS, reloading and stopping.

mod faults;
mod isolated;
mod limits;
mod pressure;
mod reload;
mod secrets;
mod shutdown;
mod transport;
mod users;

use crate::support::{Client, Fleet, Proxy, eventually};

const MB: usize = 1 << 20;

/// A new connection, as one of the users whose password is `{name}-pw`.
#[track_caller]
fn login(proxy: &Proxy, name: &str) -> Client {
    let mut client = Client::connect(&proxy.address());
    client.ok(format!("AUTH {name} {name}-pw"));
    client
}

/// One worker, so that a bystander shares its thread and its links with the client that misbehaves.
#[track_caller]
fn crowded(nodes: usize, yaml: &str) -> Fleet {
    Fleet::with(nodes, &format!("workers: 1\n{yaml}"))
}

#[track_caller]
fn assert_served(client: &mut Client) {
    client.ok("SET {in0}bystander here");
    assert_eq!(client.call("GET {in0}bystander"), "here");
}

#[track_caller]
fn wait_until_served(client: &mut Client, key: &str) {
    eventually(&format!("{key} is served"), || client.call(["EXISTS", key]).error().is_none());
}

/// The proxy's own count of the bytes that it has read from clients.
#[track_caller]
fn bytes_read(client: &mut Client) -> usize {
    client.counter("total_net_input_bytes") as usize
}
