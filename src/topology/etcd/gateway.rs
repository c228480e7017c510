//! One member of etcd: HTTP connections to it, and the token that it gave this process.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::messages::{Login, Refusal};
use crate::net::{Dialer, Endpoint, Secret};

const MAX_IDLE: usize = 4;
const LARGEST_REPLY: usize = 64 << 20;

/// How much of a reply that is not etcd's goes into an error.
const EXCERPT: usize = 160;

type Connection = SendRequest<Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request was not sent.
    #[error("{0}")]
    Unreachable(String),
    /// It may have been carried out, and asking again may work.
    #[error("{0}")]
    Unsettled(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
}

pub struct Gateway {
    endpoint: Endpoint,
    dialer: Dialer,
    runtime: Handle,
    idle: Mutex<Vec<Connection>>,
    token: Mutex<Option<Secret>>,
    has_answered: AtomicBool,
}

/// The messages of a streaming method. Dropping it ends the stream.
pub struct Messages {
    body: Incoming,
    buffer: Vec<u8>,
    _connection: Connection,
}

impl Gateway {
    pub fn new(endpoint: Endpoint, dialer: Dialer) -> Self {
        Self {
            endpoint,
            dialer,
            runtime: Handle::current(),
            idle: Mutex::default(),
            token: Mutex::default(),
            has_answered: AtomicBool::new(false),
        }
    }

    /// Logs in only when etcd asks for it, which covers a token that expired and authentication being turned on or off.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, request: &Value) -> Result<T, Failure> {
        let token = self.token.lock().clone();
        match self.exchange(method, request, token).await {
            Err(Failure::Unauthorized(cause)) => {
                let Some(user) = &self.endpoint.user else {
                    return Err(Failure::Unauthorized(format!("{cause}; set etcd.user and etcd.password")));
                };
                let token = self.log_in(user).await?;
                self.token.lock().clone_from(&token);
                self.exchange(method, request, token).await
            }
            outcome => outcome,
        }
    }

    /// Uses the token of the latest call.
    pub async fn stream(&self, method: &str, request: &Value) -> Result<Messages, Failure> {
        let token = self.token.lock().clone();
        let (connection, response) = self.send(method, request, token).await?;
        Ok(Messages { body: response.into_body(), buffer: Vec::new(), _connection: connection })
    }

    /// For when one connection has hung, as the others then probably would.
    pub fn hang_up(&self) {
        self.idle.lock().clear();
    }

    async fn log_in(&self, user: &str) -> Result<Option<Secret>, Failure> {
        let password = self.endpoint.password.as_ref().map_or("", Secret::expose);
        match self.exchange("auth/authenticate", &json!({"name": user, "password": password}), None).await {
            Ok(Login { token }) => Ok(Some(token.into())),
            Err(Failure::Refused(cause)) if cause.contains("authentication is not enabled") => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        method: &str,
        request: &Value,
        token: Option<Secret>,
    ) -> Result<T, Failure> {
        let (connection, response) = self.send(method, request, token).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LARGEST_REPLY).collect().await.map_err(unsettled)?.to_bytes();
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
        drop(idle);
        decode(status, &body)
    }

    async fn send(
        &self,
        method: &str,
        request: &Value,
        token: Option<Secret>,
    ) -> Result<(Connection, Response<Incoming>), Failure> {
        let mut head = Request::post(format!("/v3/{method}"))
            .header(HOST, self.endpoint.host.to_string())
            .header(CONTENT_TYPE, "application/json")
            // A member that is cut off from the rest then refuses calls and ends watches, rather than sit on them.
            .header("grpc-metadata-hasleader", "true");
        if let Some(token) = token {
            head = head.header(AUTHORIZATION, token.expose());
        }
        let request = head.body(request.to_string().into()).map_err(|error| Failure::Refused(error.to_string()))?;
        let mut connection = self.connection().await?;
        let response = connection.send_request(request).await.map_err(|error| self.hung_up(&error))?;
        self.has_answered.store(true, Relaxed);
        Ok((connection, response))
    }

    /// etcd hangs up without a word on a client that speaks no TLS, or that has no certificate it trusts.
    fn hung_up(&self, error: &hyper::Error) -> Failure {
        match self.endpoint.tls {
            _ if self.has_answered.load(Relaxed) => unsettled(error),
            true => unsettled("it hung up; if it wants a client certificate, set etcd.tls.cert and etcd.tls.key"),
            false => unsettled("it hung up; if it speaks TLS, set etcd.tls"),
        }
    }

    async fn connection(&self) -> Result<Connection, Failure> {
        loop {
            let Some(mut connection) = self.idle.lock().pop() else { break };
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        // A socket belongs to the runtime that opened it, and the caller's may be a busy worker's, or about to end.
        let (dialer, endpoint) = (self.dialer.clone(), self.endpoint.clone());
        let opened = self.runtime.spawn(async move {
            let stream = dialer.connect(&endpoint).await?;
            let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(std::io::Error::other)?;
            tokio::spawn(driver);
            Ok(connection)
        });
        let opened: std::io::Result<Connection> = opened.await.unwrap_or_else(|error| Err(error.into()));
        opened.map_err(|error| Failure::Unreachable(error.to_string()))
    }
}

impl Messages {
    /// Cancelling it loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                return decode(StatusCode::OK, self.buffer.drain(..=end).as_slice());
            }
            if self.buffer.len() > LARGEST_REPLY {
                return Err(unsettled("its reply is too large"));
            }
            let frame = self.body.frame().await.ok_or_else(|| unsettled("it ended the stream"))?.map_err(unsettled)?;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

fn decode<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T, Failure> {
    if status.is_success()
        && let Ok(reply) = serde_json::from_slice(body)
    {
        return Ok(reply);
    }
    if let Ok(refusal) = serde_json::from_slice(body) {
        return Err(classify(refusal));
    }
    // A successful reply may hold the record, and with it the nodes' passwords.
    if status.is_success() {
        return Err(Failure::Refused("its reply is not that of etcd 3.4 or later".into()));
    }
    let excerpt = String::from_utf8_lossy(&body[..body.len().min(EXCERPT)]);
    let cause = format!("HTTP {status}: {}", excerpt.trim().escape_debug());
    Err(match status {
        StatusCode::NOT_FOUND => {
            Failure::Refused(format!("{cause}; it must be etcd 3.4 or later, with its gateway on"))
        }
        _ if status.is_server_error() => Failure::Unsettled(cause),
        _ => Failure::Refused(cause),
    })
}

fn classify(refusal: Refusal) -> Failure {
    const CANCELLED: u32 = 1;
    const UNKNOWN: u32 = 2;
    const DEADLINE_EXCEEDED: u32 = 4;
    const NOT_FOUND: u32 = 5;
    const PERMISSION_DENIED: u32 = 7;
    const INTERNAL: u32 = 13;
    const UNAVAILABLE: u32 = 14;
    const UNAUTHENTICATED: u32 = 16;
    /// No token, and a token from before users or roles were last edited. Neither has a code of its own.
    const NEEDS_LOGIN: [&str; 3] = ["user name is empty", "revision of auth store is old", "revision in header is old"];

    match refusal {
        Refusal::Streamed { error } => classify(*error),
        Refusal::Plain { code, message } => match code {
            _ if NEEDS_LOGIN.iter().any(|sign| message.contains(sign)) => Failure::Unauthorized(message),
            PERMISSION_DENIED | UNAUTHENTICATED => Failure::Unauthorized(message),
            CANCELLED | UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE => Failure::Unsettled(message),
            NOT_FOUND if message.contains("lease") => Failure::NotFound(message),
            _ => Failure::Refused(message),
        },
    }
}

fn unsettled(cause: impl fmt::Display) -> Failure {
    Failure::Unsettled(cause.to_string())
}
