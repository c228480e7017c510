use std::fs;
use std::io::{self, ErrorKind};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[test]
fn addresses_show_no_credentials_and_store_them_all() {
    let cases = [
        (" cache-1:7001 ", "cache-1:7001", None),
        ("[::1]:7001", "[::1]:7001", None),
        ("redis://host/0", "host:6379", None),
        ("redis://hunter2@host:1", "host:1", Some("hunter2")),
        ("REDISS://me:p@ss/w:rd%25@[::1]", "rediss://[::1]:6379", Some("p@ss/w:rd%")),
        ("unix:///run/a@b.sock", "unix:/run/a@b.sock", None),
        ("unix://me:hunter2@/run/a@b.sock", "unix:/run/a@b.sock", Some("hunter2")),
        (
            "redis+sentinel://:hunter2@a,b:1/m?sentinel_password=hunter2",
            "redis+sentinel://a:26379,b:1/m",
            Some("hunter2"),
        ),
    ];
    for (typed, shown, expected_password) in cases {
        let address: NodeAddress = typed.parse().unwrap();
        let (NodeAddress::Direct(Endpoint { password, .. }) | NodeAddress::Sentinel(SentinelAddress { password, .. })) =
            &address;
        assert_eq!(password.as_ref().map(Secret::expose), expected_password);
        assert_eq!(address.to_string(), shown);
        assert!(!format!("{address:?} {}", address.default_name(typed)).contains("hunter2"));
        assert_eq!(serde_json::from_value::<NodeAddress>(serde_json::json!(address)).unwrap(), address);
    }
}

#[test]
fn bad_addresses_are_refused_by_cause() {
    let cases = [
        ("host", AddressError::NoPort),
        ("host:0", AddressError::BadPort),
        ("host:65536", AddressError::BadPort),
        ("::1:6379", AddressError::BadHost),
        ("a b:1", AddressError::BadHost),
        ("http://host:1", AddressError::UnknownScheme),
        ("redis://host:1/3", AddressError::Suffix),
        ("redis://:%ff@host", AddressError::BadEscape),
        ("unix:", AddressError::NoPath),
        ("redis+sentinel://host:1", AddressError::NoMaster),
        ("redis+sentinel://host:1/m?db=1", AddressError::UnknownOption),
    ];
    for (typed, cause) in cases {
        assert_eq!(typed.parse::<NodeAddress>(), Err(cause), "{typed}");
    }
}

fn bind(address: &str, reuse_port: bool) -> io::Result<Listener> {
    Listener::bind(&address.parse().unwrap(), reuse_port)
}

/// Connects to `listener` and passes a message to it.
async fn converse(dialer: &Dialer, listener: &Listener, tls: Option<&ServerTls>) -> io::Result<()> {
    let client = async {
        let mut stream = dialer.connect(&listener.address().to_string().parse().unwrap()).await?;
        stream.write_all(b"PING").await?;
        stream.flush().await?;
        stream.read_u8().await
    };
    let server = async {
        let incoming = listener.accept().await?;
        assert!(incoming.is_local());
        let mut stream = incoming.open(tls, Duration::from_secs(60)).await?;
        assert_eq!(&stream.read_u32().await?.to_be_bytes(), b"PING");
        stream.write_u8(b'+').await?;
        stream.flush().await?;
        assert_eq!(stream.read(&mut [0]).await?, 0, "a peer that just closes is a clean end");
        Ok(())
    };
    let (client, server) = tokio::join!(client, server);
    client.and(server)
}

fn dialer(tls: ClientTlsSettings) -> Dialer {
    Dialer::new(&DialSettings { connect_timeout: Duration::from_secs(30), tls, ..DialSettings::default() }).unwrap()
}

#[tokio::test]
async fn a_port_is_shared_only_when_both_sides_ask() {
    let first = bind("127.0.0.1:0", true).unwrap();
    let address = first.address().to_string();
    assert_eq!(bind(&address, false).unwrap_err().kind(), ErrorKind::AddrInUse);
    let second = bind(&address, true).unwrap();
    drop(first);
    converse(&dialer(ClientTlsSettings::default()), &second, None).await.unwrap();
}

#[tokio::test]
async fn a_stale_socket_file_is_replaced_but_a_live_one_or_another_file_is_not() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("proxy.sock");
    let address = format!("unix:{}", path.display());

    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let listener = bind(&address, false).unwrap();
    converse(&Dialer::default(), &listener, None).await.unwrap();
    assert_eq!(bind(&address, false).unwrap_err().kind(), ErrorKind::AddrInUse);

    let successor = bind(&address, true).unwrap();
    drop(listener);
    converse(&Dialer::default(), &successor, None).await.unwrap();
    drop(successor);
    assert!(!path.exists());

    fs::write(&path, "precious").unwrap();
    assert_eq!(bind(&address, true).unwrap_err().kind(), ErrorKind::AlreadyExists);
}

/// A new authority, and a certificate for 127.0.0.1 that it signed.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Certificates {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();

        let directory = TempDir::new().unwrap();
        for (name, pem) in [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(directory.path().join(name), pem).unwrap();
        }
        Certificates(directory)
    }

    fn server(&self) -> ServerTlsSettings {
        ServerTlsSettings { cert: self.0.path().join("cert"), key: self.0.path().join("key"), client_ca: None }
    }

    fn trusted(&self) -> ClientTlsSettings {
        ClientTlsSettings { ca: Some(self.0.path().join("ca")), ..ClientTlsSettings::default() }
    }
}

#[tokio::test]
async fn a_server_is_verified_unless_that_is_turned_off() {
    let certificates = Certificates::new();
    let (listener, tls) = (bind("tls://127.0.0.1:0", false).unwrap(), ServerTls::load(&certificates.server()).unwrap());
    let attempt = async |settings| converse(&dialer(settings), &listener, Some(&tls)).await;

    attempt(certificates.trusted()).await.unwrap();
    attempt(ClientTlsSettings { verify: false, ..ClientTlsSettings::default() }).await.unwrap();
    for distrustful in [
        ClientTlsSettings::default(),
        ClientTlsSettings { ca: Some(certificates.server().cert), ..certificates.trusted() },
    ] {
        assert!(attempt(distrustful).await.unwrap_err().to_string().contains("certificate"));
    }
}

#[tokio::test]
async fn with_a_client_authority_only_its_clients_get_in() {
    let (ours, theirs) = (Certificates::new(), Certificates::new());
    let tls = ServerTls::load(&ServerTlsSettings { client_ca: ours.trusted().ca, ..ours.server() }).unwrap();
    let listener = bind("tls://127.0.0.1:0", false).unwrap();
    let showing =
        |ServerTlsSettings { cert, key, .. }| ClientTlsSettings { cert: Some(cert), key: Some(key), ..ours.trusted() };

    converse(&dialer(showing(ours.server())), &listener, Some(&tls)).await.unwrap();
    converse(&dialer(showing(theirs.server())), &listener, Some(&tls)).await.unwrap_err();
    converse(&dialer(ours.trusted()), &listener, Some(&tls)).await.unwrap_err();
}

#[tokio::test]
async fn a_replaced_certificate_reaches_every_clone() {
    let (old, new) = (Certificates::new(), Certificates::new());
    let (listener, tls) = (bind("tls://127.0.0.1:0", false).unwrap(), ServerTls::load(&old.server()).unwrap());
    let client = dialer(old.trusted());

    tls.clone().replace(&ServerTls::load(&new.server()).unwrap());
    converse(&client, &listener, Some(&tls)).await.unwrap_err();
    client.clone().replace(&dialer(new.trusted()));
    converse(&client, &listener, Some(&tls)).await.unwrap();
}

#[test]
fn unusable_certificate_files_are_named() {
    let (one, other) = (Certificates::new(), Certificates::new());
    let load = |cert, key| ServerTls::load(&ServerTlsSettings { cert, key, client_ca: None }).unwrap_err();
    assert!(matches!(load(one.server().cert, other.server().key), TlsError::BadPair { .. }));
    assert!(matches!(load(one.server().key, one.server().key), TlsError::NoCertificate(_)));
    assert!(matches!(load(one.server().cert, one.server().cert), TlsError::NoKey(_)));
    assert!(matches!(load(one.0.path().join("absent"), one.server().key), TlsError::Unreadable { .. }));
}

#[tokio::test]
async fn a_handshake_that_gets_no_answer_times_out() {
    let silent = bind("tls://127.0.0.1:0", false).unwrap();
    let settings = DialSettings { connect_timeout: Duration::from_millis(20), ..DialSettings::default() };
    let endpoint = silent.address().to_string().parse().unwrap();
    assert_eq!(Dialer::new(&settings).unwrap().connect(&endpoint).await.unwrap_err().kind(), ErrorKind::TimedOut);
}
