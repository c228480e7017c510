//! The scripts and their digests.

use std::sync::LazyLock;

/// One of the proxy's Lua scripts.
#[derive(Debug)]
pub struct Script {
    /// The name that EVALSHA knows it by.
    pub sha: String,
    pub body: String,
}

pub static LIMIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("limit.lua")));
pub static THROTTLE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("throttle.lua")));
pub static ACQUIRE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("acquire.lua")));
pub static EXTEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("extend.lua")));
pub static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("release.lua")));
pub static VOTE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("quorum/vote.lua")));
pub static RECOVER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("quorum/recover.lua")));

impl Script {
    /// A pipelined call carries the body, and the node hashes it each time, so comments and indentation are left out.
    /// Lines keep their numbers.
    fn new(source: &str) -> Self {
        let code = source.lines().map(str::trim).map(|line| if line.starts_with("--") { "" } else { line });
        let body = code.collect::<Vec<_>>().join("\n");
        Self { sha: sha1_smol::Sha1::from(&body).digest().to_string(), body }
    }
}
