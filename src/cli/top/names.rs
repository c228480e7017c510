//! Fitting names and sentences into a terminal's columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The characters that are kept on each side of the place where a name first differs from its nearest neighbour.
const CONTEXT: usize = 2;

/// Each name in at most `width` columns. One that is too long keeps the place where it differs from the name that is
/// most like it, and as much as fits of its start and its end.
pub fn fit(names: &[String], width: usize) -> Vec<String> {
    let shared = |one: &str, other: &str| one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let fit_one = |name: &String| {
        let differs_at = || names.iter().filter(|other| *other != name).map(|other| shared(name, other)).max();
        if name.width() <= width { name.clone() } else { shorten(name, differs_at().unwrap_or(0), width) }
    };
    names.iter().map(fit_one).collect()
}

fn shorten(name: &str, differs_at: usize, width: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    let (count, differs_at) = (characters.len(), differs_at.min(characters.len() - 1));
    let around = differs_at.saturating_sub(CONTEXT)..(differs_at + CONTEXT + 1).min(count);
    let ends = (0..count).flat_map(|step| [count - 1 - step, step]);
    let (mut kept, mut fitting) = (vec![false; count], String::new());
    for index in [differs_at].into_iter().chain(around).chain(ends) {
        kept[index] = true;
        let mut text = String::new();
        for (at, &character) in characters.iter().enumerate().filter(|&(at, _)| kept[at] || at == 0 || kept[at - 1]) {
            text.push(if kept[at] { character } else { '…' });
        }
        if text.width() > width {
            break;
        }
        fitting = text;
    }
    fitting
}

/// Lines of at most `width` columns, broken anywhere.
pub fn split(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for character in text.chars() {
        match lines.last_mut().filter(|line| line.width() + character.width().unwrap_or(0) <= width) {
            Some(line) => line.push(character),
            None => lines.push(character.into()),
        }
    }
    lines
}

/// Lines of at most `width` columns, broken between words where they can be.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= width) {
            Some(line) => line.extend([" ", word]),
            None => lines.extend(split(word, width)),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_name_keeps_the_part_that_differs() {
        let fitted = |names: [&str; 2], width| fit(&names.map(String::from), width);
        assert_eq!(fitted(["myapp:cache:product:10042", "myapp:cache:product:10043"], 14)[1], "myapp:…t:10043");
        assert_eq!(
            fitted(["eu-west-cache-07.example.com:6379", "eu-west-cache-08.example.com:6379"], 15)[0],
            "eu-w…-07.e…6379"
        );
        assert_eq!(fitted(["商品商品商品1", "short"], 9), ["商品商…1", "short"]);
        assert_eq!(fitted(["abc", "abcd"], 0), ["", ""]);
    }

    #[test]
    fn a_sentence_breaks_between_words_and_a_long_word_anywhere() {
        assert_eq!(wrap("a bc defghij k", 5), ["a bc", "defgh", "ij k"]);
    }
}
