use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LIMITS: RequestLimits = RequestLimits { arguments: 100, bulk: 1000, size: 5000, inline: 200 };

type Scanned = (Vec<Vec<Vec<u8>>>, Option<ProtocolError>);

/// The requests in `input` and the error after them, when it arrives up to each of `ends` in turn.
fn requests(input: &[u8], ends: impl IntoIterator<Item = usize>) -> Scanned {
    let (mut scanner, mut start, mut found) = (RequestScanner::default(), 0, Vec::new());
    for end in ends.into_iter().chain([input.len()]) {
        loop {
            match scanner.scan(&input[start..end], &LIMITS) {
                Ok(Some(len)) => {
                    found.push(scanner.request(&input[start..end]).args().map(<[u8]>::to_vec).collect());
                    scanner.reset();
                    start += len;
                }
                Ok(None) => break,
                Err(error) => return (found, Some(error)),
            }
        }
    }
    (found, None)
}

/// Where each reply in `input` ends, likewise.
fn reply_ends(input: &[u8], ends: impl IntoIterator<Item = usize>) -> Result<Vec<usize>, BadReply> {
    let (mut scanner, mut start, mut found) = (ReplyScanner::default(), 0, Vec::new());
    for end in ends.into_iter().chain([input.len()]) {
        while let Some(len) = scanner.scan(&input[start..end])? {
            start += len;
            found.push(start);
        }
    }
    Ok(found)
}

fn words(line: &str) -> Vec<String> {
    let (found, error) = requests(line.as_bytes(), []);
    assert_eq!(error, None);
    found.concat().into_iter().map(|word| String::from_utf8(word).unwrap()).collect()
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(Value::NullArray),
        Just(Value::OK),
        any::<i64>().prop_map(Value::Int),
        (-1e9..1e9).prop_map(Value::Double),
        vec(any::<u8>(), 0..20).prop_map(Value::Error),
        vec(any::<u8>(), 0..120).prop_map(Value::Bulk),
        vec(any::<u8>(), 0..20).prop_map(Value::Text),
        Just(Value::Raw(b"|1\r\n+ttl\r\n:1\r\n#t\r\n".to_vec())),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::Array),
            vec(inner.clone(), 0..4).prop_map(Value::Set),
            vec((inner.clone(), inner), 0..3).prop_map(Value::Map),
        ]
    })
}

/// Bytes that are often nearly RESP.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        ["*", "$", "%", "|", "+", "-", "0", "1", "2", "9999999999", "\r\n", "\r", "\n", "a", "\"", "'", " ", "\\"];
    vec(prop::sample::select(pieces.to_vec()), 0..30).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn requests_are_found_however_they_are_split(sent in vec(vec(vec(any::<u8>(), 0..120), 0..4), 1..4)) {
        let mut input = Vec::new();
        sent.iter().for_each(|args| write::request(&mut input, args));
        let expected = (sent, None);
        prop_assert_eq!(&requests(&input, 0..input.len()), &expected);
        for cut in 0..input.len() {
            prop_assert_eq!(&requests(&input, [cut]), &expected);
        }
    }

    #[test]
    fn replies_are_found_however_they_are_split(sent in vec(values(), 1..4), resp3: bool) {
        let (mut input, mut ends) = (Vec::new(), Vec::new());
        for value in sent {
            value.encode(if resp3 { Protocol::Resp3 } else { Protocol::Resp2 }, &mut input);
            ends.push(input.len());
        }
        let expected = Ok(ends);
        prop_assert_eq!(&reply_ends(&input, 0..input.len()), &expected);
        for cut in 0..input.len() {
            prop_assert_eq!(&reply_ends(&input, [cut]), &expected);
        }
    }

    #[test]
    fn noise_gets_one_verdict_however_it_is_split(input in noise()) {
        for cut in 0..input.len() {
            prop_assert_eq!(requests(&input, [cut]), requests(&input, []));
            prop_assert_eq!(reply_ends(&input, [cut]), reply_ends(&input, []));
        }
        prop_assert_eq!(requests(&input, 0..input.len()), requests(&input, []));
    }

    #[test]
    fn another_parser_agrees_on_where_a_request_ends(args in vec(vec(any::<u8>(), 0..120), 1..6)) {
        let request = OwnedRequest::new(&args);
        let (_, len) = redis_protocol::resp2::decode::decode(request.view().bytes()).unwrap().unwrap();
        prop_assert_eq!(RequestScanner::default().scan(request.view().bytes(), &LIMITS), Ok(Some(len)));
        prop_assert!(request.view().args().eq(args.iter().map(Vec::as_slice)));
    }
}

#[test]
fn lengths_that_redis_would_hang_up_on_are_refused() {
    for (input, error) in [
        ("*1\r\n$04\r\nPING\r\n", ProtocolError::BulkLength),
        ("*1\r\n$+4\r\nPING\r\n", ProtocolError::BulkLength),
        ("*1\r\n$-1\r\n", ProtocolError::BulkLength),
        ("*1\r\n$1001\r\n", ProtocolError::BulkLength),
        ("*1\r\n$4\rxPING\r\n", ProtocolError::BulkLength),
        ("*1\r\n$4\r\nPINGxx", ProtocolError::Terminator),
        ("*1\r\n:4\r\n", ProtocolError::ExpectedBulk(b':')),
        ("*01\r\n", ProtocolError::ArgumentCount),
        ("*101\r\n", ProtocolError::ArgumentCount),
        ("*99999999999999999999999", ProtocolError::ArgumentCount),
        ("GET \"a\n", ProtocolError::UnbalancedQuotes),
        ("GET 'a'b\n", ProtocolError::UnbalancedQuotes),
        (&"a".repeat(201), ProtocolError::InlineTooLong),
    ] {
        assert_eq!(requests(input.as_bytes(), []), (vec![], Some(error)), "{input:?}");
    }
}

#[test]
fn inline_commands_are_quoted_as_in_redis_cli() {
    assert_eq!(words("SET k 'v w'\r\n"), ["SET", "k", "v w"]);
    assert_eq!(words("  PING\n"), ["PING"]);
    assert_eq!(words("a\"\\x41\\n\\\"\" 'it\\'s' \"\"\n"), ["aA\n\"", "it's", ""]);
    assert_eq!(requests(b"\r\n*0\r\n*-1\r\n", []), (vec![vec![]; 3], None));
}

#[test]
fn deep_nesting_needs_no_stack() {
    let input = [b"*1\r\n".repeat(1_000_000), b":1\r\n".to_vec()].concat();
    assert_eq!(reply_ends(&input, []), Ok(vec![input.len()]));
}

#[test]
fn integers_are_read_as_strictly_as_redis_reads_them() {
    for number in [0, 7, -7, i64::MAX, i64::MIN] {
        assert_eq!(parse_int(number.to_string().as_bytes()), Some(number));
    }
    for text in ["", "-", "-0", "07", "+7", "7 ", "9223372036854775808"] {
        assert_eq!(parse_int(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn a_frame_reads_a_map_in_both_protocols() {
    let map = Value::map([("id", Value::from(7)), ("info", Value::Text(b"a:1\r\nab:2\r\n".to_vec()))]);
    for protocol in [Protocol::Resp2, Protocol::Resp3] {
        let reply = map.clone().into_reply(protocol);
        assert_eq!(reply.frame().field("id").and_then(|id| id.int()), Some(7));
        assert_eq!(reply.frame().field("info").and_then(|info| info.text()), Some("a:1\r\nab:2\r\n"));
        assert_eq!(reply.frame().field("missing"), None);
    }
}
