//! `cjson.decode`.

use mlua::{Error, Result, Value};

use super::json_options::Options;
use crate::script::engine::native::{Args, Budget, MAX_NESTING, until_nul};
use crate::script::engine::number;

pub fn decode(args: &Args, options: Options) -> Result<Value> {
    let input = args.string(1)?.as_bytes();
    if let [0, _, ..] | [_, 0, ..] = *input {
        return Err(args.fail("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mut decoder = Decoder { args, options, budget: args.budget(), input: until_nul(&input), at: 0, blamed: 0 };
    let first = decoder.token();
    let value = decoder.value(first, 0)?;
    match decoder.token() {
        Token::End => Ok(value),
        token => Err(decoder.expected("the end", &token)),
    }
}

enum Token {
    Punctuation(u8),
    String(Vec<u8>),
    Scalar(Value),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    args: &'a Args<'a>,
    options: Options,
    budget: Budget,
    input: &'a [u8],
    at: usize,
    /// Where the last token starts, or where it went wrong.
    blamed: usize,
}

impl Decoder<'_> {
    fn value(&mut self, token: Token, depth: usize) -> Result<Value> {
        self.budget.check(0)?;
        match token {
            Token::Scalar(value) => Ok(value),
            Token::String(text) => self.args.lua.create_string(text).map(Value::String),
            Token::Punctuation(opener @ (b'[' | b'{')) => self.table(opener == b'{', depth + 1),
            token => Err(self.expected("value", &token)),
        }
    }

    fn table(&mut self, is_object: bool, depth: usize) -> Result<Value> {
        if depth > MAX_NESTING.min(self.options.decode_max_depth as usize) {
            let at = self.at;
            return Err(self.args.fail(format!("Found too many nested data structures ({depth}) at character {at}")));
        }
        let (closer, ending) = if is_object { (b'}', "comma or object end") } else { (b']', "comma or array end") };
        let table = self.args.lua.create_table()?;
        for index in 1.. {
            match self.token() {
                Token::Punctuation(mark) if mark == closer && index == 1 => break,
                token if !is_object => table.raw_seti(index, self.value(token, depth)?)?,
                Token::String(name) => match self.token() {
                    Token::Punctuation(b':') => {
                        let token = self.token();
                        table.raw_set(self.args.lua.create_string(name)?, self.value(token, depth)?)?;
                    }
                    token => return Err(self.expected("colon", &token)),
                },
                token => return Err(self.expected("object key string", &token)),
            }
            match self.token() {
                Token::Punctuation(b',') => {}
                Token::Punctuation(mark) if mark == closer => break,
                token => return Err(self.expected(ending, &token)),
            }
        }
        Ok(Value::Table(table))
    }

    fn token(&mut self) -> Token {
        self.at += self.input[self.at..].iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.blamed = self.at;
        let rest = &self.input[self.at..];
        let (token, length) = match rest {
            [] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b',' | b':'), ..] => (Token::Punctuation(*mark), 1),
            [b'"', ..] => return self.string(),
            _ if rest.starts_with(b"true") => (Token::Scalar(Value::Boolean(true)), 4),
            _ if rest.starts_with(b"false") => (Token::Scalar(Value::Boolean(false)), 5),
            _ if rest.starts_with(b"null") => (Token::Scalar(Value::NULL), 4),
            _ => self.number(rest),
        };
        self.at += length;
        token
    }

    fn number(&self, text: &[u8]) -> (Token, usize) {
        let is_refused = self.options.decode_invalid_numbers == 0 && is_beyond_json(text);
        let starts_as_json = matches!(text, [b'-' | b'0'..=b'9', ..]);
        if !starts_as_json && (is_refused || !is_beyond_json(text)) {
            return (Token::Invalid("invalid token"), 0);
        }
        match number::read(text).filter(|_| !is_refused) {
            Some((number, length)) => (Token::Scalar(Value::Number(number)), length),
            None => (Token::Invalid("invalid number"), 0),
        }
    }

    fn string(&mut self) -> Token {
        let mut text = Vec::new();
        self.at += 1;
        let problem = loop {
            let rest = &self.input[self.at..];
            let (plain, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()));
            text.extend_from_slice(plain);
            self.at += plain.len();
            let (character, length) = match rest {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    return Token::String(text);
                }
                [_, b'u', ..] => match unicode_escape(rest) {
                    Some(escape) => escape,
                    None => break "invalid unicode escape code",
                },
                _ => match rest.get(1).and_then(|letter| b"\"\\/btnfr".iter().position(|known| known == letter)) {
                    Some(index) => (char::from(b"\"\\/\x08\t\n\x0c\r"[index]), 2),
                    None => break "invalid escape code",
                },
            };
            text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            self.at += length;
        };
        self.blamed = self.at;
        Token::Invalid(problem)
    }

    fn expected(&self, wanted: &str, token: &Token) -> Error {
        let found = match token {
            Token::Punctuation(b'{') => "T_OBJ_BEGIN",
            Token::Punctuation(b'}') => "T_OBJ_END",
            Token::Punctuation(b'[') => "T_ARR_BEGIN",
            Token::Punctuation(b']') => "T_ARR_END",
            Token::Punctuation(b':') => "T_COLON",
            Token::Punctuation(_) => "T_COMMA",
            Token::String(_) => "T_STRING",
            Token::Scalar(Value::Number(_)) => "T_NUMBER",
            Token::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Token::Scalar(_) => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        };
        self.args.fail(format!("Expected {wanted} but found {found} at character {}", self.blamed + 1))
    }
}

/// Whether the text starts like a number that C reads and JSON forbids.
fn is_beyond_json(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'x' | b'X' | b'0'..=b'9', ..] => true,
        [a, b, c, ..] if matches!(&[a, b, c].map(u8::to_ascii_lowercase), b"inf" | b"nan") => true,
        _ => text.starts_with(b"+"),
    }
}

/// The character of one `\u` escape or of a surrogate pair, and the length that it takes.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit: u16, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}
