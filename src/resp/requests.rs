//! The requests that the proxy makes up itself, in wire form.

use super::write;

pub const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
pub const DISCARD: &[u8] = b"*1\r\n$7\r\nDISCARD\r\n";
pub const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
pub const UNWATCH: &[u8] = b"*1\r\n$7\r\nUNWATCH\r\n";

pub fn request(args: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(16 + args.iter().map(|arg| arg.len() + 16).sum::<usize>());
    write::array(&mut bytes, args.len());
    args.iter().for_each(|arg| write::bulk(&mut bytes, arg));
    bytes
}

pub fn select(db: u32) -> Vec<u8> {
    request(&[b"SELECT", itoa::Buffer::new().format(db).as_bytes()])
}

/// The commands between `MULTI` and `EXEC`. They get `commands.len() + 1` replies before `EXEC`'s.
pub fn transaction(commands: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = MULTI.to_vec();
    commands.iter().for_each(|command| bytes.extend_from_slice(command));
    bytes.extend_from_slice(EXEC);
    bytes
}

/// The words of `command key rest...`, where the command may have a subcommand.
pub fn keyed<'a>(
    command: &'a str,
    key: &'a [u8],
    rest: impl Iterator<Item = &'a [u8]>,
) -> impl Iterator<Item = &'a [u8]> {
    command.split(' ').map(str::as_bytes).chain([key]).chain(rest)
}
