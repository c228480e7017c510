//! Who may see key names. The rules follow those of `PROXY HOTKEYS`, with HTTP Basic in the place of `AUTH`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio::time::sleep;

use super::Site;
use crate::admin::Admin;
use crate::config::Config;
use crate::session::User;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Log in as a user with `admin: true`.")]
    NoLogin,
    /// An unknown name, a wrong password or a user who is no admin: the caller does not learn which.
    #[error("That is not the name and password of a user with `admin: true`.")]
    BadLogin,
    #[error(
        "Without a password, the dashboard is shown only on the proxy's own machine. \
         Add a user with a password and `admin: true` under `users`, or set `protected_mode: false`."
    )]
    Remote,
    #[error(
        "Without a password, the dashboard is shown only at an IP address, localhost or a name with no dot. \
         Use one of those, or add a user with a password and `admin: true` under `users`."
    )]
    ForeignHost,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="ringway", charset="UTF-8""#)];
        match self {
            Self::NoLogin | Self::BadLogin => {
                (StatusCode::UNAUTHORIZED, challenge, format!("{self}\n")).into_response()
            }
            Self::Remote | Self::ForeignHost => (StatusCode::FORBIDDEN, format!("{self}\n")).into_response(),
        }
    }
}

pub async fn require(
    State(site): State<Arc<Site>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let Err(refusal) = admit(&site.admin, peer.ip(), request.headers()).await else {
        return next.run(request).await;
    };
    let mut response = refusal.into_response();
    // A browser holds a challenge back from the page while it prompts, and the page would take that for an outage.
    if request.headers().contains_key("x-requested-with") {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    response
}

/// An address that keeps giving wrong logins gets its refusals ever later, here and on the Redis port alike.
pub async fn admit(admin: &Admin, peer: IpAddr, headers: &HeaderMap) -> Result<(), Refusal> {
    let verdict = check(&admin.config(), peer, headers);
    if verdict == Err(Refusal::BadLogin) {
        sleep(admin.proxy.failed_logins().record(Some(peer), Instant::now())).await;
    }
    verdict
}

fn check(config: &Config, peer: IpAddr, headers: &HeaderMap) -> Result<(), Refusal> {
    if !config.users.is_empty() && identify(&config.users, headers)?.password.is_some() {
        Ok(())
    } else if config.protected_mode && !peer.to_canonical().is_loopback() {
        Err(Refusal::Remote)
    } else if !headers.get_all(header::HOST).iter().all(|host| cannot_be_rebound(host.as_bytes())) {
        Err(Refusal::ForeignHost)
    } else {
        Ok(())
    }
}

fn identify<'a>(users: &'a [User], headers: &HeaderMap) -> Result<&'a User, Refusal> {
    let value = headers.get(header::AUTHORIZATION).ok_or(Refusal::NoLogin)?;
    let basic = value.to_str().ok().and_then(|value| value.split_once(' '));
    let encoded = basic.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic")).ok_or(Refusal::BadLogin)?.1;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).map_err(|_| Refusal::BadLogin)?;
    let mut parts = decoded.splitn(2, |&byte| byte == b':');
    let (name, password) = parts.next().zip(parts.next()).ok_or(Refusal::BadLogin)?;
    // Every user is compared in full, so that the time taken does not tell which names exist.
    let fits = |user: &User| {
        let is_named = bool::from(user.name.as_bytes().ct_eq(name));
        is_named & user.password.as_ref().is_none_or(|secret| secret.matches(password)) & user.admin
    };
    users.iter().fold(None, |found, user| if fits(user) { Some(user) } else { found }).ok_or(Refusal::BadLogin)
}

/// A web site can point its own name at this machine, and the operator's browser then lets it read the answers. The
/// request still carries that name, and no site can own one of these.
fn cannot_be_rebound(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let host = authority.host();
        host.starts_with('[') || !host.contains('.') || host.ends_with(".localhost") || host.parse::<Ipv4Addr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: &str = "127.0.0.1";
    const ELSEWHERE: &str = "192.0.2.1";

    fn verdict(yaml: &str, peer: &str, host: &str, login: Option<&str>) -> Result<(), Refusal> {
        let config = Config::parse(&format!("nodes: [127.0.0.1:1]\n{yaml}")).unwrap();
        let mut headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
        let basic = |login| format!("Basic {}", BASE64_STANDARD.encode(login)).parse().unwrap();
        headers.extend(login.map(|login| (header::AUTHORIZATION, basic(login))));
        check(&config, peer.parse().unwrap(), &headers)
    }

    #[test]
    fn protected_mode_keeps_an_open_dashboard_local() {
        for peer in [HERE, "::1", "::ffff:127.0.0.1"] {
            assert_eq!(verdict("", peer, "localhost", None), Ok(()));
        }
        assert_eq!(verdict("", ELSEWHERE, "localhost", None), Err(Refusal::Remote));
        assert_eq!(verdict("protected_mode: false", ELSEWHERE, "192.0.2.2:6390", None), Ok(()));
    }

    #[test]
    fn an_open_dashboard_answers_only_to_names_that_no_site_can_own() {
        for host in ["localhost:6390", "127.0.0.1", "[::1]:6390", "proxy:6390", "ringway.localhost"] {
            assert_eq!(verdict("", HERE, host, None), Ok(()), "{host}");
        }
        for host in ["site.example:6390", "127.0.0.1.example", "localhost.example", "localhost@site.example", ""] {
            assert_eq!(verdict("protected_mode: false", HERE, host, None), Err(Refusal::ForeignHost), "{host}");
        }
    }

    #[test]
    fn an_admins_password_opens_it_from_anywhere() {
        let users = "users: [{name: ops, password: 'a:b', admin: true}]";
        assert_eq!(verdict(users, ELSEWHERE, "site.example", Some("ops:a:b")), Ok(()));
    }

    #[test]
    fn an_admin_without_a_password_counts_as_no_login() {
        let users = "users: [{name: default, admin: true}]";
        assert_eq!(verdict(users, HERE, "localhost", Some("default:")), Ok(()));
        assert_eq!(verdict(users, ELSEWHERE, "localhost", Some("default:x")), Err(Refusal::Remote));
        assert_eq!(verdict(users, HERE, "site.example", Some("default:x")), Err(Refusal::ForeignHost));
    }
}
