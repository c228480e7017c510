//! SIGTERM.

use super::{MB, assert_served};
use crate::support::wait::MOMENT;
use crate::support::{Client, Fleet, Signal, eventually};

/// Returns once the proxy has stopped accepting.
fn terminate(fleet: &Fleet) {
    fleet.proxy.signal(Signal::TERM);
    eventually("new clients are refused", || Client::try_connect(&fleet.proxy.address()).is_err());
}

/// A client with a write in flight to node 1, which is frozen.
fn stuck(fleet: &Fleet) -> Client {
    let mut client = fleet.client();
    client.ok("MSET in0 0 in1 0");
    fleet.nodes[1].freeze();
    client.write("INCR in1\r\nINCR in0\r\n");
    eventually("the pipeline is in flight", || fleet.nodes[0].client().call("GET in0") == "1");
    client
}

#[test]
fn commands_in_flight_get_their_replies_and_the_exit_status_is_0() {
    let mut fleet = Fleet::with(3, "timeout: 60s\nshutdown_timeout: 60s");
    let mut client = stuck(&fleet);
    terminate(&fleet);
    assert!(client.is_silent_for(MOMENT));
    fleet.nodes[1].thaw();
    assert_eq!(client.read_until_closed(), b":1\r\n:1\r\n");
    assert_eq!(fleet.proxy.wait().code(), Some(0));
}

#[test]
fn a_request_a_transaction_and_a_reply_that_have_begun_are_finished() {
    let mut fleet = Fleet::with(3, "shutdown_timeout: 60s");
    let [mut writer, mut transaction, mut reader] = [(); 3].map(|()| fleet.client());
    writer.write("PING\r\nSET k hal");
    assert_eq!(writer.read(), "PONG");
    transaction.pipeline(["MULTI", "INCR in0"]);
    reader.write(format!("SETRANGE big {} x\r\nGET big\r\n", 16 * MB - 1));
    reader.read();
    terminate(&fleet);

    writer.write("f\r\n");
    assert_eq!(writer.read_until_closed(), b"+OK\r\n");
    assert_eq!(transaction.call("INCR in1"), "QUEUED");
    assert_eq!(transaction.call("EXEC").texts(), ["1", "1"]);
    assert_eq!(reader.read().bytes().len(), 16 * MB);
    assert_eq!(fleet.proxy.wait().code(), Some(0));
}

#[test]
fn idle_subscribed_and_blocked_clients_do_not_delay_the_exit() {
    let mut fleet = Fleet::with(3, "shutdown_timeout: 60s");
    let mut clients = [(); 5].map(|()| fleet.client());
    assert_served(&mut clients[0]);
    clients[1].call("SUBSCRIBE news");
    clients[2].send("BLPOP jobs 0");
    clients[3].ok("WATCH k");
    fleet.wait_until_blocked(1);
    terminate(&fleet);
    clients.iter_mut().for_each(|client| assert_eq!(client.read_until_closed(), b""));
    assert_eq!(fleet.proxy.wait().code(), Some(0));
}

#[test]
fn the_deadline_ends_what_cannot_finish() {
    let mut fleet = Fleet::with(3, "timeout: 60s\nshutdown_timeout: 200ms");
    let mut client = stuck(&fleet);
    terminate(&fleet);
    assert_eq!(fleet.proxy.wait().code(), Some(0));
    assert_eq!(client.read_until_closed(), b"");
    fleet.proxy.wait_for_line("shutdown_timeout has passed");
}

#[test]
fn a_second_signal_does_not_wait() {
    let mut fleet = Fleet::with(3, "timeout: 60s\nshutdown_timeout: 60s");
    let _client = stuck(&fleet);
    terminate(&fleet);
    fleet.proxy.signal(Signal::INT);
    assert_eq!(fleet.proxy.wait().code(), Some(1));
}
