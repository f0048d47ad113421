//! This module is the one reader of the PEM text that users give: blocks and private keys, as
//! people save them. It does no I/O.

use pem::{EncodeConfig, LineEnding};
use rustls::SignatureAlgorithm;
use rustls::pki_types::PrivateKeyDer;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

/// One block, from its BEGIN line to its END line.
pub type Block = pem::Pem;

/// Why a text cannot be read. Each caller words the message, since the advice depends on what the
/// text is for. No variant holds any of the text, which may contain a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadError {
    /// A block is damaged or cut short.
    Damaged,
    /// The text holds no private key.
    NoKey,
    /// The key needs a passphrase.
    EncryptedKey,
    /// The text holds different keys, so the one that is meant cannot be told.
    SeveralKeys,
    /// The key's content is damaged, or its algorithm or size is not supported.
    UnsupportedKey,
}

/// Returns every block of `text` in order, and ignores any other text around them.
pub fn blocks(text: &str) -> Result<Vec<Block>, ReadError> {
    // An indented heredoc or a mail leaves spaces around the lines, and the parser would take a
    // blank line for the end of a block's headers.
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let text: String = lines.flat_map(|line| [line, "\n"]).collect();
    let blocks = pem::parse_many(&text).map_err(|_| ReadError::Damaged)?;
    // The parser passes over a block that has no end, which would silently shorten a chain.
    if blocks.len() != text.matches("-----BEGIN ").count() {
        return Err(ReadError::Damaged);
    }
    Ok(blocks)
}

/// Writes `blocks` in one spelling, however they were saved.
pub fn encode<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> String {
    let spelling = EncodeConfig::new().set_line_ending(LineEnding::LF);
    blocks
        .into_iter()
        .map(|block| pem::encode_config(block, spelling))
        .collect()
}

/// A private key that can sign. It has no `Debug`, so that it cannot be printed.
#[derive(PartialEq)]
pub struct Key {
    block: Block,
    algorithm: SignatureAlgorithm,
    public_key: Vec<u8>,
}

impl Key {
    /// Takes the one key out of `text`, in the format PKCS#1, PKCS#8 or SEC1.
    pub fn parse(text: &str) -> Result<Key, ReadError> {
        if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(ReadError::EncryptedKey);
        }
        let mut keys = blocks(text)?
            .into_iter()
            .filter(|block| block.tag().ends_with("PRIVATE KEY"));
        let block = keys.next().ok_or(ReadError::NoKey)?;
        if keys.any(|other| other != block) {
            return Err(ReadError::SeveralKeys);
        }
        Key::from_block(block).ok_or(ReadError::UnsupportedKey)
    }

    fn from_block(block: Block) -> Option<Key> {
        let der = match block.tag() {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(block.contents().into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(block.contents().into()),
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(block.contents().into()),
            _ => return None,
        };
        let signer = rustls::crypto::aws_lc_rs::sign::any_supported_type(&der).ok()?;
        let public_der = signer.public_key()?;
        let (_, public) = SubjectPublicKeyInfo::from_der(&public_der).ok()?;
        Some(Key {
            algorithm: signer.algorithm(),
            public_key: public.subject_public_key.data.to_vec(),
            block,
        })
    }

    /// Returns the block that the key was read from.
    pub fn block(&self) -> &Block {
        &self.block
    }

    /// Returns the algorithm that the key signs with.
    pub fn algorithm(&self) -> SignatureAlgorithm {
        self.algorithm
    }

    /// Returns the public half, as the `subjectPublicKey` of a certificate for this key holds it.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }
}

#[cfg(test)]
mod tests {
    use rcgen::KeyPair;

    use super::*;

    #[test]
    fn a_key_is_read_as_people_save_it() {
        let pair = KeyPair::generate().unwrap();
        let text = pair.serialize_pem();
        for saved in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            format!("Bag Attributes\n    friendlyName: ci\n{text}\nRegards"),
            text.replace('\n', " \n\n    ").trim_end().to_owned(),
            format!("{}{text}{text}", pair.public_key_pem()),
        ] {
            let key = Key::parse(&saved).unwrap();
            assert_eq!(key.public_key(), pair.public_key_raw());
            assert_eq!(encode([key.block()]), text);
        }
    }

    #[test]
    fn each_mistake_has_its_own_error() {
        let [key, other] = [(); 2].map(|()| KeyPair::generate().unwrap().serialize_pem());
        let cases = [
            ("key.pem".to_owned(), ReadError::NoKey),
            (format!("{key}{}", &other[..100]), ReadError::Damaged),
            (format!("{}\n{key}", &other[..100]), ReadError::Damaged),
            (format!("{key}{other}"), ReadError::SeveralKeys),
            (
                key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
                ReadError::EncryptedKey,
            ),
            (
                key.replace("PRIVATE", "OPENSSH PRIVATE"),
                ReadError::UnsupportedKey,
            ),
            (
                encode([&Block::new("PRIVATE KEY", [7; 64])]),
                ReadError::UnsupportedKey,
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(Key::parse(&text).err(), Some(expected), "{text}");
        }
    }
}
