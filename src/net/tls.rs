//! Certificates and handshakes, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use arc_swap::ArcSwap;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::stream::{Plain, Stream};

/// A client that connects and says nothing must not keep its place for ever.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The PEM files for TLS towards clients.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerTlsSettings {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, a client must show a certificate that this authority signed.
    pub client_ca: Option<PathBuf>,
}

/// The PEM files for TLS towards servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTlsSettings {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A certificate to show to servers that ask for one; it needs `key`.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub verify: bool,
}

impl Default for ClientTlsSettings {
    fn default() -> ClientTlsSettings {
        ClientTlsSettings { ca: None, cert: None, key: None, verify: true }
    }
}

/// Why TLS could not be set up. It never quotes a file's contents.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{0} holds no certificate in PEM form")]
    NoCertificate(PathBuf),
    #[error("{0} holds no unencrypted private key in PEM form")]
    NoKey(PathBuf),
    #[error("cannot use the certificate {cert} with the key {key}: {cause}")]
    BadPair { cert: PathBuf, key: PathBuf, cause: rustls::Error },
    #[error("cannot trust {path} as an authority: {cause}")]
    BadAuthority { path: PathBuf, cause: String },
    #[error("a client certificate needs both cert and key")]
    HalfPair,
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
}

/// The proxy's certificate. Clones share it, so a replacement reaches every worker.
#[derive(Clone, Debug)]
pub struct ServerTls(Arc<ArcSwap<ServerConfig>>);

impl ServerTls {
    pub fn load(settings: &ServerTlsSettings) -> Result<ServerTls, TlsError> {
        let clients = match &settings.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => WebPkiClientVerifier::builder_with_provider(read_authorities(path)?.into(), provider())
                .build()
                .map_err(|cause| TlsError::BadAuthority { path: path.clone(), cause: cause.to_string() })?,
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(read_identity(&settings.cert, &settings.key)?);
        Ok(ServerTls(Arc::new(ArcSwap::from_pointee(config))))
    }

    /// Uses the certificates of `newer` from the next handshake on. Open connections are not affected.
    pub fn replace(&self, newer: &ServerTls) {
        self.0.store(newer.0.load_full());
    }

    pub(super) async fn accept(&self, tcp: TcpStream) -> io::Result<Stream> {
        let handshake = TlsAcceptor::from(self.0.load_full()).accept(Plain(tcp));
        let tls = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        Ok(Stream::Tls(Box::new(tls.into())))
    }
}

#[derive(Debug, Default)]
pub(super) struct ClientTls {
    trust: Trust,
    identity: Option<Arc<SingleCertAndKey>>,
    /// Built on first use: reading the system's authorities is slow, and most fleets never need them.
    config: OnceCell<Arc<ClientConfig>>,
}

#[derive(Debug, Default)]
enum Trust {
    #[default]
    System,
    Only(RootCertStore),
    Anyone,
}

impl ClientTls {
    pub fn load(settings: &ClientTlsSettings) -> Result<ClientTls, TlsError> {
        let trust = match &settings.ca {
            _ if !settings.verify => Trust::Anyone,
            Some(path) => Trust::Only(read_authorities(path)?),
            None => Trust::System,
        };
        let identity = match (&settings.cert, &settings.key) {
            (Some(cert), Some(key)) => Some(read_identity(cert, key)?),
            (None, None) => None,
            _ => return Err(TlsError::HalfPair),
        };
        Ok(ClientTls { trust, identity, config: OnceCell::new() })
    }

    pub async fn connect(&self, host: &str, tcp: TcpStream) -> io::Result<Stream> {
        let config = self.config.get_or_try_init(|| self.build_config()).await?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = TlsConnector::from(Arc::clone(config)).connect(name, Plain(tcp)).await?;
        Ok(Stream::Tls(Box::new(tls.into())))
    }

    async fn build_config(&self) -> io::Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let builder = match &self.trust {
            Trust::System => builder.with_root_certificates(tokio::task::spawn_blocking(system_authorities).await?),
            Trust::Only(authorities) => builder.with_root_certificates(authorities.clone()),
            Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(provider()))),
        };
        Ok(Arc::new(match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        }))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with nothing but a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    fs::read(path).map_err(|cause| TlsError::Unreadable { path: path.to_owned(), cause })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    certificates.ok().filter(|found| !found.is_empty()).ok_or_else(|| TlsError::NoCertificate(path.to_owned()))
}

fn read_identity(cert: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let chain = read_certificates(cert)?;
    let private_key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| TlsError::NoKey(key.to_owned()))?;
    match CertifiedKey::from_der(chain, private_key, &provider()) {
        Ok(pair) => Ok(Arc::new(pair.into())),
        Err(cause) => Err(TlsError::BadPair { cert: cert.to_owned(), key: key.to_owned(), cause }),
    }
}

fn read_authorities(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut authorities = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        let refused = |cause: rustls::Error| TlsError::BadAuthority { path: path.to_owned(), cause: cause.to_string() };
        authorities.add(certificate).map_err(refused)?;
    }
    Ok(authorities)
}

fn system_authorities() -> RootCertStore {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    authorities
}

/// `verify: false`: the server must hold the key of the certificate that it shows, and that is all.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
