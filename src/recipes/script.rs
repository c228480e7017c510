//! The scripts and their digests.

use std::sync::LazyLock;

/// One of the proxy's Lua scripts.
#[derive(Debug, PartialEq, Eq)]
pub struct Script {
    /// Its index in [`scripts`].
    pub id: usize,
    /// The name that EVALSHA knows it by.
    pub sha: &'static str,
    pub body: &'static str,
}

/// The scripts, in the order of [`scripts`].
#[derive(Clone, Copy)]
pub enum Name {
    Limit,
    Throttle,
    Acquire,
    Extend,
    Release,
}

/// Every script that a [`Call`](super::Call) may run.
pub fn scripts() -> &'static [Script] {
    const BODIES: [&str; 5] = [
        include_str!("limit.lua"),
        include_str!("throttle.lua"),
        include_str!("acquire.lua"),
        include_str!("extend.lua"),
        include_str!("release.lua"),
    ];
    static SCRIPTS: LazyLock<Vec<Script>> = LazyLock::new(|| {
        let script = |(id, body)| Script { id, sha: sha1_smol::Sha1::from(body).digest().to_string().leak(), body };
        BODIES.into_iter().enumerate().map(script).collect()
    });
    &SCRIPTS
}

impl Name {
    pub fn script(self) -> &'static Script {
        &scripts()[self as usize]
    }
}
