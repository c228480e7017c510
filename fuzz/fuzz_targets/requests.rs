//! The request scanner gives one verdict however its input is cut, and accepts exactly what a plain parser does.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ringway_fuzz::resp::{OwnedRequest, ProtocolError, RequestLimits, RequestScanner};
use ringway_fuzz::{arrivals, take_number};

const TIGHT: RequestLimits = RequestLimits { arguments: 3, bulk: 11, size: 40, inline: 24 };
const WIDE: RequestLimits = RequestLimits { arguments: 1 << 24, bulk: 512 << 20, size: 512 << 20, inline: 64 << 10 };

/// The length of a request on the wire, and its arguments.
type Parsed = (usize, Vec<Vec<u8>>);

fuzz_target!(|data: &[u8]| {
    let [choice, input @ ..] = data else { return };
    let limits = if choice & 1 == 0 { &WIDE } else { &TIGHT };
    let whole = scan(input, input.len().max(1), limits);
    assert_eq!(whole, scan(input, usize::from(choice >> 1) % 16 + 1, limits));

    let mut rest = input;
    for request in &whole.0 {
        if rest[0] == b'*' {
            assert_eq!(reference(rest, limits).as_ref(), Some(request));
        } else {
            check_inline(&rest[..request.0], &request.1, limits);
        }
        rest = &rest[request.0..];
    }
    assert_eq!(reference(rest, limits), None, "a good request was left behind");
});

fn scan(input: &[u8], step: usize, limits: &RequestLimits) -> (Vec<Parsed>, Option<ProtocolError>) {
    let (mut scanner, mut requests, mut start) = (RequestScanner::default(), Vec::new(), 0);
    for end in arrivals(input.len(), step) {
        loop {
            let len = match scanner.scan(&input[start..end], limits) {
                Ok(Some(len)) => len,
                Ok(None) => break,
                Err(error) => return (requests, Some(error)),
            };
            let request = scanner.request(&input[start..end]);
            if !request.is_empty() {
                // These bytes go to a shared link, so they must be the one spelling that every node accepts.
                assert_eq!(request.bytes(), OwnedRequest::new(request.args()).view().bytes());
            }
            requests.push((len, request.args().map(<[u8]>::to_vec).collect()));
            scanner.reset();
            start += len;
        }
    }
    (requests, None)
}

fn reference(input: &[u8], limits: &RequestLimits) -> Option<Parsed> {
    let mut rest = input.strip_prefix(b"*")?;
    let count = take_number(&mut rest).filter(|&count| count <= limits.arguments as i64)?;
    let mut args = Vec::new();
    for _ in 0..count {
        rest = rest.strip_prefix(b"$")?;
        let len = usize::try_from(take_number(&mut rest)?).ok().filter(|&len| len <= limits.bulk)?;
        let (arg, after) = rest.split_at_checked(len)?;
        rest = after.strip_prefix(b"\r\n").filter(|_| input.len() - after.len() <= limits.size)?;
        args.push(arg.to_vec());
    }
    Some((input.len() - rest.len(), args))
}

fn check_inline(line: &[u8], args: &[Vec<u8>], limits: &RequestLimits) {
    assert_eq!(line.iter().position(|&byte| byte == b'\n'), Some(line.len() - 1));
    assert!(line.len() - 1 <= limits.inline && args.len() <= limits.arguments);
    assert!(args.iter().all(|arg| arg.len() <= limits.bulk));
    if !line.iter().any(|byte| b"\"'\x0b\x0c".contains(byte)) {
        assert!(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).eq(args));
    }
}
