//! The start that a key shares with the others of its kind.

const MAX_STEM_LEN: usize = 64;

/// The words that start a key, up to its first colon or its first id. `None` if it starts with an id, since then no
/// glob would cover its kind and no other.
pub fn stem(key: &[u8]) -> Option<&[u8]> {
    let is_whole = key.len() <= MAX_STEM_LEN;
    let (key, mut end, mut has_name) = (&key[..key.len().min(MAX_STEM_LEN)], 0, false);
    for piece in key.split_inclusive(|byte| !byte.is_ascii_alphanumeric()) {
        let (word, separator) = piece.split_at(piece.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count());
        let (letters, rest) = word.split_at(word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let is_hexadecimal = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
        if rest.is_empty() && word.len() <= 24 && !(word.len() >= 8 && is_hexadecimal(word)) {
            has_name |= !word.is_empty();
        } else if !has_name && word.len() <= 2 && (end > 0 || !letters.is_empty()) && separator == b":" {
            // A version, as in `v2:user:7` and Django's `:1:page`.
        } else {
            // A name with a number, as in `job42`.
            let is_numbered = !rest.is_empty() && rest.iter().all(u8::is_ascii_digit) && !is_hexadecimal(letters);
            let is_numbered = is_numbered && letters.len() >= 3;
            return (has_name || is_numbered).then(|| &key[..end + if is_numbered { letters.len() } else { 0 }]);
        }
        end += piece.len();
        if has_name && separator == b":" {
            return Some(&key[..end]);
        }
    }
    (has_name && is_whole).then_some(key)
}

pub fn glob(stem: &[u8]) -> Vec<u8> {
    let escaped = stem.iter().flat_map(|&byte| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    escaped.chain([b'*']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_covered_by_the_glob_of_its_family() {
        for (key, family) in [
            ("user:7:name", "user:*"),
            ("job42", "job*"),
            (":1:page:7", ":1:page:*"),
            ("v2:user:7", "v2:user:*"),
            ("queue", "queue*"),
            ("a[b:c", "a\\[b:*"),
            ("lock-signal:x", "lock-signal:*"),
            ("celery-task-meta-ab12cd34-0000-4000-8000-000000000000", "celery-task-meta-*"),
            ("laravel_database_queues:default", "laravel_database_queues:*"),
        ] {
            assert_eq!(stem(key.as_bytes()).map(glob).as_deref(), Some(family.as_bytes()), "{key}");
            assert!(crate::glob::matches(family.as_bytes(), key.as_bytes()));
        }
    }

    #[test]
    fn a_key_that_starts_with_an_id_has_no_family() {
        for key in ["", "17", "17:name", "3f2a9c1e-77aa", "abc12345-77aa", "abcdefab-77aa", "x9Kq2LmP0s", "{1234}"] {
            assert_eq!(stem(key.as_bytes()), None, "{key}");
        }
    }
}
