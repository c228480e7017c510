//! The `#!lua` line of a script or a library, and the flags that it declares.

use crate::resp::split_words;

const NAMES: [&str; 5] = ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

/// The flags of a script that has a shebang, or of a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScriptFlags(u8);

/// A shebang that Redis refuses, in its words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadShebang {
    #[error("Invalid script shebang")]
    Unended,
    #[error("Invalid engine in script shebang")]
    Unquoted,
    #[error("Unexpected engine in script shebang: {0}")]
    Engine(String),
    #[error("Unexpected flag in script shebang: {0}")]
    Flag(String),
    #[error("Unknown lua shebang option: {0}")]
    Option(String),
}

impl ScriptFlags {
    /// The flags in a script's shebang, or `None` if it has no shebang.
    pub fn of_script(body: &[u8]) -> Result<Option<Self>, BadShebang> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let line = match split(body) {
            ([], _) => return Ok(None),
            (line, code) if code.is_empty() || line.contains(&0) => return Err(BadShebang::Unended),
            (line, _) => line,
        };
        let words = split_words(line).unwrap_or_default();
        let (engine, options) = words.split_first().ok_or(BadShebang::Unquoted)?;
        if !engine.eq_ignore_ascii_case(b"#!lua") {
            return Err(BadShebang::Engine(text(engine)));
        }
        let mut flags = Self::default();
        for option in options {
            let names = option.strip_prefix(b"flags=").ok_or_else(|| BadShebang::Option(text(option)))?;
            for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
                flags = flags.with(name).ok_or_else(|| BadShebang::Flag(text(name)))?;
            }
        }
        Ok(Some(flags))
    }

    /// These flags and the one of that name, if there is one.
    pub fn with(self, name: &[u8]) -> Option<Self> {
        NAMES.iter().position(|known| known.as_bytes() == name).map(|bit| Self(self.0 | 1 << bit))
    }

    pub fn no_writes(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn allow_oom(self) -> bool {
        self.0 & 2 != 0
    }

    /// The line that declares these flags, without its end.
    pub fn shebang(self) -> String {
        let names: Vec<_> = (0..).zip(NAMES).filter(|(bit, _)| self.0 >> bit & 1 != 0).map(|(_, name)| name).collect();
        format!("#!lua flags={}", names.join(","))
    }
}

/// The shebang, which may be empty, and the code. The code keeps the line's end, and with it its line numbers.
pub fn split(body: &[u8]) -> (&[u8], &[u8]) {
    let end = if body.starts_with(b"#!") { memchr::memchr(b'\n', body).unwrap_or(body.len()) } else { 0 };
    body.split_at(end)
}
