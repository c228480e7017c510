//! TLS and Unix sockets, towards clients and towards nodes.

use std::sync::Arc;
use std::{fs, io};

use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{MB, assert_served, wait_until_served};
use crate::support::wait::MOMENT;
use crate::support::{Certificates, Client, Fleet, Port, Proxy, Redis, Signal, eventually};

impl Certificates {
    fn identity(&self) -> String {
        format!("cert: {}, key: {}", self.path("cert"), self.path("key"))
    }

    fn overwrite(&self, name: &str, from: &Self) {
        fs::copy(from.path(name), self.path(name)).unwrap();
    }

    /// A client that trusts this authority, and has had a PING answered.
    fn connect(&self, proxy: &Proxy, identity: Option<&Self>) -> io::Result<Client> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca")).unwrap()).unwrap();
        #[expect(deprecated, reason = "the proxy is built with one provider, so there is none to choose")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let chain = vec![CertificateDer::from_pem_file(own.path("cert")).unwrap()];
                builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(own.path("key")).unwrap()).unwrap()
            }
        };
        let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut client = Client::try_wrapped(&address(proxy), |tcp| StreamOwned::new(session, tcp))?;
        assert_eq!(client.try_call("PING")?, "PONG");
        Ok(client)
    }

    /// A server that also listens for TLS on `port`, and there wants a certificate from this authority.
    fn node(&self, port: &Port) -> Redis {
        let [cert, key, ca] = ["cert", "key", "ca"].map(|name| self.path(name));
        let port = port.to_string();
        Redis::with(&["--tls-port", &port, "--tls-cert-file", &cert, "--tls-key-file", &key, "--tls-ca-cert-file", &ca])
    }
}

fn address(proxy: &Proxy) -> String {
    format!("127.0.0.1:{}", proxy.port())
}

fn over_tls(settings: &str) -> Fleet {
    Fleet::with(1, &format!("listen: ['tls://127.0.0.1:0', '127.0.0.1:0']\nworkers: 1\ntls: {{{settings}}}"))
}

/// Values larger than every buffer on the way, a long pipeline, and each kind of link.
fn exercise(client: &mut Client) {
    let value = "0123456789".repeat(MB);
    client.ok(["SET", "big", &value]);
    assert!(client.call("GET big").bytes() == value.as_bytes());
    assert_eq!(client.pipeline(["INCR count"; 2000])[1999], 2000);
    assert!(client.call("BLPOP nothing 0.01").is_null());
    assert_eq!(client.call("SUBSCRIBE news").texts(), ["subscribe", "news", "1"]);
}

#[test]
fn clients_are_served_over_tls_while_others_stall_or_speak_in_the_clear() {
    let own = Certificates::new();
    let fleet = over_tls(&own.identity());
    let _silent = Client::connect(&address(&fleet.proxy));
    assert!(Client::connect(&address(&fleet.proxy)).try_call("SET clear text").is_err());
    exercise(&mut own.connect(&fleet.proxy, None).unwrap());
    assert_eq!(Client::connect(&fleet.proxy.listen_address(1)).call("EXISTS big clear"), 1);
}

#[test]
fn a_tls_client_that_half_closes_without_a_goodbye_gets_its_replies() {
    let own = Certificates::new();
    let fleet = over_tls(&own.identity());
    let mut client = own.connect(&fleet.proxy, None).unwrap();
    fleet.nodes[0].freeze();
    client.send("INCR count");
    client.half_close();
    assert!(client.is_silent_for(MOMENT));
    fleet.nodes[0].thaw();
    assert_eq!(client.read(), 1);
}

#[test]
fn with_a_client_authority_only_its_certificates_get_in() {
    let (own, clients, strangers) = (Certificates::new(), Certificates::new(), Certificates::new());
    let fleet = over_tls(&format!("{}, client_ca: {}", own.identity(), clients.path("ca")));
    assert!(own.connect(&fleet.proxy, None).is_err());
    assert!(own.connect(&fleet.proxy, Some(&strangers)).is_err());
    assert_served(&mut own.connect(&fleet.proxy, Some(&clients)).unwrap());
}

#[test]
fn a_reload_changes_the_certificate_unless_its_key_does_not_fit() {
    let (files, old, new) = (Certificates::new(), Certificates::new(), Certificates::new());
    ["cert", "key"].iter().for_each(|name| files.overwrite(name, &old));
    let fleet = over_tls(&files.identity());
    let mut client = old.connect(&fleet.proxy, None).unwrap();

    files.overwrite("cert", &new);
    assert!(client.fails("PROXY RELOAD", "ERR").contains(&files.path("key")));
    old.connect(&fleet.proxy, None).unwrap();

    files.overwrite("key", &new);
    fleet.proxy.signal(Signal::HUP);
    eventually("the new certificate is shown", || new.connect(&fleet.proxy, None).is_ok());
    assert!(old.connect(&fleet.proxy, None).is_err());
    assert_served(&mut client);
}

#[test]
fn nodes_are_reached_over_tls_with_a_client_certificate() {
    let (own, port) = (Certificates::new(), Port::reserve());
    let mut node = own.node(&port);
    let settings = format!("node_tls: {{ca: {}, {}}}", own.path("ca"), own.identity());
    let proxy = Proxy::over([format!("rediss://{}", port.address())]).yaml(&settings).start();
    exercise(&mut proxy.client());
    node.restart();
    wait_until_served(&mut proxy.client(), "k");
}

#[test]
fn a_node_that_cannot_be_verified_is_not_used_until_a_reload_trusts_it() {
    let (own, other, port) = (Certificates::new(), Certificates::new(), Port::reserve());
    let _node = own.node(&port);
    let settings = |trust: &str| format!("node_tls: {{{trust}{}}}", own.identity());
    let (right, wrong) = (format!("ca: {}, ", own.path("ca")), format!("ca: {}, ", other.path("ca")));
    for (host, distrust, trust) in
        [("127.0.0.1", "", &*right), ("127.0.0.1", &*wrong, &*right), ("localhost", &*right, "verify: false, ")]
    {
        let mut proxy = Proxy::over([format!("rediss://{host}:{port}")]).yaml(&settings(distrust)).start();
        let mut client = proxy.client();
        assert!(client.fails("GET k", "NODEDOWN").contains("certificate"));
        proxy.rewrite(&settings(trust));
        client.ok("PROXY RELOAD");
        wait_until_served(&mut client, "k");
    }
}

#[test]
fn unix_sockets_work_on_both_sides_and_the_proxy_removes_its_own() {
    let directory = TempDir::new().unwrap();
    let [front, back] = ["front", "back"].map(|name| directory.path().join(name).display().to_string());
    let mut node = Redis::with(&["--unixsocket", &back, "--requirepass", "pw"]);
    let mut proxy = Proxy::over([format!("unix://default:pw@{back}")]).yaml(&format!("listen: unix:{front}")).start();
    exercise(&mut proxy.client());
    node.restart();
    proxy.restart();
    assert_served(&mut proxy.client());

    proxy.signal(Signal::TERM);
    assert!(proxy.wait().success());
    assert!(!fs::exists(front).unwrap());
}
