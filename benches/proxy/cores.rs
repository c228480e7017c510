//! Which process runs on which core.

use std::process::{self, Command};

use crate::support::process::{command, run};

/// The cores that the benchmark may use. The first is the contender's.
pub struct Cores(Vec<usize>);

impl Cores {
    /// Moves this process off the first core. The nodes and the load inherit that.
    pub fn claim() -> Self {
        let taskset = |arguments: &[&str]| {
            let mut taskset = command("taskset");
            taskset.args(["--all-tasks", "--cpu-list", "--pid"]).args(arguments).arg(process::id().to_string());
            run(taskset).success()
        };
        let current = taskset(&[]);
        let ranges = current.split_whitespace().last().expect("a list of cores").split(',');
        let cores: Vec<usize> = ranges.flat_map(expand).collect();
        assert!(cores.len() >= 2, "the benchmark needs two cores");
        taskset(&[&list(&cores[1..])]);
        Self(cores)
    }

    /// A command that runs its arguments on the first `count` cores. All but the first are shared with the load.
    pub fn pinned(&self, count: usize) -> Command {
        let mut taskset = command("taskset");
        taskset.args(["--cpu-list", &list(&self.0[..count])]);
        taskset
    }
}

fn expand(range: &str) -> impl Iterator<Item = usize> + use<> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    first.parse().expect("a core")..=last.parse().expect("a core")
}

fn list(cores: &[usize]) -> String {
    cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}
