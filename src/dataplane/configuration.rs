//! The configuration endpoints: the raw file, and transactions.

use md5::{Digest, Md5};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::{parse, parse_text};
use super::transport::Upload;
use super::{Client, Error, Reply, Request, RuntimeAction};
use crate::config::bytes;

/// The file as it is on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct RawFile {
    /// The whole text, with a [stand-in](bytes) for each byte that is not UTF-8.
    pub text: String,
    /// The version in the API's memory, just after the text was read.
    pub api_version: u64,
}

/// What a commit does about the running HAProxy.
#[derive(Clone, Debug, PartialEq)]
pub enum Reload {
    /// Leaves the reload to the API's timer.
    Queue,
    /// Reloads before it answers.
    Force,
    /// Runs these commands instead.
    Skip(Vec<RuntimeAction>),
}

/// The id of a transaction. It stays in the API until it is deleted.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Transaction {
    /// As the API gave it.
    pub id: String,
}

/// What v2 wraps a configuration reply in.
#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

impl RawFile {
    /// The version that the text states. A hand-written file has none.
    pub fn stated_version(&self) -> Option<u64> {
        self.text
            .lines()
            .find_map(|line| line.strip_prefix("# _version="))?
            .trim()
            .parse()
            .ok()
    }

    /// Whether the API wrote this very text. It starts each file with a hash of the rest.
    pub fn is_rendered(&self) -> bool {
        let Some((first, rest)) = self.text.split_once('\n') else {
            return false;
        };
        let hash = first
            .strip_prefix("# _md5hash=")
            .and_then(|hash| u128::from_str_radix(hash, 16).ok());
        hash == Some(u128::from_be_bytes(Md5::digest(bytes::encode(rest)).into()))
    }
}

pub(super) fn within(request: Request, transaction: Option<&Transaction>) -> Request {
    match transaction {
        Some(transaction) => request.query("transaction_id", &transaction.id),
        None => request,
    }
}

impl Client {
    pub(super) async fn unwrap<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T, Error> {
        if self.is_v2().await? {
            parse(reply).map(|envelope: Envelope<T>| envelope.data)
        } else {
            parse(reply)
        }
    }

    /// The file on disk, or as a transaction has it.
    pub async fn raw(&self, transaction: Option<&Transaction>) -> Result<RawFile, Error> {
        let reply = self
            .send(within(
                Request::new(Method::GET, &["configuration", "raw"]),
                transaction,
            ))
            .await?;
        let mut text = bytes::decode(&reply.body);
        if self.is_v2().await? {
            text = parse_text::<Envelope<String>>(&text, &reply)?.data;
        }
        let mut file = raw_file(&reply, text)?;
        if transaction.is_some() {
            file.text = without_empty_settings(&file.text);
        }
        Ok(file)
    }

    /// Replaces the file, if the API is still at `version`. Gives the file as it is afterwards.
    pub async fn commit(
        &self,
        text: String,
        version: u64,
        reload: &Reload,
    ) -> Result<RawFile, Error> {
        let mut request = Request::new(Method::POST, &["configuration", "raw"])
            .query("version", version)
            .slow();
        request.upload = Some(Upload::Plain(bytes::encode(&text)));
        match reload {
            Reload::Queue => {}
            Reload::Force => request = request.query("force_reload", true),
            Reload::Skip(actions) => {
                request = request.query("skip_reload", true);
                request.runtime_actions = Some(
                    actions
                        .iter()
                        .map(ToString::to_string)
                        .collect::<Vec<_>>()
                        .join(";"),
                )
                .filter(|all| !all.is_empty());
            }
        }
        let reply = self.send(request).await?;
        let mut text = bytes::decode(&reply.body);
        if self.is_v2().await? {
            text = parse_text(&text, &reply)?;
        }
        raw_file(&reply, text)
    }

    /// Opens a transaction on the configuration in the API's memory, if that is still at `version`.
    pub async fn begin(&self, version: u64) -> Result<Transaction, Error> {
        parse(
            &self
                .send(
                    Request::new(Method::POST, &["transactions"])
                        .query("version", version)
                        .slow(),
                )
                .await?,
        )
    }

    /// Every client's open transactions, each with the version that it was opened at.
    pub async fn open_transactions(&self) -> Result<Vec<(Transaction, u64)>, Error> {
        #[derive(Deserialize)]
        struct Listed {
            id: String,
            #[serde(rename = "_version")]
            version: Option<u64>,
        }
        let reply = self
            .send(Request::new(Method::GET, &["transactions"]).query("status", "in_progress"))
            .await?;
        let listed = parse::<Option<Vec<Listed>>>(&reply)?.into_iter().flatten();
        // One that a crash cut short has an empty file, and so no version.
        Ok(listed
            .map(|Listed { id, version }| (Transaction { id }, version.unwrap_or(0)))
            .collect())
    }

    /// Deletes a transaction. One that is already gone is no error.
    pub async fn discard(&self, transaction: &Transaction) -> Result<(), Error> {
        match self
            .send(Request::new(
                Method::DELETE,
                &["transactions", &transaction.id],
            ))
            .await
        {
            Err(error) if !error.is_not_found() && !matches!(error, Error::Conflict) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Once it has been asked for a ring, the API renders each setting that the ring lacks with no
/// value.
fn without_empty_settings(text: &str) -> String {
    const OF_A_RING: [&str; 5] = [
        "format",
        "maxlen 0",
        "size",
        "timeout connect",
        "timeout server",
    ];
    let mut is_in_ring = false;
    let kept = text.split_inclusive('\n').filter(|line| {
        if line.starts_with(char::is_alphabetic) {
            is_in_ring = line.starts_with("ring ");
        }
        !(is_in_ring && OF_A_RING.contains(&line.trim()))
    });
    kept.collect()
}

fn raw_file(reply: &Reply, text: String) -> Result<RawFile, Error> {
    let api_version = reply
        .version
        .ok_or_else(|| Error::NotTheApi("its reply has no Configuration-Version header".into()))?;
    Ok(RawFile { text, api_version })
}
