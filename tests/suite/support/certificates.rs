//! Certificates for either end of a TLS connection.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The files `ca`, `cert` and `key`: a new authority, and a certificate for 127.0.0.1 that it signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (mut peer, key) = (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        // etcd's gateway can refuse a certificate that has a common name.
        peer.distinguished_name = DistinguishedName::new();
        peer.distinguished_name.push(DnType::OrganizationName, "fleet");
        let cert = peer.signed_by(&key, &authority).unwrap();
        let files = Self(TempDir::new().unwrap());
        for (name, pem) in [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
            fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
