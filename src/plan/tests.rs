use super::cursor::Position;
use super::*;
use crate::command::{OwnedCommand, Table};
use crate::error::Usage;
use crate::resp::OwnedRequest;
use crate::resp::requests::request;
use crate::topology::{Node, Topology};

/// The keys `in0`, `in1` and `in2` live on the node of that number.
fn three_nodes(epoch: u64) -> Topology {
    let node = |index| Node { name: format!("n{index}"), address: format!("h:1{index}").parse().unwrap(), weight: 1 };
    Topology::new(epoch, (0..3).map(node).collect(), crate::ring::Settings::default()).unwrap()
}

fn command(line: &str) -> OwnedCommand {
    let request = OwnedRequest::new(line.split(' '));
    OwnedCommand { spec: Table::default().find(request.view()).unwrap(), request, db: 0 }
}

fn planned_in(session: &Session, cross_node: CrossNode, line: &str) -> Planned {
    let rules = Rules {
        topology: &three_nodes(1),
        cross_node,
        databases: 16,
        max_transaction: 1 << 20,
        table: &Table::default(),
        scripts: &<_>::default(),
        script_memory: 1 << 20,
    };
    plan(command(line).view(), session, &rules)
}

fn planned(line: &str) -> Result<Plan> {
    planned_in(&Session::default(), CrossNode::Atomic, line).plan
}

#[test]
fn keys_on_one_node_are_forwarded_whatever_the_command() {
    for line in ["GET in1", "MGET in1 {in1}b", "RENAME in1 {in1}b", "SUNION in1 {in1}b", "SORT in1 BY {in1}w*"] {
        assert!(matches!(planned(line), Ok(Plan::Forward(1))), "{line}");
    }
}

#[test]
fn a_split_read_gives_each_node_its_own_keys_and_remembers_their_order() {
    let Ok(Plan::Scatter { parts, merge }) = planned("MGET in2 in0 {in2}b") else { panic!() };
    assert_eq!(
        parts,
        [Part::new(2, request(&[b"MGET", b"in2", b"{in2}b"])), Part::new(0, request(&[b"MGET", b"in0"]))]
    );
    assert_eq!(merge, Merge::Interleave([0, 1, 0].into_iter().collect()));
}

#[test]
fn a_command_that_reads_before_it_writes_takes_steps() {
    assert!(matches!(planned("COPY in0 in1 DB 3"), Ok(Plan::Across(Across::Copy { to_db: 3 }))));
    assert!(matches!(planned("SORT in0 BY w*"), Ok(Plan::Across(Across::Sort))));
    assert_eq!(planned("COPY in0 in1 DB 16").unwrap_err(), Usage::NoSuchDatabase.into());
}

#[test]
fn strict_refuses_by_token_and_still_tells_the_audit() {
    let Planned { plan, spread } = planned_in(&Session::default(), CrossNode::Strict, "RENAME in0 in1");
    assert_eq!((plan.unwrap_err(), spread), (Error::Strict { command: "rename" }, Spread::Nodes));
}

#[test]
fn a_blocking_command_does_not_block_inside_multi() {
    assert!(matches!(planned("BLPOP in1 0.5"), Ok(Plan::Block { timeout, .. }) if timeout.as_millis() == 500));
    let mut session = Session::default();
    session.queue.get_or_insert_default().push(command("BLPOP in1 0.5").view());
    let Ok(Plan::Exec { plans, home }) = planned_in(&session, CrossNode::Atomic, "EXEC").plan else { panic!() };
    assert!(matches!(plans[..], [Ok(Plan::Forward(1))]) && home == Spread::Token(1));
}

#[test]
fn a_script_runs_where_the_keys_that_it_touches_allow() {
    for (call, way) in [
        ("redis.call('del',KEYS[2]) 2 in0 in1", scripts::Way::Direct),
        ("redis.call('del',KEYS[1]:sub(1)) 1 {in0}a", scripts::Way::Guarded),
        ("redis.call('del',unpack(KEYS)) 2 in0 in1", scripts::Way::Transaction),
        ("redis.call('del',KEYS[1]:sub(1)) 1 in0", scripts::Way::Database),
    ] {
        let plan = planned(&format!("EVAL {call}")).unwrap();
        assert_eq!(Vec::from_iter(plan.calls().map(|(_, call)| call.way)), [way], "{call}");
    }
}

#[test]
fn a_cursor_starts_again_only_what_it_no_longer_fits() {
    let position = Position { node: 1, cursor: 777 };
    let cursor = position.encode(&three_nodes(1), 5).unwrap();
    assert_eq!(Position::decode(cursor, &three_nodes(1), 0, |_| 5), position);
    assert_eq!(Position::decode(cursor, &three_nodes(1), 0, |_| 6), Position { node: 1, cursor: 0 });
    assert_eq!(Position::decode(cursor, &three_nodes(2), 0, |_| 5), Position { node: 0, cursor: 0 });
}
