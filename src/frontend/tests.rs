use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;

use super::{Proxy, connection};
use crate::backend::Connector;
use crate::command::tests::{Server, request};
use crate::config::Config;
use crate::net::{Dialer, Listener};
use crate::topology::Topology;

const KEYS: usize = 32;

/// Sends `rounds` pipelines of SET and GET over all the nodes, and as many lone GETs.
fn load(client: &mut TcpStream, rounds: usize) {
    let pair = |key| [request(&format!("SET key:{key} v")), request(&format!("GET key:{key}"))];
    let pipeline: Vec<u8> = (0..KEYS).flat_map(pair).flat_map(|request| request.view().bytes().to_vec()).collect();
    let exchanges =
        [(pipeline, "+OK\r\n$1\r\nv\r\n".repeat(KEYS)), (pair(0)[1].view().bytes().to_vec(), "$1\r\nv\r\n".into())];
    for (requests, expected) in exchanges.iter().cycle().take(2 * rounds) {
        client.write_all(requests).unwrap();
        let mut replies = vec![0; expected.len()];
        client.read_exact(&mut replies).unwrap();
        assert_eq!(replies, expected.as_bytes());
    }
}

#[test]
fn a_plain_command_allocates_nothing() {
    let nodes = [Server::start(), Server::start(), Server::start()];
    let addresses = nodes.iter().map(|node| format!("'{}'", node.address())).collect::<Vec<_>>().join(", ");
    // Entries in the slow log are allocated, and on a busy machine any command can be slow.
    let config = format!("{{nodes: [{addresses}], workers: 1, listen: '127.0.0.1:0', slowlog: {{slower_than: 60s}}}}");
    let config = Arc::new(Config::parse(&config).unwrap());
    let topology = Arc::new(Topology::new(1, config.nodes.clone(), config.ring.clone()).unwrap());
    // The monitors stay on a runtime that is not being run while the count is taken.
    let main = Builder::new_current_thread().enable_all().build().unwrap();
    let connector = Connector::new(Dialer::default(), config.timeout);
    let proxy = main.block_on(Proxy::start(config.proxy_settings(), topology, connector)).unwrap();

    // Allocations are counted by thread, so this one plays the worker.
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default()).unwrap();
    let ((orders, order), (reports, mut report)) = (std::sync::mpsc::sync_channel(1), mpsc::channel(1));
    runtime.block_on(async {
        let worker = proxy.new_worker(0);
        let listener = Listener::bind(&config.listen[0], false).unwrap();
        let mut client = TcpStream::connect(listener.address().socket_addr().unwrap()).unwrap();
        connection::spawn(&worker, 1, listener.accept().await.unwrap(), None, false);
        std::thread::spawn(move || {
            for rounds in order {
                load(&mut client, rounds);
                reports.blocking_send(()).unwrap();
            }
        });
    });
    let mut allocations = |rounds| {
        orders.send(rounds).unwrap();
        allocation_counter::measure(|| runtime.block_on(report.recv()).unwrap()).count_total
    };
    // Queues and pools first grow to what this load needs, and a rare order of replies may make one grow late. An
    // allocation for each command, burst or batch would show in every run.
    let counts: Vec<_> = std::iter::repeat_with(|| allocations(100)).take(20).take_while(|&count| count > 0).collect();
    proxy.halt();
    assert!(!counts.is_empty(), "the first run opens the links, so the counter is not working");
    assert!(counts.len() < 20, "allocations in each run of 6,500 commands: {counts:?}");
}
