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

/// As [`printable`], but no two keys come out alike: a backslash is doubled, and spaces that the eye would miss and the
/// ellipsis that marks a cut are spelled out.
pub fn key_name(key: &[u8]) -> String {
    match key {
        b"" => return r#""""#.to_owned(),
        br#""""# => return r#"\"\""#.to_owned(),
        _ => {}
    }
    let mut spelled = Vec::with_capacity(key.len());
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            let is_odd = character == '…' || character.is_whitespace() && !character.is_ascii();
            match character {
                '\\' => spelled.extend(br"\\"),
                _ if is_odd => spelled.extend(character.escape_unicode().to_string().bytes()),
                _ => spelled.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        spelled.extend(chunk.invalid());
    }
    let name = printable(&spelled);
    let middle = name.trim_matches(' ');
    let before = name.len() - name.trim_start_matches(' ').len();
    [r"\x20".repeat(before), middle.to_owned(), r"\x20".repeat(name.len() - middle.len() - before)].concat()
}

/// Whether a character is a control, is invisible, or reorders or breaks the text around it.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}'
                | '\u{34f}'
                | '\u{61c}'
                | '\u{115f}'..='\u{1160}'
                | '\u{180e}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{3164}'
                | '\u{fe00}'..='\u{fe0f}'
                | '\u{feff}'
                | '\u{ffa0}'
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
    fn keys_that_differ_look_different() {
        for (key, name) in [
            (&b"\xff"[..], r"\xff"),
            (br"\xff", r"\\xff"),
            (b" s p  ", r"\x20s p\x20\x20"),
            (b" ", r"\x20"),
            ("s\u{a0}p…".as_bytes(), r"s\u{a0}p\u{2026}"),
            (b"", "\"\""),
            (b"\"\"", r#"\"\""#),
        ] {
            assert_eq!(key_name(key), name);
        }
    }

    #[test]
    fn controls_invalid_bytes_and_overrides_are_spelled_out_once() {
        let shown = printable(b"a\r\n\x1b[2J\x7f\xff\xc2\x9b\xe2\x80\xae\xe2\x80");
        assert_eq!(shown, r"a\r\n\x1b[2J\x7f\xff\u{9b}\u{202e}\xe2\x80");
        assert_eq!(printable(shown.as_bytes()), shown);
    }
}
