//! Values that several subcommands take.

use std::ffi::OsStr;
use std::fmt::Display;
use std::net::SocketAddr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Args, Command};

use crate::config::{self, Config};
use crate::net::ListenAddress;

/// Where a proxy accepts connections.
#[derive(Args, Clone)]
pub struct Addresses {
    /// Where clients connect: host:port, tls://host:port or unix:/path; may be repeated [default: 127.0.0.1:6380]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<ListenAddress>,

    /// Where the dashboard and the metrics are served [default: 127.0.0.1:6390]
    #[arg(long, value_name = "ADDR|off", value_parser = |text: &str| config::parse_http(text).map(Http))]
    http: Option<Http>,
}

#[derive(Clone, Copy)]
struct Http(Option<SocketAddr>);

impl Addresses {
    pub fn apply(&self, config: &mut Config) {
        if !self.listen.is_empty() {
            config.listen.clone_from(&self.listen);
        }
        if let Some(Http(address)) = self.http {
            config.http = address;
        }
    }
}

/// Parses a value that may hold a password. clap's own errors would repeat it.
#[derive(Clone)]
pub struct Confidential<T, E>(pub fn(&str) -> Result<T, E>);

impl<T: Clone + Send + Sync + 'static, E: Clone + Display + 'static> TypedValueParser for Confidential<T, E> {
    type Value = T;

    fn parse_ref(&self, command: &Command, argument: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let refuse = |problem: &dyn Display| {
            let name = argument.map(Arg::to_string).unwrap_or_default();
            command.clone().error(ErrorKind::ValueValidation, format!("invalid value for '{name}': {problem}"))
        };
        (self.0)(value.to_str().ok_or_else(|| refuse(&"it is not UTF-8"))?).map_err(|problem| refuse(&problem))
    }
}
