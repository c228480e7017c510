//! The ways to spell a command in a test.

/// A line as typed into redis-cli (`SET k "a b\x00"`, `EVAL 'return 1' 0`), or an array, slice or vector of arguments.
pub trait Command {
    fn arguments(&self) -> Vec<Vec<u8>>;

    /// The request as it goes over the wire.
    fn wire(&self) -> Vec<u8> {
        let arguments = self.arguments();
        let mut wire = format!("*{}\r\n", arguments.len()).into_bytes();
        for argument in arguments {
            wire.extend(format!("${}\r\n", argument.len()).bytes());
            wire.extend(argument);
            wire.extend(b"\r\n");
        }
        wire
    }

    /// The command for a failure message, with long arguments cut short.
    fn describe(&self) -> String {
        let show = |argument: &Vec<u8>| argument[..argument.len().min(120)].escape_ascii().to_string();
        self.arguments().iter().take(40).map(show).collect::<Vec<_>>().join(" ")
    }
}

impl Command for str {
    fn arguments(&self) -> Vec<Vec<u8>> {
        let mut bytes = self.bytes();
        let mut arguments = Vec::new();
        while let Some(first) = bytes.find(|byte| !byte.is_ascii_whitespace()) {
            arguments.push(match first {
                b'\'' => bytes.by_ref().take_while(|&byte| byte != b'\'').collect(),
                b'"' => unescape(&mut bytes),
                _ => [first].into_iter().chain(bytes.by_ref().take_while(|byte| !byte.is_ascii_whitespace())).collect(),
            });
        }
        arguments
    }
}

impl Command for String {
    fn arguments(&self) -> Vec<Vec<u8>> {
        self.as_str().arguments()
    }
}

impl<A: AsRef<[u8]>> Command for [A] {
    fn arguments(&self) -> Vec<Vec<u8>> {
        self.iter().map(|argument| argument.as_ref().to_vec()).collect()
    }
}

impl<A: AsRef<[u8]>, const N: usize> Command for [A; N] {
    fn arguments(&self) -> Vec<Vec<u8>> {
        self.as_slice().arguments()
    }
}

impl<A: AsRef<[u8]>> Command for Vec<A> {
    fn arguments(&self) -> Vec<Vec<u8>> {
        self.as_slice().arguments()
    }
}

impl<C: Command + ?Sized> Command for &C {
    fn arguments(&self) -> Vec<Vec<u8>> {
        (**self).arguments()
    }
}

/// Takes the rest of an argument in double quotes.
fn unescape(bytes: &mut impl Iterator<Item = u8>) -> Vec<u8> {
    let mut next = || bytes.next().expect("the quote is closed");
    let digit = |byte: u8| char::from(byte).to_digit(16).expect("two hex digits follow \\x") as u8;
    let mut argument = Vec::new();
    loop {
        argument.push(match next() {
            b'"' => return argument,
            b'\\' => match next() {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'x' => digit(next()) * 16 + digit(next()),
                other => other,
            },
            byte => byte,
        });
    }
}
