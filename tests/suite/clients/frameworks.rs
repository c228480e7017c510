//! Frameworks that rely on scripts or on `WATCH`, with their own defaults and ringway's.
//!
//! Each program runs twice: `before` leaves work queued, and `after` checks that all of it is found and done.

use std::process::Command;

use super::passes;
use crate::resize::rig::{assert_placed, change};
use crate::support::programs::{node, php, python};
use crate::support::{Fleet, Process};

/// Runs a framework's first half, whatever is to happen in between, and its second half.
type Scenario = fn(&mut Fleet, fn(&mut Fleet));

macro_rules! over_three_nodes_and_across_a_resize {
    ($($framework:ident),*) => {$(
        mod $framework {
            #[test]
            fn works_over_three_nodes() {
                super::run(3, super::$framework, |_| {});
            }

            #[test]
            fn keeps_its_work_when_one_node_becomes_three() {
                super::run(1, super::$framework, super::add_two_nodes);
            }
        }
    )*};
}

over_three_nodes_and_across_a_resize!(
    bullmq,
    bullmq_with_its_own_prefix,
    cacheops,
    celery,
    dramatiq,
    laravel,
    redis_lock
);

fn run(nodes: usize, scenario: Scenario, between: fn(&mut Fleet)) {
    let mut fleet = Fleet::start(nodes);
    scenario(&mut fleet, between);
    assert_placed(&fleet.proxy, &fleet.nodes, &[0]);
}

fn add_two_nodes(fleet: &mut Fleet) {
    for _ in 0..2 {
        let node = fleet.spare();
        change(&mut fleet.client(), &format!("PROXY ADD {} NAME n{node}", fleet.nodes[node].address()));
    }
}

#[track_caller]
fn halves(fleet: &mut Fleet, between: fn(&mut Fleet), program: impl Fn() -> Command, options: &[&str]) {
    passes(fleet, program(), &[&["before"], options].concat());
    between(fleet);
    passes(fleet, program(), &[&["after"], options].concat());
}

fn bullmq(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || node("bullmq.cjs"), &[]);
}

fn bullmq_with_its_own_prefix(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || node("bullmq.cjs"), &["mail"]);
}

fn cacheops(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || python("cacheops_models.py"), &[]);
}

fn celery(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    passes(fleet, python("celery_tasks.py"), &["before"]);
    between(fleet);
    let mut worker = python("celery_tasks.py");
    worker.args([&fleet.proxy.port().to_string(), "worker"]);
    let worker = Process::spawn(worker);
    worker.wait_for_line(" ready.");

    passes(fleet, python("celery_tasks.py"), &["after"]);

    assert!(!worker.log().contains("Traceback"), "{}", worker.log());
}

fn dramatiq(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || python("dramatiq_actors.py"), &[]);
}

fn laravel(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || php("laravel_queue.php"), &[]);
}

fn redis_lock(fleet: &mut Fleet, between: fn(&mut Fleet)) {
    halves(fleet, between, || python("redis_lock_holders.py"), &[]);
}
