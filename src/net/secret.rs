//! Text that must stay out of logs and replies.

use std::fmt;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// A password. `Debug` and `Display` hide it; serde keeps it, because stored state needs it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `attempt` is this secret, in a time that depends on the attempt's length alone.
    pub fn matches(&self, attempt: &[u8]) -> bool {
        // Comparing the slices would return early if their lengths differ, and so give the secret's away.
        let pairs = attempt.iter().zip(self.0.as_bytes().iter().cycle());
        pairs.fold(self.0.len().ct_eq(&attempt.len()), |same, (given, right)| same & given.ct_eq(right)).into()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Secret {
        Secret(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Secret {
        Secret::new(text)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(redacted)")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
