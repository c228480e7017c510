//! Nodes whose primary is whichever server Sentinel names.

use std::io;
use std::time::Duration;

use super::{Control, ControlError, Greeting};
use crate::net::{Dialer, Endpoint, SentinelAddress};

/// Asks each Sentinel in turn for the primary, and connects to the first answer that really is one.
pub(super) async fn connect(
    dialer: &Dialer,
    watched: &SentinelAddress,
    greeting: &Greeting,
    timeout: Duration,
) -> Result<Control, ControlError> {
    let mut failure = io::Error::other("no Sentinel is configured").into();
    for sentinel in &watched.sentinels {
        let attempt = async {
            let primary = ask(dialer, watched, sentinel, timeout).await?;
            let control = Control::connect_to(dialer, &primary, greeting, timeout).await?;
            if !control.is_primary() {
                return Err(ControlError::Refused(format!("Sentinel names {primary}, which is not a primary")));
            }
            Ok(control)
        };
        match attempt.await {
            Ok(control) => return Ok(control),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn ask(
    dialer: &Dialer,
    watched: &SentinelAddress,
    sentinel: &Endpoint,
    timeout: Duration,
) -> Result<Endpoint, ControlError> {
    let mut control = Control::connect_to(dialer, sentinel, &Greeting::default(), timeout).await?;
    let reply = control.call(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", &watched.master]).await?;
    let part = |index| reply.frame().item(index).and_then(|part| part.text());
    let (Some(host), Some(Ok(port))) = (part(0), part(1).map(str::parse)) else {
        return Err(ControlError::Refused(format!("Sentinel {sentinel} knows no primary called {}", watched.master)));
    };
    Ok(watched.primary(host, port))
}
