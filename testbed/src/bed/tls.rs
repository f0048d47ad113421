//! A private CA, and the API's certificate signed by it.

use std::path::Path;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

use crate::NOT_LOOPBACK;
use crate::port::Port;

/// The API's https listener.
pub struct Tls {
    pub port: Port,
    pub ca: CertifiedIssuer<'static, KeyPair>,
}

impl Tls {
    /// Writes `ca.crt`, `api.crt` and `api.key` into `dir`.
    pub fn create(dir: &Path) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name
            .push(DnType::CommonName, "Test bed CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut leaf = CertificateParams::new(
            ["127.0.0.1", "::1", "localhost", NOT_LOOPBACK].map(str::to_owned),
        )?;
        leaf.distinguished_name
            .push(DnType::CommonName, "Data Plane API");
        leaf.extended_key_usages
            .push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        std::fs::write(dir.join("api.crt"), leaf.signed_by(&key, &ca)?.pem())?;
        std::fs::write(dir.join("api.key"), key.serialize_pem())?;
        std::fs::write(dir.join("ca.crt"), ca.pem())?;
        Ok(Self {
            port: Port::reserve(),
            ca,
        })
    }

    pub fn sign_client(&self, key: &KeyPair) -> Result<String> {
        let mut client = CertificateParams::default();
        client
            .distinguished_name
            .push(DnType::CommonName, "Terraform");
        client
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ClientAuth);
        Ok(client.signed_by(key, &self.ca)?.pem())
    }
}
