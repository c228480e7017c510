//! The two scanners, on a pipeline of small messages and on large ones that arrive in pieces.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};

#[path = "../src/resp/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the module is private to the crate, and only its scanners are measured")]
mod resp;

use resp::{OwnedRequest, ReplyScanner, RequestLimits, RequestScanner};

const LIMITS: RequestLimits = RequestLimits { arguments: 1 << 20, bulk: 512 << 20, size: 512 << 20, inline: 64 << 10 };
const PIPELINE: usize = 64;
const ITEMS: usize = 100_000;
/// What one TCP segment carries.
const PIECE: usize = 1460;

/// Feeds `input` to `scan` in pieces, and counts the messages that it finds.
fn count(input: &[u8], piece: usize, mut scan: impl FnMut(&[u8]) -> Option<usize>) -> usize {
    let (mut start, mut found) = (0, 0);
    for end in (piece..input.len()).step_by(piece).chain([input.len()]) {
        while let Some(len) = scan(&input[start..end]) {
            start += len;
            found += 1;
        }
    }
    found
}

fn requests(input: &[u8], piece: usize) -> usize {
    let mut scanner = RequestScanner::default();
    count(input, piece, |input| scanner.scan(input, &LIMITS).expect("a valid request").inspect(|_| scanner.reset()))
}

fn replies(input: &[u8], piece: usize) -> usize {
    let mut scanner = ReplyScanner::default();
    count(input, piece, |input| scanner.scan(input).expect("a valid reply"))
}

fn scanners(criterion: &mut Criterion) {
    let value = "v".repeat(64);
    let sets = OwnedRequest::new(["SET", "key:000000012345", &value]).view().bytes().repeat(PIPELINE);
    let values = format!("$64\r\n{value}\r\n").repeat(PIPELINE).into_bytes();
    let array = OwnedRequest::new((0..ITEMS).map(|item| format!("key:{item}"))).view().bytes().to_vec();

    let mut group = criterion.benchmark_group("scanners");
    group.throughput(Throughput::Elements(PIPELINE as u64));
    group.bench_function("a pipeline of SETs", |bench| bench.iter(|| requests(black_box(&sets), sets.len())));
    group.bench_function("a pipeline of values", |bench| bench.iter(|| replies(black_box(&values), values.len())));
    group.throughput(Throughput::Elements(ITEMS as u64));
    group.bench_function("a long request in pieces", |bench| bench.iter(|| requests(black_box(&array), PIECE)));
    group.bench_function("a long reply in pieces", |bench| bench.iter(|| replies(black_box(&array), PIECE)));
    group.finish();
}

criterion_group!(benches, scanners);
criterion_main!(benches);
