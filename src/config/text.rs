//! From a file's bytes to text that a YAML parser takes.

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

/// Decodes UTF-8, or UTF-16 after a byte order mark. Other bytes become U+FFFD, which is harmless in a comment and
/// refused in a value.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Ends every line with `\n`, and indents with spaces, since YAML takes no tabs there. Line numbers stay the same.
pub fn normalise(text: &str) -> Result<String, ConfigError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let indents_with_spaces = text.lines().any(|line| line.starts_with(' ') && is_content(line));
    let is_json = text.trim_start().starts_with('{');

    let mut normal = String::with_capacity(text.len());
    for (number, line) in (1..).zip(text.lines()) {
        let refuse = |problem: &str| Err(ConfigError::new(Some(number), problem));
        let (indent, content) = line.split_at(line.len() - line.trim_ascii_start().len());
        if content.contains(|c: char| c.is_control() && c != '\t') {
            return refuse("there is a control character here; remove it, and save the file as UTF-8 text");
        }
        // How deep a tab is among spaces depends on the editor.
        if indent.contains('\t') && indents_with_spaces && is_content(line) && !is_json {
            return refuse("this line is indented with a tab, and others with spaces; use spaces throughout");
        }
        normal.extend([&indent.replace('\t', "  "), content, "\n"]);
    }
    Ok(normal)
}

/// Whether a line is neither blank nor a comment.
pub fn is_content(line: &str) -> bool {
    !matches!(line.trim_start().chars().next(), None | Some('#'))
}
