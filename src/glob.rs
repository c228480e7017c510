//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^abc]` and `\` to escape.
//!
//! Patterns come from clients, so matching never recurses and costs at most pattern length × text length.

/// Whether all of `text` matches `pattern`.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star is ever retried: whatever an earlier one could take in addition, this one can take too.
    let mut star: Option<(&[u8], &[u8])> = None;
    while let [byte, rest_of_text @ ..] = text {
        let rest_of_pattern = match pattern {
            [b'*'] => return true,
            [b'*', rest @ ..] => {
                star = Some((rest, rest_of_text));
                pattern = rest;
                continue;
            }
            [b'?', rest @ ..] => Some(rest),
            [b'[', class @ ..] => match_class(class, *byte),
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (literal == byte).then_some(rest),
            [] => None,
        };
        match (rest_of_pattern, star) {
            (Some(rest), _) => (pattern, text) = (rest, rest_of_text),
            (None, Some((after_star, untried))) => {
                (pattern, text) = (after_star, untried);
                star = untried.split_first().map(|(_, later)| (after_star, later));
            }
            (None, None) => return false,
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// A pattern prepared for many matches. Literals and `prefix*` cost one comparison.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    pattern: Box<[u8]>,
    prefix: Box<[u8]>,
    tail: Tail,
}

/// What follows a pattern's literal prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tail {
    Nothing,
    Anything,
    /// The rest of the pattern, from this offset.
    Pattern(usize),
}

impl Glob {
    /// Prepares `pattern`. As in Redis, every byte string is a valid pattern.
    pub fn new(pattern: &[u8]) -> Glob {
        let mut prefix = Vec::new();
        let mut rest = pattern;
        loop {
            match rest {
                [] | [b'*' | b'?' | b'[', ..] => break,
                [b'\\', byte, after @ ..] | [byte, after @ ..] => {
                    prefix.push(*byte);
                    rest = after;
                }
            }
        }
        let tail = match rest {
            [] => Tail::Nothing,
            _ if rest.iter().all(|&byte| byte == b'*') => Tail::Anything,
            _ => Tail::Pattern(pattern.len() - rest.len()),
        };
        Glob { pattern: pattern.into(), prefix: prefix.into(), tail }
    }

    /// Whether all of `text` matches.
    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(rest) = text.strip_prefix(&*self.prefix) else { return false };
        match self.tail {
            Tail::Nothing => rest.is_empty(),
            Tail::Anything => true,
            Tail::Pattern(offset) => matches(&self.pattern[offset..], rest),
        }
    }

    /// The bytes that every match starts with, unescaped.
    pub fn literal_prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// The pattern as it was given.
    pub fn as_bytes(&self) -> &[u8] {
        &self.pattern
    }
}

/// Matches one byte against the class that follows a `[`, and returns the pattern after the class.
fn match_class(class: &[u8], byte: u8) -> Option<&[u8]> {
    let (negated, mut class) = class.strip_prefix(b"^").map_or((false, class), |rest| (true, rest));
    let mut found = false;
    // Redis lets the end of the pattern close a class, accepts a range in either order, and reads `a-]` as a range.
    let after = loop {
        let (hit, rest) = match class {
            [] => break class,
            [b']', rest @ ..] => break rest,
            [b'\\', escaped, rest @ ..] => (*escaped == byte, rest),
            [from, b'-', to, rest @ ..] => ((*from.min(to)..=*from.max(to)).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        found |= hit;
        class = rest;
    };
    (found != negated).then_some(after)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_the_rules_of_redis() {
        let cases = [
            ("h?llo", "hello", true),
            ("h?llo", "hllo", false),
            ("h*llo", "hllo", true),
            ("h*llo", "heeello", true),
            ("h*llo", "hello!", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("h[a-c]llo", "hbllo", true),
            ("h[c-a]llo", "hbllo", true),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            (r"a\", r"a\", true),
            (r"[\]]", "]", true),
            ("[abc", "b", true),
            ("[]", "]", false),
            ("[^]", "x", true),
            ("a**", "a", true),
            ("*", "", true),
            ("", "", true),
            ("", "a", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
            assert_eq!(Glob::new(pattern.as_bytes()).matches(text.as_bytes()), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn letter_case_counts() {
        assert!(!matches(b"MAX*", b"maxmemory"));
    }

    #[test]
    fn the_literal_prefix_is_unescaped_and_ends_at_the_first_wildcard() {
        assert_eq!(Glob::new(br"a\*b?c*").literal_prefix(), b"a*b");
        assert_eq!(Glob::new(b"[ab]c").literal_prefix(), b"");
    }

    #[test]
    fn many_stars_do_not_blow_up() {
        let pattern = [b"a*".repeat(5_000), b"b".to_vec()].concat();
        assert!(!matches(&pattern, &[b'a'; 20_000]));
    }

    fn by_exhaustive_search(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|taken| by_exhaustive_search(rest, &text[taken..])),
            ([], _) | (_, []) => pattern.is_empty() && text.is_empty(),
            ([b'?', rest @ ..], [_, text @ ..]) => by_exhaustive_search(rest, text),
            ([b'[', class @ ..], [byte, text @ ..]) => {
                match_class(class, *byte).is_some_and(|rest| by_exhaustive_search(rest, text))
            }
            ([b'\\', literal, rest @ ..] | [literal, rest @ ..], [byte, text @ ..]) => {
                literal == byte && by_exhaustive_search(rest, text)
            }
        }
    }

    #[test]
    fn retrying_only_the_last_star_agrees_with_an_exhaustive_search() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = |from: &[u8]| (0..rng.usize(..7)).map(|_| from[rng.usize(..from.len())]).collect::<Vec<u8>>();
        for _ in 0..30_000 {
            let (pattern, text) = (draw(br"aabb***?[]^-\"), draw(b"aaabbb*-]"));
            let expected = by_exhaustive_search(&pattern, &text);
            assert_eq!(matches(&pattern, &text), expected, "{} on {}", pattern.escape_ascii(), text.escape_ascii());
            assert_eq!(Glob::new(&pattern).matches(&text), expected, "{}", pattern.escape_ascii());
        }
    }
}
