//! The examples that `docs/limiter-and-locks.md` links to run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::process::run;
use crate::support::{Fleet, programs};

fn check(example: &str, interpreter: fn(PathBuf) -> Command, output: &str) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let path = docs.join("examples").join(example);
    let page = fs::read_to_string(docs.join("limiter-and-locks.md")).unwrap();
    assert!(page.contains(&format!("(examples/{example})")), "the page does not link to {example}");

    let fleet = Fleet::start(3);
    let mut program = interpreter(path);
    program.env("REDIS_URL", fleet.proxy.url());
    assert_eq!(run(program).success(), output);
}

const THREE_OF_FOUR: &str = "allowed, 2 left\nallowed, 1 left\nallowed, 0 left\nrefused\n";

#[test]
fn the_python_limiter_example_runs() {
    check("limiter.py", programs::python, THREE_OF_FOUR);
}

#[test]
fn the_javascript_limiter_example_runs() {
    check("limiter.cjs", programs::node, THREE_OF_FOUR);
}

#[test]
fn the_python_lock_example_runs() {
    check("lock.py", programs::python, "written: True\nwritten by an earlier holder: False\n");
}

#[test]
fn the_javascript_lock_example_runs() {
    check("lock.cjs", programs::node, "still held: true\n");
}
