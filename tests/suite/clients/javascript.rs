//! Node.js clients and frameworks.

use super::passes;
use crate::support::Fleet;
use crate::support::programs::node;

#[test]
fn ioredis_works_with_its_defaults() {
    passes(&Fleet::start(3), node("ioredis.cjs"), &[]);
}

#[test]
fn node_redis_works_with_its_defaults() {
    passes(&Fleet::start(3), node("node_redis.cjs"), &[]);
}
