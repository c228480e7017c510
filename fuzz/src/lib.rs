//! The modules under test, compiled from ringway's own source files because its crate keeps them private.

#[path = "../../src/command/mod.rs"]
pub mod command;
#[path = "../../src/error/mod.rs"]
pub mod error;
#[path = "../../src/glob.rs"]
pub mod glob;
#[path = "../../src/resp/mod.rs"]
pub mod resp;
#[path = "../../src/script"]
pub mod script {
    pub mod analysis;
    pub mod digest;
    pub mod engine;
    pub mod params;
    pub mod reach;
    pub mod shebang;
    pub mod syntax;
}

/// Takes a number and its CRLF off the front of `input`. As in Redis, it must be written the way it would be printed.
pub fn take_number(input: &mut &[u8]) -> Option<i64> {
    let end = input.windows(2).position(|pair| pair == b"\r\n")?;
    let text = str::from_utf8(&input[..end]).ok()?;
    *input = &input[end + 2..];
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// The lengths that a buffer goes through when `total` bytes arrive `step` at a time.
pub fn arrivals(total: usize, step: usize) -> impl Iterator<Item = usize> {
    (0..total).step_by(step).chain([total])
}
