//! The two ends of one key's copy.

use super::pipeline::request;
use super::source::{Source, Stop};
use super::target::Target;
use crate::migrate::key::Key;
use crate::resp::{OwnedRequest, Reply};

#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub source: &'a Source,
    pub target: &'a Target,
    pub key: &'a Key,
    /// What the copy is called.
    pub name: &'a [u8],
}

impl Route<'_> {
    /// Runs `command key rest...` on the source.
    pub async fn read(&self, command: &str, rest: &[&[u8]]) -> Result<Reply, Stop> {
        let [reply] = self.source.read(self.key, [request(command, &self.key.name, rest)]).await?;
        Ok(reply)
    }

    pub async fn write(&self, requests: Vec<OwnedRequest>) -> Result<(), Stop> {
        Ok(self.target.write(self.key, requests).await?)
    }

    /// `command name rest...`, for the target.
    pub fn request(&self, command: &str, rest: &[&[u8]]) -> OwnedRequest {
        request(command, self.name, rest)
    }
}
