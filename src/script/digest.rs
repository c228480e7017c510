//! The name by which Redis knows a script.

use std::fmt;

/// A SHA-1 in lower-case hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 40]);

impl Digest {
    pub fn of(body: &[u8]) -> Self {
        let bytes = sha1_smol::Sha1::from(body).digest().bytes();
        let nibble = |index: usize| bytes[index / 2] >> (4 - index % 2 * 4) & 15;
        Self(std::array::from_fn(|index| b"0123456789abcdef"[usize::from(nibble(index))]))
    }

    /// As a client writes it, in any letter case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut digits = <[u8; 40]>::try_from(text).ok()?;
        digits.make_ascii_lowercase();
        Some(Self(digits))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
