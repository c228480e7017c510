//! From a file's bytes to text that a YAML parser takes, however an editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::ConfigError;

const MAX_FILE_SIZE: u64 = 4 << 20;

pub fn read(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_FILE_SIZE => {
            Err(ConfigError::new(None, "it is over 4 MB; is it the right file?"))
        }
        Ok(_) => Ok(decode(&bytes)),
        Err(error) => Err(ConfigError::new(None, format!("cannot read it: {error}"))),
    }
}

/// Decodes UTF-8 or UTF-16. Other bytes become U+FFFD, which is harmless in a comment and refused in a value.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    // With no byte order mark, the zero half of the first ASCII character gives UTF-16 away.
    match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Drops byte order marks, ends every line with `\n`, and indents with plain spaces. Line numbers stay the same.
pub fn normalise(text: &str) -> Result<String, ConfigError> {
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_end_matches('\x1a').replace("\r\n", "\n").replace('\r', "\n");
    let is_content = |line: &str| !matches!(line.trim_start().chars().next(), None | Some('#'));
    let indents_with_spaces = text.lines().any(|line| line.starts_with(' ') && is_content(line));
    let is_json = text.trim_start_matches('\u{feff}').trim_start().starts_with('{');

    let mut normal = String::with_capacity(text.len());
    for (number, line) in (1..).zip(text.lines()) {
        let refuse = |problem: &str| Err(ConfigError::new(Some(number), problem));
        let line = line.trim_start_matches('\u{feff}');
        let (indent, content) = line.split_at(line.len() - line.trim_start().len());
        if content.contains(|c: char| c.is_control() && c != '\t') {
            return refuse("there is a control character here; remove it, and save the file as UTF-8 text");
        }
        if content.starts_with("```") {
            return refuse("this is a Markdown fence; remove it, and its twin");
        }
        // How deep a tab is among spaces depends on the editor.
        if indent.contains('\t') && indents_with_spaces && is_content(line) && !is_json {
            return refuse("this line is indented with a tab, and others with spaces; use spaces throughout");
        }
        normal.extend(indent.chars().map(|c| if c == '\t' { "  " } else { " " }));
        normal.push_str(&plain_separators(content.trim_end()));
        normal.push('\n');
    }
    Ok(normal)
}

/// Text copied from a web page has no-break spaces, which YAML does not take after a `-` or a key's colon.
fn plain_separators(line: &str) -> String {
    let key_length = line.find(|c: char| !(c.is_ascii_alphanumeric() || "_- \u{a0}".contains(c))).unwrap_or(line.len());
    let (key, rest) = line.split_at(key_length);
    match (key.replacen("-\u{a0}", "- ", 1), rest.strip_prefix(":\u{a0}")) {
        (key, Some(value)) => format!("{key}: {}", value.trim_start()),
        (key, None) => key + rest,
    }
}
