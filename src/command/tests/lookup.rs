//! Finding a request's command.

use super::{request, words};
use crate::command::{MAX_IDS, Rejection, Serve, Table, rows};
use crate::resp::OwnedRequest;

#[test]
fn every_row_is_found_in_any_letter_case() {
    let table = Table::default();
    for spec in table.specs().filter(|spec| spec.serve != rows::CONTAINER) {
        for spell in [str::to_ascii_lowercase, str::to_ascii_uppercase] {
            let mut arguments: Vec<_> = words(spec).iter().map(|word| spell(word)).collect();
            arguments.resize(spec.arity.unsigned_abs() as usize, "x".into());
            assert_eq!(table.find(OwnedRequest::new(arguments).view()), Ok(spec));
            assert_eq!(table.named(&spell(spec.name)), Some(spec));
        }
    }
}

#[test]
fn ids_are_dense_and_leave_room_to_learn() {
    let rows: usize = rows::FAMILIES.iter().map(|(_, rows)| rows.len()).sum();
    assert!(Table::default().specs().map(|spec| usize::from(spec.id)).eq(0..rows));
    assert!(rows + 400 < MAX_IDS);
}

#[test]
fn a_name_that_is_one_bit_off_is_another_name() {
    let table = Table::default();
    for spec in table.specs().filter(|spec| !spec.name.contains('|')) {
        for bit in 0..spec.name.len() * 8 {
            let mut name = spec.name.as_bytes().to_vec();
            name[bit / 8] ^= 1 << (bit % 8);
            if let Ok(found) | Err(Rejection::Arity(found)) = table.find(OwnedRequest::new([&name]).view()) {
                assert!(found.name.as_bytes().eq_ignore_ascii_case(&name), "{}", name.escape_ascii());
            }
        }
    }
}

#[test]
fn a_subcommand_is_known_only_under_its_command() {
    let find = |line| Table::default().find(request(line).view()).map(|spec| spec.name);
    assert_eq!(find("CONFIG GET a"), Ok("config|get"));
    assert_eq!(find("COMMAND"), Ok("command"));
    assert_eq!(find("PROXY anything"), Ok("proxy"));
    assert_eq!(find("OBJECT GET a"), Err(Rejection::UnknownSubcommand));
    assert_eq!(find("ENCODING a"), Err(Rejection::UnknownCommand));
    assert_eq!(find("OBJECT|ENCODING a b"), Err(Rejection::UnknownCommand));
    assert_eq!(find(""), Err(Rejection::UnknownCommand));
    assert_eq!(find("POST / HTTP/1.1"), Err(Rejection::Http));
    assert_eq!(find("Host: localhost"), Err(Rejection::Http));
}

#[test]
fn a_command_is_forwarded_by_its_keys_only_if_it_has_exactly_one() {
    for spec in Table::default().specs().filter(|spec| spec.serve == Serve::Keyed) {
        let request = OwnedRequest::new(["1"; 12]);
        assert_eq!(spec.keys(request.view()).len(), 1, "{}", spec.name);
    }
}

#[test]
fn finding_a_command_and_its_keys_allocates_nothing() {
    let table = Table::default();
    let requests = ["GET a", "OBJECT ENCODING a", "ZUNIONSTORE a 2 b c", "XREAD STREAMS a 0", "nope"].map(request);
    let mut keys = 0;
    let usage = allocation_counter::measure(|| {
        for request in &requests {
            keys += table.find(request.view()).map_or(0, |spec| spec.keys(request.view()).count());
        }
    });
    assert_eq!((keys, usage.count_total), (6, 0));
}
