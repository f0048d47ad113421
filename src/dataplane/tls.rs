//! This module turns the provider's PEM arguments into trusted CAs and a client identity. No
//! message quotes their text, since it may hold a key.

use reqwest::{Certificate, Identity};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::{SetupError, failure};
use crate::pem::{self, Block, Key, ReadError};

const DAMAGED: &str = "holds a PEM block that is damaged or cut short. Copy it again, from its BEGIN line to its END line";

/// Returns the certificates in `text`, or what is wrong with it as the end of a sentence.
/// `usual_file` is the file name that the advice uses as an example.
fn certificates(text: &str, usual_file: &str) -> Result<Vec<Block>, String> {
    let mut blocks = pem::blocks(text).map_err(|_| DAMAGED)?;
    blocks.retain(|block| block.tag().ends_with("CERTIFICATE"));
    if blocks.is_empty() {
        return Err(format!(
            "holds no PEM certificate that can be read. Give the file's content, as in file(\"{usual_file}\"), not its path"
        ));
    }
    Ok(blocks)
}

/// Reads `ca_certificate`.
pub fn roots(text: &str) -> Result<Vec<Certificate>, SetupError> {
    let read = |block: &Block| {
        // reqwest would notice a damaged certificate only later, and not name the argument.
        X509Certificate::from_der(block.contents()).ok()?;
        Certificate::from_der(block.contents()).ok()
    };
    let blocks = certificates(text, "ca.pem").map_err(SetupError::CaCertificate)?;
    let roots: Option<Vec<_>> = blocks.iter().map(read).collect();
    roots.ok_or_else(|| SetupError::CaCertificate(DAMAGED.to_owned()))
}

/// Reads `client_certificate` and `client_key`. Either text may hold both parts, and the client's
/// own certificate may stand anywhere in its chain.
pub fn identity(certificate: &str, key: &str) -> Result<Identity, SetupError> {
    let refuse = |problem: &str| SetupError::Identity(problem.to_owned());
    let key =
        Key::parse(key).map_err(|error| refuse(&format!("`client_key` {}", key_problem(error))))?;
    let mut chain = certificates(certificate, "client.pem")
        .map_err(|problem| refuse(&format!("`client_certificate` {problem}")))?;

    let own_certificate = chain.iter().enumerate().find_map(|(position, block)| {
        let (_, parsed) = X509Certificate::from_der(block.contents()).ok()?;
        let is_for_key = parsed.public_key().subject_public_key.data == key.public_key();
        is_for_key.then(|| (position, parsed.version()))
    });
    let Some((position, version)) = own_certificate else {
        return Err(refuse(
            "`client_key` does not match `client_certificate`. Give the key that this certificate was issued for",
        ));
    };
    if version != X509Version::V3 {
        return Err(refuse(
            "`client_certificate` is X.509 version 1, and version 3 is needed. Issue it again with an extension, such as extendedKeyUsage=clientAuth in the `-extfile` of `openssl x509`",
        ));
    }
    // TLS demands that the client's own certificate come first.
    chain.swap(0, position);
    let text = pem::encode(chain.iter().chain([key.block()]));
    Identity::from_pem(text.as_bytes()).map_err(|error| refuse(&failure::cause(&error)))
}

/// Says what is wrong with a key, as the end of a sentence.
fn key_problem(error: ReadError) -> &'static str {
    match error {
        ReadError::Damaged => DAMAGED,
        ReadError::NoKey => {
            "holds no PEM private key that can be read. Give the file's content, as in file(\"key.pem\"), not its path"
        }
        ReadError::EncryptedKey => "is encrypted. Decrypt it, as with `openssl pkey -in key.pem`",
        ReadError::SeveralKeys => "holds several private keys. Give only the certificate's own",
        ReadError::UnsupportedKey => {
            "is damaged, or of a kind that is not supported. Use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_that_is_cut_short_is_refused() {
        let issued = rcgen::generate_simple_self_signed(["lb".to_owned()]).unwrap();
        let (certificate, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
        assert_eq!(roots(&certificate.repeat(2)).unwrap().len(), 2);
        identity(&certificate, &key).unwrap();

        let cut = format!("{certificate}{}", &certificate[..100]);
        for error in [roots(&cut).unwrap_err(), identity(&cut, &key).unwrap_err()] {
            assert!(error.to_string().contains("cut short"), "{error}");
        }
    }
}
