//! The table, checked against itself and against a real server.

mod agreement;
mod keys;
mod learning;
mod lookup;
mod reference;
mod server;

pub use server::{Server, request};

use super::{Spec, Table};
use crate::resp::Request;

/// The keys of a request, with `!` after each that it writes.
fn marked_keys(table: &Table, line: &str) -> String {
    let request = request(line);
    let spec = table.find(request.view()).unwrap_or_else(|rejection| panic!("{line}: {rejection:?}"));
    let mark = |index| if spec.writes_key(request.view(), index) { "!" } else { "" };
    let keys = spec.keys(request.view()).map(|index| format!("{}{}", text(request.view(), index), mark(index)));
    keys.collect::<Vec<_>>().join(" ")
}

fn text(request: Request<'_>, index: usize) -> String {
    String::from_utf8_lossy(request.arg(index)).into_owned()
}

/// The one or two arguments that name a command.
fn words(spec: &Spec) -> Vec<String> {
    spec.name.split('|').map(String::from).collect()
}
