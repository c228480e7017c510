//! What is known about one command.

use super::Serve;
use super::keys::{KeySpec, Keys, Place};
use crate::resp::Request;

/// One command or subcommand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Below [`MAX_IDS`](super::MAX_IDS), and the same for a name in every table of this process.
    pub id: u16,
    /// In lower case. A subcommand is spelt as Redis spells it: `object|encoding`.
    pub name: &'static str,
    /// The number of arguments, the name included; if negative, the least number. Where servers differ it is the most
    /// lenient one's, which leaves the last word to the node.
    pub arity: i32,
    pub flags: Flags,
    pub serve: Serve,
    /// It is [`Serve::Keyed`] and its only key is argument 1, so it can be forwarded without a further look.
    pub sole_key: bool,
    pub key_specs: &'static [KeySpec],
}

/// A set of facts about a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub(super) u16);

impl Flags {
    /// Reads data and changes none.
    pub const READ: Self = Self(1);
    /// May change what a node stores. Unlike in Redis, that includes scripts.
    pub const WRITE: Self = Self(1 << 1);
    /// Takes an admin user.
    pub const ADMIN: Self = Self(1 << 2);
    /// Allowed before AUTH.
    pub const NO_AUTH: Self = Self(1 << 3);
    /// Not allowed inside MULTI.
    pub const NO_MULTI: Self = Self(1 << 4);
    /// Allowed while subscribed in RESP2.
    pub const PUBSUB_OK: Self = Self(1 << 5);
    /// The reply depends only on the request and on the value of its one key.
    pub const CACHEABLE: Self = Self(1 << 6);
    /// Reaches or reveals keys that the request does not name, so it cannot be checked against a user's globs.
    pub const DENY_CONFINED: Self = Self(1 << 7);
    /// Can wake a blocked client or a subscriber.
    pub const WAKES: Self = Self(1 << 8);

    /// Whether `flag` is set.
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

impl Spec {
    pub(super) const fn new(
        name: &'static str,
        arity: i32,
        flags: Flags,
        key_specs: &'static [KeySpec],
        serve: Serve,
    ) -> Self {
        let sole_key = matches!(serve, Serve::Keyed) && matches!(key_specs, [KeySpec { place: Place::At(1), .. }]);
        Self { id: 0, name, arity, flags, serve, sole_key, key_specs }
    }

    /// The indexes of the arguments that are keys. They are always in range; a request that the node will reject as
    /// malformed may yield only some of them, or none.
    pub fn keys(&self, request: Request<'_>) -> Keys {
        Keys::new(self.key_specs, request)
    }

    /// Whether the request may change the key at `index`, which is one of [`Spec::keys`].
    pub fn writes_key(&self, request: Request<'_>, index: usize) -> bool {
        self.flags.has(Flags::WRITE)
            && match self.key_specs {
                [only] => only.written,
                several => several.iter().any(|keys| keys.written && keys.place.locate(request).contains(index)),
            }
    }

    /// The same for a command with a [sole key](Spec::sole_key).
    #[inline]
    pub fn writes_sole_key(&self) -> bool {
        self.flags.has(Flags::WRITE) && self.key_specs.first().is_some_and(|only| only.written)
    }

    /// Whether a request may have this many arguments.
    pub(super) fn takes(&self, arguments: usize) -> bool {
        let stated = self.arity.unsigned_abs() as usize;
        arguments == stated || (self.arity < 0 && arguments > stated)
    }
}
