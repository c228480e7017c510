//! The cost of placing a key, and of building a ring: `cargo bench --bench ring`.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use ringway::ring::{Hash, Ring, Settings};

fn ring(hash: Hash, nodes: usize) -> Ring {
    let names: Vec<_> = (0..nodes).map(|i| format!("10.0.0.{i}:6379")).collect();
    Ring::new(&Settings::for_hash(hash), names.iter().map(|name| (name.as_str(), 1))).expect("the fleet is valid")
}

/// Enough different keys that the branch predictor cannot learn their owners.
fn keys(make: impl Fn(u32) -> String) -> Vec<Vec<u8>> {
    (0..1 << 16).map(|i| make(i).into_bytes()).collect()
}

fn locate(criterion: &mut Criterion) {
    let keys = keys(|i| format!("key:{i:012}"));
    let mut group = criterion.benchmark_group("locate");
    for hash in [Hash::Md5, Hash::Xxh3, Hash::Ketama] {
        for nodes in [3, 100] {
            let (ring, mut keys) = (ring(hash, nodes), keys.iter().cycle());
            group.bench_function(BenchmarkId::new(hash.to_string(), nodes), |bencher| {
                bencher.iter(|| keys.next().map(|key| ring.locate(0, black_box(key))));
            });
        }
    }
}

fn token(criterion: &mut Criterion) {
    let ring = ring(Hash::Md5, 3);
    let mut group = criterion.benchmark_group("token");
    for (name, key) in [("plain", "key:000000000042"), ("tagged", "cart:{42}:items"), ("grouped", "rq:job:42")] {
        group.bench_function(name, |bencher| bencher.iter(|| ring.token(0, black_box(key.as_bytes()))));
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    locate(&mut criterion);
    token(&mut criterion);
    criterion.bench_function("build/md5/100", |bencher| bencher.iter(|| ring(Hash::Md5, black_box(100))));
    criterion.final_summary();
}
