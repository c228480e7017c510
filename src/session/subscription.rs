//! The three kinds of subscription.

use crate::resp::OwnedRequest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
    Shard,
}

impl SubscriptionKind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// The name of this kind's variant of `subscribe`, `unsubscribe` or `message`.
    pub fn word(self, stem: &str) -> String {
        format!("{}{stem}", ["", "p", "s"][self as usize])
    }

    pub fn command(self, stem: &str, name: &[u8]) -> OwnedRequest {
        OwnedRequest::new([self.word(stem).as_bytes(), name])
    }
}
