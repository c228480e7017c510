//! A client that hides nothing: no retries, no reconnects, no handshake.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::{SockRef, Socket};

use super::command::Command;
use super::{PATIENCE, Reply};

trait Transport: Read + Write + Send {}
impl<T: Read + Write + Send> Transport for T {}

/// One connection. A read or a write fails after [`PATIENCE`].
pub struct Client {
    stream: BufReader<Box<dyn Transport>>,
    socket: Socket,
    /// Pushes that arrived while a reply was awaited.
    pushes: VecDeque<Reply>,
}

impl Client {
    /// Connects to `host:port` or `unix:/path`.
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        expect(Self::try_connect(address), || format!("connecting to {address}"))
    }

    pub fn try_connect(address: &str) -> io::Result<Self> {
        match address.strip_prefix("unix:") {
            Some(path) => {
                let stream = UnixStream::connect(path)?;
                Self::new(SockRef::from(&stream).try_clone()?, stream)
            }
            None => Self::try_wrapped(address, |stream| stream),
        }
    }

    /// Connects over TCP and speaks through whatever `wrap` makes of the stream, such as a TLS session.
    pub fn try_wrapped<T>(address: &str, wrap: impl FnOnce(TcpStream) -> T) -> io::Result<Self>
    where
        T: Read + Write + Send + 'static,
    {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Self::new(SockRef::from(&stream).try_clone()?, wrap(stream))
    }

    fn new(socket: Socket, stream: impl Transport + 'static) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(Box::new(stream)), socket, pushes: VecDeque::new() })
    }

    /// Switches to RESP3.
    #[track_caller]
    pub fn resp3(mut self) -> Self {
        assert_eq!(*self.call("HELLO 3").field("proto"), 3);
        self
    }

    /// Sends a command and returns its reply, which may be an error.
    #[track_caller]
    pub fn call(&mut self, command: impl Command) -> Reply {
        expect(self.try_call(&command), || command.describe())
    }

    pub fn try_call(&mut self, command: impl Command) -> io::Result<Reply> {
        self.try_write(command.wire())?;
        self.try_reply()
    }

    /// Runs a command that must answer `OK`.
    #[track_caller]
    pub fn ok(&mut self, command: impl Command) {
        assert_eq!(self.call(&command), "OK", "{}", command.describe());
    }

    /// Runs a command that must fail with an error that starts with `prefix`, and returns the error.
    #[track_caller]
    pub fn fails(&mut self, command: impl Command, prefix: &str) -> String {
        match self.call(&command) {
            Reply::Error(text) if text.starts_with(prefix) => text,
            other => panic!("{}: expected -{prefix}, got {other:?}", command.describe()),
        }
    }

    /// Writes all the commands at once, then reads a reply for each.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Reply> {
        let requests: Vec<_> = commands.into_iter().map(|command| command.wire()).collect();
        self.write(requests.concat());
        expect(requests.iter().map(|_| self.try_reply()).collect(), || "reading a pipeline's replies".into())
    }

    /// A field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.call("INFO everything").text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// A numeric field of `INFO everything`, which must exist.
    #[track_caller]
    pub fn counter(&mut self, field: &str) -> u64 {
        let Some(Ok(count)) = self.info(field).map(|text| text.parse()) else { panic!("INFO has no number {field}") };
        count
    }

    /// Sends a command without waiting for its reply.
    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.write(command.wire());
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        expect(self.try_write(bytes), || "writing".into());
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// The next reply or push, starting with the pushes that `call` stepped over.
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        expect(self.try_read(), || "reading".into())
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        self.pushes.pop_front().map_or_else(|| Reply::read(&mut self.stream, &mut Vec::new()), Ok)
    }

    /// The bytes of the next reply or push on the wire.
    #[track_caller]
    pub fn read_wire(&mut self) -> Vec<u8> {
        let mut wire = Vec::new();
        expect(Reply::read(&mut self.stream, &mut wire), || format!("reading after \"{}\"", wire.escape_ascii()));
        wire
    }

    /// Waits for the server to hang up, and returns what it sent first.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.stream.read_to_end(&mut rest) {
            Err(error) if is_timeout(&error) => panic!("the connection is open after \"{}\"", rest.escape_ascii()),
            _ => rest,
        }
    }

    /// Whether the connection stays open and silent for `duration`.
    pub fn is_silent_for(&mut self, duration: Duration) -> bool {
        self.set_timeout(duration);
        let silent = self.pushes.is_empty() && self.stream.fill_buf().is_err_and(|error| is_timeout(&error));
        self.set_timeout(PATIENCE);
        silent
    }

    /// Sets how long a read or a write may take.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.socket.set_read_timeout(Some(timeout)).expect("a positive timeout");
        self.socket.set_write_timeout(Some(timeout)).expect("a positive timeout");
    }

    /// Closes the sending half only.
    pub fn half_close(&mut self) {
        self.socket.shutdown(Shutdown::Write).expect("the connection is open");
    }

    /// This end's `host:port`, as CLIENT LIST shows it.
    pub fn local_address(&self) -> String {
        self.socket.local_addr().ok().and_then(|address| address.as_socket()).expect("a TCP connection").to_string()
    }

    fn try_reply(&mut self) -> io::Result<Reply> {
        loop {
            match Reply::read(&mut self.stream, &mut Vec::new())? {
                push @ Reply::Push(_) => self.pushes.push_back(push),
                reply => return Ok(reply),
            }
        }
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

#[track_caller]
fn expect<T>(result: io::Result<T>, doing: impl FnOnce() -> String) -> T {
    match result {
        Ok(value) => value,
        Err(error) if is_timeout(&error) => panic!("{}: timed out", doing()),
        Err(error) => panic!("{}: {error}", doing()),
    }
}
