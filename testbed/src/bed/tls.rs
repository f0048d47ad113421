//! A private CA, and the API's certificate signed by it.

use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};

use crate::port::Port;

/// The API's https listener.
pub struct Tls {
    pub port: Port,
    pub ca_certificate: String,
}

impl Tls {
    /// Writes `api.crt` and `api.key` into `dir`.
    pub fn create(dir: &Path) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "Test bed CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut leaf = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        leaf.distinguished_name.push(DnType::CommonName, "Data Plane API");
        leaf.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        std::fs::write(dir.join("api.crt"), leaf.signed_by(&key, &ca)?.pem())?;
        std::fs::write(dir.join("api.key"), key.serialize_pem())?;
        Ok(Self { port: Port::reserve(), ca_certificate: ca.pem() })
    }
}
