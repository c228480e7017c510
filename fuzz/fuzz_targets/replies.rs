//! The reply scanner gives one verdict however its input is cut, agrees with a recursive parser, and finds only
//! frames that are safe to look into.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ringway_fuzz::resp::{BadReply, Frame, ReplyScanner};
use ringway_fuzz::{arrivals, take_number};

fuzz_target!(|data: &[u8]| {
    let [step, input @ ..] = data else { return };
    let whole = scan(input, input.len().max(1));
    assert_eq!(whole, scan(input, usize::from(step % 16) + 1));

    let mut rest = input;
    for &len in &whole.0 {
        assert_eq!(skip_value(rest), Some(&rest[len..]));
        inspect(Frame::new(&rest[..len]));
        rest = &rest[len..];
    }
    assert_eq!(skip_value(rest), None, "a whole reply was left behind");
});

fn scan(input: &[u8], step: usize) -> (Vec<usize>, Option<BadReply>) {
    let (mut scanner, mut lengths, mut start) = (ReplyScanner::default(), Vec::new(), 0);
    for end in arrivals(input.len(), step) {
        while let Some(scanned) = scanner.scan(&input[start..end]).transpose() {
            let Ok(len) = scanned else { return (lengths, scanned.err()) };
            lengths.push(len);
            start += len;
        }
    }
    (lengths, None)
}

/// What follows the value that starts `input`, if that is whole.
fn skip_value(input: &[u8]) -> Option<&[u8]> {
    let (kind, mut rest) = input.split_first()?;
    if b"+-:_,#(".contains(kind) {
        return Some(&rest[rest.iter().position(|&byte| byte == b'\n')? + 1..]);
    }
    let count = match take_number(&mut rest).filter(|_| b"$=!*~>%|".contains(kind))? {
        -1 => return Some(rest),
        count => u128::try_from(count).ok()?,
    };
    let children = match kind {
        b'*' | b'~' | b'>' => count,
        b'%' => 2 * count,
        b'|' => 2 * count + 1,
        _ => return rest.get(usize::try_from(count + 2).ok()?..),
    };
    (0..children).try_fold(rest, |rest, _| skip_value(rest))
}

fn inspect(frame: Frame) {
    std::hint::black_box((frame.error(), frame.int(), frame.text(), frame.field("id")));
    let mut body = &frame.raw()[1..];
    let per_entry = match frame.kind() {
        b'*' | b'~' | b'>' => 1,
        b'%' => 2,
        _ => return assert_eq!(frame.items().count(), 0),
    };
    let entries = take_number(&mut body).expect("an aggregate has a length").max(0);
    assert_eq!(frame.items().count() as i64, entries * per_entry);
    assert_eq!(frame.items().map(|item| item.raw().len()).sum::<usize>(), body.len());
    frame.items().for_each(inspect);
}
