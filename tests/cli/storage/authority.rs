//! A certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{https, quoted, resource};
use crate::support::Result;

/// Signs through an intermediate, so that a handshake succeeds only with the whole chain.
pub struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
}

pub struct Issued {
    pub leaf: String,
    pub intermediate: String,
    pub key: String,
    pub der: Vec<u8>,
}

impl Authority {
    pub fn new() -> Result<Authority> {
        let named = |name: &str| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let root = CertifiedIssuer::self_signed(named("root"), KeyPair::generate()?)?;
        Ok(Authority {
            intermediate: CertifiedIssuer::signed_by(named("middle"), KeyPair::generate()?, &root)?,
            root,
        })
    }

    /// A certificate that ends as `year` begins.
    pub fn issue(&self, host: &str, year: i32) -> Result<Issued> {
        self.issue_for(&KeyPair::generate()?, host, year)
    }

    pub fn issue_for(&self, key: &KeyPair, host: &str, year: i32) -> Result<Issued> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, host);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let leaf = params.signed_by(key, &self.intermediate)?;
        Ok(Issued {
            leaf: leaf.pem(),
            intermediate: self.intermediate.pem(),
            key: key.serialize_pem(),
            der: leaf.der().to_vec(),
        })
    }

    /// The certificate that a loopback port serves for `host`.
    pub fn handshake(&self, port: u16, host: &str) -> Result<Vec<u8>> {
        Ok(https::connect(port, host, self.root.der())?
            .conn
            .peer_certificates()
            .unwrap()[0]
            .to_vec())
    }
}

impl Issued {
    pub fn chain(&self) -> String {
        format!("{}{}", self.leaf, self.intermediate)
    }

    pub fn arguments(&self) -> String {
        pair(&self.chain(), &self.key)
    }

    pub fn resource(&self, label: &str, name: &str) -> String {
        resource(
            "certificate",
            label,
            &format!("name = \"{name}\"\n{}", self.arguments()),
        )
    }

    /// A line of the key that nothing else holds.
    pub fn secret(&self) -> &str {
        self.key.lines().nth(2).unwrap()
    }
}

pub fn pair(certificate: &str, key: &str) -> String {
    format!(
        "certificate = {}\nprivate_key = {}",
        quoted(certificate),
        quoted(key)
    )
}
