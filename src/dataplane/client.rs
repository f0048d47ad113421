//! Finds out which API is connected, and sends requests in its dialect.

use std::sync::Arc;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell};

use super::{Error, Reply, Request, Transport};
use crate::catalog::ApiLine;

/// One Data Plane API.
pub struct Client {
    transport: Arc<dyn Transport>,
    /// The release line, and the version in full.
    line: OnceCell<(ApiLine, String)>,
    /// Held while detecting. A timeout stays here, so that a dead API costs one and not one per caller.
    timed_out: Mutex<Option<Error>>,
}

impl Client {
    /// Sends nothing yet.
    pub fn new(transport: Arc<dyn Transport>) -> Client {
        Client {
            transport,
            line: OnceCell::new(),
            timed_out: Mutex::new(None),
        }
    }

    /// The API's release line. Only the first call asks.
    pub async fn line(&self) -> Result<ApiLine, Error> {
        if let Some((line, _)) = self.line.get() {
            return Ok(*line);
        }
        let mut timed_out = self.timed_out.lock().await;
        if let Some(error) = &*timed_out {
            return Err(error.clone());
        }
        let result = self
            .line
            .get_or_try_init(|| self.detect())
            .await
            .map(|(line, _)| *line);
        *timed_out = result
            .clone()
            .err()
            .filter(|error| error.is_timeout() || matches!(error, Error::Unreachable(_)));
        result
    }

    /// Like [`Client::line`], but asks even after a timeout.
    pub async fn ask_again(&self) -> Result<ApiLine, Error> {
        self.timed_out.lock().await.take();
        self.line().await
    }

    /// The API's version in full, such as `3.2.15`.
    pub async fn version(&self) -> Result<String, Error> {
        self.line().await?;
        Ok(self
            .line
            .get()
            .map(|(_, version)| version.clone())
            .unwrap_or_default())
    }

    /// Whether the API has answered this process at all.
    pub fn has_answered(&self) -> bool {
        self.line.initialized()
    }

    async fn detect(&self) -> Result<(ApiLine, String), Error> {
        #[derive(Deserialize)]
        struct About {
            #[serde(alias = "info")]
            api: Version,
        }
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }
        let ask = async |path: [&str; 2]| {
            let reply = self
                .transport
                .send(Request::new(Method::GET, &path))
                .await?;
            match reply.status {
                404 => Ok(None),
                _ => Ok(Some(parse::<About>(&checked(reply)?)?.api.version)),
            }
        };
        for prefix in ["v3", "v2"] {
            let Some(mut version) = ask([prefix, "info"]).await? else {
                continue;
            };
            if ApiLine::parse(&version).is_none() {
                // A build without a version stamp still has one in its specification.
                version = ask([prefix, "specification"]).await?.unwrap_or(version);
            }
            let line = ApiLine::parse(&version)
                .filter(|line| *line >= ApiLine::OLDEST)
                .ok_or_else(|| Error::TooOld(version.clone()))?;
            return Ok((
                line,
                version
                    .trim_start_matches('v')
                    .split(' ')
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            ));
        }
        Err(Error::NotTheApi(
            "it has neither /v3/info nor /v2/info (HTTP 404)".into(),
        ))
    }

    pub(super) async fn is_v2(&self) -> Result<bool, Error> {
        Ok(self.line().await?.0 == 2)
    }

    /// Sends a request whose path is relative to `/vN/services/haproxy`. A status that is no success is an error.
    pub(super) async fn send(&self, mut request: Request) -> Result<Reply, Error> {
        let prefix = if self.is_v2().await? { "v2" } else { "v3" };
        request
            .path
            .splice(..0, [prefix, "services", "haproxy"].map(str::to_owned));
        checked(self.transport.send(request).await?)
    }
}

fn checked(reply: Reply) -> Result<Reply, Error> {
    if (200..300).contains(&reply.status) {
        Ok(reply)
    } else {
        Err(Error::from_reply(&reply))
    }
}

/// Reads a JSON body. The error leaves serde's message out, since that can quote the body.
pub(super) fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Error> {
    serde_json::from_slice(&reply.body).map_err(|_| {
        Error::NotTheApi(format!(
            "its reply (HTTP {}) is not the JSON expected",
            reply.status
        ))
    })
}
