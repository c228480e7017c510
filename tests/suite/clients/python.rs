//! Python clients and frameworks.

use super::passes;
use crate::support::programs::python;
use crate::support::{Fleet, Process};

#[track_caller]
fn redis_py(scenario: &str) {
    passes(&Fleet::start(3), python("redis_py.py"), &[scenario]);
}

#[track_caller]
fn worker(fleet: &Fleet, program: &str, ready: &str) -> Process {
    let mut worker = python(program);
    worker.args([&fleet.proxy.port().to_string(), "worker"]);
    let worker = Process::spawn(worker);
    worker.wait_for_line(ready);
    worker
}

#[test]
fn redis_py_runs_commands_in_both_protocols() {
    redis_py("commands");
}

#[test]
fn redis_py_pipelines_and_transactions_span_nodes() {
    redis_py("pipelines");
}

#[test]
fn redis_py_locks_exclude_each_other() {
    redis_py("lock");
}

#[test]
fn redis_py_scans_every_node() {
    redis_py("scan");
}

#[test]
fn redis_py_publishes_and_subscribes() {
    redis_py("pubsub");
}

#[test]
fn redis_py_works_under_asyncio() {
    redis_py("asynchronous");
}

#[test]
fn django_caches_with_no_configuration() {
    passes(&Fleet::start(3), python("django_cache.py"), &[]);
}

#[test]
fn rq_runs_jobs_with_no_configuration() {
    let fleet = Fleet::start(3);
    let _worker = worker(&fleet, "rq_jobs.py", "Listening on");
    passes(&fleet, python("rq_jobs.py"), &["client"]);
}
