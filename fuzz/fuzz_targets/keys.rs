//! Any request finds the command that a search by name does, and has its keys among its arguments.
//!
//! The first two bytes choose a command, or none. The rest is more arguments, with spaces between them.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use ringway_fuzz::command::{Flags, Rejection, Spec, Table};
use ringway_fuzz::resp::{OwnedRequest, Request};

static TABLE: LazyLock<Table> = LazyLock::new(Table::default);
static SPECS: LazyLock<Vec<&Spec>> = LazyLock::new(|| TABLE.specs().collect());

fuzz_target!(|data: &[u8]| {
    let [high, low, words @ ..] = data else { return };
    let chosen = SPECS.get(usize::from(u16::from_be_bytes([high % 4, *low])));
    let name = chosen.into_iter().flat_map(|spec| spec.name.split('|')).map(str::as_bytes);
    let owned = OwnedRequest::new(name.chain(words.split(|&byte| byte == b' ')));
    let request = owned.view();
    match TABLE.find(request) {
        Ok(spec) => {
            assert!(is_named(spec, request) && fits(spec, request));
            check_keys(spec, request);
        }
        Err(rejection) => {
            match rejection {
                Rejection::Arity(spec) => assert!(is_named(spec, request) && !fits(spec, request)),
                Rejection::AnsweredTwice => assert!(request.is(0, "set")),
                Rejection::UnknownSubcommand => {
                    assert!(!SPECS.iter().any(|spec| spec.name.contains('|') && is_named(spec, request)));
                }
                Rejection::UnknownCommand | Rejection::Http => {
                    assert!(!SPECS.iter().any(|spec| !spec.name.contains('|') && request.is(0, spec.name)));
                }
            }
            assert!(!rejection.error(request).text().iter().any(|byte| b"\r\n".contains(byte)));
        }
    }
});

fn is_named(spec: &Spec, request: Request) -> bool {
    spec.name.split('|').enumerate().all(|(index, word)| request.is(index, word))
}

fn fits(spec: &Spec, request: Request) -> bool {
    let count = request.len() as i32;
    if spec.arity < 0 { count >= -spec.arity } else { count == spec.arity }
}

fn check_keys(spec: &Spec, request: Request) {
    let keys: Vec<usize> = spec.keys(request).collect();
    assert_eq!(keys.len(), spec.keys(request).len());
    assert!(keys.iter().all(|index| (spec.name.split('|').count()..request.len()).contains(index)));
    assert!(keys.is_sorted_by(|earlier, later| earlier < later));
    assert!(!spec.sole_key || keys == [1]);
    assert!(spec.flags.has(Flags::WRITE) || !keys.iter().any(|&index| spec.writes_key(request, index)));

    // Nodes read names and options in any letter case, so a change of case must not hide a key.
    let upper = OwnedRequest::new(request.args().map(<[u8]>::to_ascii_uppercase));
    assert_eq!(TABLE.find(upper.view()).map(|found| found.id), Ok(spec.id));
    for (index, twin) in keys.iter().zip(spec.keys(upper.view())) {
        assert_eq!((*index, spec.writes_key(request, *index)), (twin, spec.writes_key(upper.view(), twin)));
    }
    assert_eq!(keys.len(), spec.keys(upper.view()).len());
}
