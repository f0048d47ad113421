//! The CAs and the client certificate, read from PEM as people save it. No message quotes the text.

use pem::Pem;
use reqwest::{Certificate, Identity};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::SetupError;

/// The blocks whose label ends with `label`. `None` if there is none, or if the text is damaged.
fn blocks(text: &str, label: &str) -> Option<Vec<Pem>> {
    // An indented heredoc leaves spaces around the lines, and a blank line would end a block's headers.
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut blocks = pem::parse_many(lines.collect::<Vec<_>>().join("\n")).ok()?;
    blocks.retain(|block| block.tag().ends_with(label));
    Some(blocks).filter(|blocks| !blocks.is_empty())
}

pub fn roots(text: &str) -> Result<Vec<Certificate>, SetupError> {
    let read = |block: &Pem| {
        X509Certificate::from_der(block.contents()).ok()?;
        Certificate::from_der(block.contents()).ok()
    };
    blocks(text, "CERTIFICATE")
        .and_then(|all| all.iter().map(read).collect())
        .ok_or(SetupError::CaCertificate)
}

/// Either text may hold both parts, and the client's own certificate may stand anywhere in its chain.
pub fn identity(certificate: &str, key: &str) -> Result<Identity, SetupError> {
    let refuse = |problem: &str| SetupError::Identity(problem.to_owned());
    if key.contains("BEGIN ENCRYPTED") || key.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(refuse(
            "`client_key` is encrypted. Decrypt it, as with `openssl pkey -in key.pem`",
        ));
    }
    let mut chain = blocks(certificate, "CERTIFICATE").ok_or_else(|| {
        refuse(
            "`client_certificate` holds no PEM certificate that can be read. Give the file's content, as in file(\"client.pem\"), not its path",
        )
    })?;
    let key = blocks(key, "PRIVATE KEY").and_then(|mut keys| keys.pop()).ok_or_else(|| {
        refuse(
            "`client_key` holds no PEM private key that can be read. Give the file's content, as in file(\"key.pem\"), not its path",
        )
    })?;
    let public_key = public_key(&key).ok_or_else(|| {
        refuse(
            "`client_key` is damaged, or of a kind that is not supported. Use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519",
        )
    })?;
    let own = chain.iter().enumerate().find_map(|(at, block)| {
        let (_, parsed) = X509Certificate::from_der(block.contents()).ok()?;
        (parsed.public_key().raw == public_key).then(|| (at, parsed.version()))
    });
    let (at, version) = own.ok_or_else(|| {
        refuse("`client_key` does not match `client_certificate`. Give the key that this certificate was issued for")
    })?;
    if version != X509Version::V3 {
        return Err(refuse(
            "`client_certificate` is X.509 version 1, and version 3 is needed. Issue it again with an extension, such as extendedKeyUsage=clientAuth in the `-extfile` of `openssl x509`",
        ));
    }
    chain.swap(0, at);
    chain.push(key);
    Identity::from_pem(pem::encode_many(&chain).as_bytes())
        .map_err(|error| refuse(&super::failure::cause(&error)))
}

/// As a certificate holds it.
fn public_key(key: &Pem) -> Option<Vec<u8>> {
    let der = PrivateKeyDer::from_pem_slice(pem::encode(key).as_bytes()).ok()?;
    Some(
        rustls::crypto::aws_lc_rs::sign::any_supported_type(&der)
            .ok()?
            .public_key()?
            .to_vec(),
    )
}
