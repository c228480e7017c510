//! A plain connection to a node, for work that is not a client's: probes, copies and subscriptions.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Info;
use super::handshake::{self, Handshake, HelloReply};
use crate::net::{Dialer, Endpoint, Stream};
use crate::resp::{BadReply, Frame, Reply, ReplyScanner, write};

const READ_SIZE: usize = 64 * 1024;

/// Past this many bytes of pushes that nobody took, the connection fails rather than grow.
const PUSH_BACKLOG: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// The connection is of no more use.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The connection is of no more use.
    #[error("no reply within {0:?}")]
    Timeout(Duration),
    /// The node answered with this error.
    #[error("{0}")]
    Refused(String),
}

impl From<BadReply> for ControlError {
    fn from(error: BadReply) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, error).into()
    }
}

pub struct Control {
    stream: Stream,
    hello: HelloReply,
    timeout: Duration,
    output: Vec<u8>,
    input: Vec<u8>,
    /// How much of `input` has been handed out.
    taken: usize,
    scanner: ReplyScanner,
    pushes: Vec<Reply>,
    push_bytes: usize,
}

impl Control {
    /// Connects to the server that Sentinel names, unless it is no primary.
    pub(super) async fn connect_to_primary(
        dialer: &Dialer,
        primary: &Endpoint,
        handshake: &Handshake,
        timeout: Duration,
    ) -> Result<Self, ControlError> {
        let control = Self::connect_to(dialer, primary, handshake, timeout).await?;
        if !control.is_primary() {
            return Err(ControlError::Refused(format!("Sentinel names {primary}, which is not a primary")));
        }
        Ok(control)
    }

    /// `timeout` bounds each wait for progress.
    pub async fn connect_to(
        dialer: &Dialer,
        endpoint: &Endpoint,
        handshake: &Handshake,
        timeout: Duration,
    ) -> Result<Self, ControlError> {
        let mut control = Self {
            stream: dialer.connect(endpoint).await?,
            hello: HelloReply::default(),
            timeout,
            output: Vec::new(),
            input: Vec::new(),
            taken: 0,
            scanner: ReplyScanner::default(),
            pushes: Vec::new(),
            push_bytes: 0,
        };
        let replies = handshake.write(endpoint, &mut control.output);
        control.flush().await?;
        for index in 0..replies {
            let reply = control.read().await?;
            if let Some(error) = reply.frame().error() {
                return Err(ControlError::Refused(handshake::refusal(error)));
            }
            if index == 0 {
                control.hello = HelloReply::read(reply.frame());
            }
        }
        Ok(control)
    }

    /// The connection's `CLIENT ID` on the node.
    pub fn id(&self) -> i64 {
        self.hello.id
    }

    /// Whether the node was a primary when the connection was made.
    pub fn is_primary(&self) -> bool {
        self.hello.is_primary
    }

    pub fn is_cluster(&self) -> bool {
        self.hello.is_cluster
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Runs one command. An error reply comes back as [`ControlError::Refused`].
    pub async fn call<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) -> Result<Reply, ControlError> {
        let reply = self.exchange(args).await?;
        match reply.frame().error() {
            Some(error) => Err(ControlError::Refused(String::from_utf8_lossy(error).into_owned())),
            None => Ok(reply),
        }
    }

    /// Like [`Self::call`], for what a node may forbid: an error reply comes back as `None`.
    pub async fn ask<A>(&mut self, args: impl IntoIterator<Item = A>) -> Result<Option<Reply>, ControlError>
    where
        A: AsRef<[u8]>,
    {
        Ok(Some(self.exchange(args).await?).filter(|reply| reply.frame().error().is_none()))
    }

    /// Like [`Self::call`], but an error reply is a reply.
    pub async fn exchange<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) -> Result<Reply, ControlError> {
        self.queue(args);
        self.flush().await?;
        self.read().await
    }

    /// The same for one request in wire form.
    pub async fn send(&mut self, request: &[u8]) -> Result<Reply, ControlError> {
        self.output.extend_from_slice(request);
        self.flush().await?;
        self.read().await
    }

    /// One section of `INFO`, or `None` if the node refuses.
    pub async fn info(&mut self, section: &str) -> Result<Option<Info>, ControlError> {
        Ok(self.ask(["INFO", section]).await?.map(|text| Info::parse(text.frame().bytes().unwrap_or_default())))
    }

    /// `None` if the node has no such setting, or refuses.
    pub async fn setting(&mut self, name: &str) -> Result<Option<String>, ControlError> {
        let reply = self.ask(["CONFIG", "GET", name]).await?;
        Ok(reply.and_then(|reply| Some(reply.frame().field(name)?.text()?.into())))
    }

    /// Adds a command to those that [`Self::flush`] sends.
    pub fn queue<A: AsRef<[u8]>>(&mut self, args: impl IntoIterator<Item = A>) {
        write::request(&mut self.output, args);
    }

    pub async fn flush(&mut self) -> Result<(), ControlError> {
        let limit = self.timeout;
        let output = std::mem::take(&mut self.output);
        for chunk in output.chunks(1 << 20) {
            timeout(limit, self.stream.write_all(chunk)).await.map_err(|_| ControlError::Timeout(limit))??;
        }
        Ok(timeout(limit, self.stream.flush()).await.map_err(|_| ControlError::Timeout(limit))??)
    }

    /// The next reply, which may be an error reply. Pushes before it are kept for [`Self::take_pushes`].
    pub async fn read(&mut self) -> Result<Reply, ControlError> {
        loop {
            let limit = self.timeout;
            match self.buffered()? {
                Some(push) if push.frame().is_push() => {
                    self.push_bytes += push.frame().raw().len();
                    if self.push_bytes > PUSH_BACKLOG {
                        return Err(io::Error::other("the node sent more pushes than could be kept").into());
                    }
                    self.pushes.push(push);
                }
                Some(reply) => return Ok(reply),
                None => timeout(limit, self.fill()).await.map_err(|_| ControlError::Timeout(limit))??,
            }
        }
    }

    /// Waits, without a limit, for whatever the node sends next, push or reply. Cancelling it loses nothing.
    pub async fn listen(&mut self) -> Result<Reply, ControlError> {
        loop {
            match self.buffered()? {
                Some(reply) => return Ok(reply),
                None => self.fill().await?,
            }
        }
    }

    /// The pushes that [`Self::read`] has passed over.
    pub fn take_pushes(&mut self) -> Vec<Reply> {
        self.push_bytes = 0;
        std::mem::take(&mut self.pushes)
    }

    /// The greeted socket, for a link to take over. Nothing may be in flight.
    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    fn buffered(&mut self) -> Result<Option<Reply>, BadReply> {
        let rest = &self.input[self.taken..];
        Ok(self.scanner.scan(rest)?.map(|len| {
            self.taken += len;
            Frame::new(&rest[..len]).to_reply()
        }))
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.input.drain(..self.taken);
        self.taken = 0;
        if self.input.is_empty() {
            self.input.shrink_to(4 * READ_SIZE);
        }
        // It starts small, since thousands of links may be in their handshakes at once.
        self.input.reserve(self.input.capacity().clamp(1024, READ_SIZE));
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the node closed the connection")),
            _ => Ok(()),
        }
    }
}
