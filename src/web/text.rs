//! Showing users' bytes to people.

/// `bytes` as one line that can neither steer a terminal nor disguise itself: whatever is invalid or
/// [deceptive](is_deceptive) is spelled out, as `\n`, `\x1b` or `\u{202e}`. Applying it twice changes nothing more.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u8::try_from(character) {
                _ if !is_deceptive(character) => text.push(character),
                Ok(byte) if byte.is_ascii() => text.extend(byte.escape_ascii().map(char::from)),
                _ => text.extend(character.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A key's name. Of a long key the report keeps only the start, and the length that it was `cut_from`.
pub fn key_name(key: &[u8], cut_from: Option<usize>) -> String {
    match cut_from {
        Some(length) => format!("{}… ({length} bytes)", printable(key)),
        None if key.is_empty() => "\"\"".to_owned(),
        None => printable(key),
    }
}

/// Whether a character is a control, is invisible, or reorders or breaks the text around it.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}'
                | '\u{61c}'
                | '\u{180e}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{feff}'
                | '\u{fff9}'..='\u{fffb}'
                | '\u{e0000}'..='\u{e007f}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_in_any_script_is_left_alone() {
        let name = "cart:{42} <b>\"é\"</b> 商品 مرحبا 🔥";
        assert_eq!(printable(name.as_bytes()), name);
    }

    #[test]
    fn controls_invalid_bytes_and_overrides_are_spelled_out_once() {
        let shown = printable(b"a\r\n\x1b[2J\x7f\xff\xc2\x9b\xe2\x80\xae\xe2\x80");
        assert_eq!(shown, r"a\r\n\x1b[2J\x7f\xff\u{9b}\u{202e}\xe2\x80");
        assert_eq!(printable(shown.as_bytes()), shown);
    }
}
