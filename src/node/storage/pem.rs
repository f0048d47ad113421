//! Certificates and keys, read from PEM and checked against each other. No I/O.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest;
use rustls::SignatureAlgorithm;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

use crate::dataplane::storage::{CertificateInfo, RunningCertificate};
use crate::pem::{self, Block, Key, ReadError};

/// No message quotes the text, since that may hold a key.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PemError {
    #[error(
        "holds no PEM certificate. Give the file's content, as in file(\"chain.pem\"), not its path."
    )]
    NoCertificate,
    #[error(
        "holds no PEM private key. Give the file's content, as in file(\"key.pem\"), not its path."
    )]
    NoKey,
    #[error(
        "holds a PEM block that is damaged or cut short. Copy it again, from its BEGIN line to its END line."
    )]
    Damaged,
    #[error(
        "is encrypted, and HAProxy cannot ask for a passphrase. Decrypt it, as with `openssl pkey -in key.pem`."
    )]
    Encrypted,
    #[error("holds several private keys. Give only the certificate's own.")]
    SeveralKeys,
    #[error(
        "is damaged, or of a kind that cannot be used. Use RSA of 2048 to 8192 bits, or ECDSA on P-256, P-384 or P-521."
    )]
    Unsupported,
    #[error("does not match the certificate. Give the key that this certificate was issued for.")]
    Mismatch,
}

impl From<ReadError> for PemError {
    fn from(error: ReadError) -> PemError {
        match error {
            ReadError::Damaged => PemError::Damaged,
            ReadError::NoKey => PemError::NoKey,
            ReadError::EncryptedKey => PemError::Encrypted,
            ReadError::SeveralKeys => PemError::SeveralKeys,
            ReadError::UnsupportedKey => PemError::Unsupported,
        }
    }
}

/// A certificate, followed by those that vouch for it.
#[derive(Clone, PartialEq)]
pub struct Chain {
    leaf: Box<Certificate>,
    issuers: Vec<Certificate>,
    /// Diffie-Hellman parameters, which HAProxy reads from the same file.
    parameters: Vec<Block>,
}

#[derive(Clone, PartialEq)]
struct Certificate {
    block: Block,
    subject: Vec<u8>,
    issuer: Vec<u8>,
    serial: String,
    not_before: SystemTime,
    not_after: SystemTime,
    is_ca: bool,
    common_name: Option<String>,
    dns_names: Vec<String>,
    public_key: Vec<u8>,
}

/// A key that both the API and HAProxy take. It cannot be printed.
#[derive(PartialEq)]
pub struct PrivateKey(Key);

/// A chain with the key that belongs to it.
#[derive(PartialEq)]
pub struct Bundle {
    chain: Chain,
    key: PrivateKey,
}

fn hex(algorithm: &'static digest::Algorithm, block: &Block) -> Vec<String> {
    digest::digest(algorithm, block.contents())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect()
}

impl Certificate {
    fn read(block: Block) -> Result<Certificate, PemError> {
        let (_, parsed) =
            X509Certificate::from_der(block.contents()).map_err(|_| PemError::Damaged)?;
        let time = |time: ASN1Time| {
            SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().max(0).unsigned_abs())
        };
        let alternatives = parsed
            .subject_alternative_name()
            .map_err(|_| PemError::Damaged)?;
        let dns_name = |name: &GeneralName| {
            if let GeneralName::DNSName(name) = name {
                Some(name.to_string())
            } else {
                None
            }
        };
        Ok(Certificate {
            subject: parsed.subject().as_raw().to_vec(),
            issuer: parsed.issuer().as_raw().to_vec(),
            serial: parsed.serial.to_string(),
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            is_ca: parsed.is_ca(),
            common_name: parsed
                .subject()
                .iter_common_name()
                .last()
                .and_then(|name| name.as_str().ok())
                .map(str::to_owned),
            dns_names: alternatives
                .iter()
                .flat_map(|names| &names.value.general_names)
                .filter_map(dns_name)
                .collect(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            block: block.clone(),
        })
    }
}

impl Chain {
    /// Takes the certificates out of `text`, wherever the server's own stands among them.
    pub fn parse(text: &str) -> Result<Chain, PemError> {
        let (certificates, others): (Vec<_>, Vec<_>) = pem::blocks(text)?
            .into_iter()
            .partition(|block| block.tag() == "CERTIFICATE");
        let mut issuers = certificates
            .into_iter()
            .map(Certificate::read)
            .collect::<Result<Vec<_>, _>>()?;
        let signs_another = |it: &Certificate| {
            issuers
                .iter()
                .any(|other| other.issuer == it.subject && other.subject != it.subject)
        };
        let ranked = issuers
            .iter()
            .enumerate()
            .min_by_key(|(_, it)| (it.is_ca, signs_another(it)));
        let leaf = issuers
            .remove(ranked.ok_or(PemError::NoCertificate)?.0)
            .into();
        Ok(Chain {
            leaf,
            issuers,
            parameters: others
                .into_iter()
                .filter(|block| block.tag() == "DH PARAMETERS")
                .collect(),
        })
    }

    fn all(&self) -> impl Iterator<Item = &Certificate> {
        std::iter::once(&*self.leaf).chain(&self.issuers)
    }

    /// When the server's certificate ends.
    pub fn expiry(&self) -> SystemTime {
        self.leaf.not_after
    }

    /// Its DNS names, or else its common name, sorted.
    pub fn domains(&self) -> BTreeSet<&str> {
        let fallback = self
            .leaf
            .common_name
            .iter()
            .filter(|_| self.leaf.dns_names.is_empty());
        self.leaf
            .dns_names
            .iter()
            .chain(fallback)
            .map(String::as_str)
            .collect()
    }

    /// Its SHA-256, as OpenSSL prints it.
    pub fn fingerprint(&self) -> String {
        hex(&digest::SHA256, &self.leaf.block).join(":")
    }

    pub(super) fn is_running_as(&self, running: &RunningCertificate) -> bool {
        hex(&digest::SHA1_FOR_LEGACY_USE_ONLY, &self.leaf.block)
            .concat()
            .eq_ignore_ascii_case(&running.sha1_finger_print)
    }

    /// Whether all that the API tells of a stored file is true of this chain.
    pub(super) fn is_described_by(&self, info: &CertificateInfo) -> bool {
        let agrees = |told: &Option<String>, ours: Option<SystemTime>| {
            told.as_ref()
                .and_then(|told| humantime::parse_rfc3339(told).ok())
                .is_none_or(|told| Some(told) == ours)
        };
        let pieces = |names: &str| {
            names
                .split(", ")
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let names = self
            .all()
            .filter(|it| !it.is_ca)
            .flat_map(|it| it.common_name.iter().chain(&it.dns_names));
        agrees(&info.not_after, self.all().map(|it| it.not_after).min())
            && agrees(&info.not_before, self.all().map(|it| it.not_before).max())
            && info
                .serial
                .as_ref()
                .is_none_or(|serial| self.all().any(|it| it.serial == *serial))
            && info.domains.as_ref().is_none_or(|told| {
                names.flat_map(|name| pieces(name)).collect::<BTreeSet<_>>()
                    == BTreeSet::from_iter(pieces(told))
            })
    }
}

impl PrivateKey {
    /// Whether `text` holds a key at all.
    pub fn is_in(text: &str) -> bool {
        text.contains("PRIVATE KEY-----")
    }

    /// Takes the key out of `text`: PKCS#1, PKCS#8 or SEC1.
    pub fn parse(text: &str) -> Result<PrivateKey, PemError> {
        let key = Key::parse(text)?;
        // HAProxy would take Ed25519, but the API does not.
        match key.algorithm() {
            SignatureAlgorithm::RSA | SignatureAlgorithm::ECDSA => Ok(PrivateKey(key)),
            _ => Err(PemError::Unsupported),
        }
    }
}

impl Bundle {
    /// Fails if the key is not the certificate's. The API would store such a pair, and no reload
    /// would work again.
    pub fn new(chain: Chain, key: PrivateKey) -> Result<Bundle, PemError> {
        if chain.leaf.public_key == key.0.public_key() {
            Ok(Bundle { chain, key })
        } else {
            Err(PemError::Mismatch)
        }
    }

    pub(super) fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The file, in one spelling however its parts were saved.
    pub(super) fn text(&self) -> String {
        let blocks = self
            .chain
            .all()
            .map(|it| &it.block)
            .chain([self.key.0.block()])
            .chain(&self.chain.parameters);
        pem::encode(blocks)
    }

    pub(super) fn is_described_by(&self, info: &CertificateInfo) -> bool {
        self.chain.is_described_by(info) && info.size.is_none_or(|size| size == self.text().len())
    }
}
