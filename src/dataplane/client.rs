//! The client finds out which API is connected, and sends requests in its dialect.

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
    release: OnceCell<Release>,
    /// The lock is held while the release is asked for. If the API cannot be reached, the error
    /// stays here, so that a dead API costs one timeout and not one for each caller.
    no_answer: Mutex<Option<Error>>,
}

/// What the API says about its own version.
struct Release {
    line: ApiLine,
    /// The version in full, such as `3.2.15`.
    version: String,
}

impl Client {
    /// Makes a client without sending anything.
    pub fn new(transport: Arc<dyn Transport>) -> Client {
        Client {
            transport,
            release: OnceCell::new(),
            no_answer: Mutex::new(None),
        }
    }

    /// Returns the API's release line. Only the first call sends a request.
    pub async fn line(&self) -> Result<ApiLine, Error> {
        Ok(self.release().await?.line)
    }

    /// Does what [`Client::line`] does, but asks again even if the API did not answer before.
    pub async fn ask_again(&self) -> Result<ApiLine, Error> {
        self.no_answer.lock().await.take();
        self.line().await
    }

    /// Returns the API's version in full, such as `3.2.15`.
    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.release().await?.version.clone())
    }

    /// Whether the API has answered this process at all.
    pub fn has_answered(&self) -> bool {
        self.release.initialized()
    }

    async fn release(&self) -> Result<&Release, Error> {
        if let Some(release) = self.release.get() {
            return Ok(release);
        }
        let mut no_answer = self.no_answer.lock().await;
        if let Some(error) = &*no_answer {
            return Err(error.clone());
        }
        let release = self.release.get_or_try_init(|| self.detect()).await;
        if let Err(error) = &release
            && (error.is_timeout() || matches!(error, Error::Unreachable(_)))
        {
            *no_answer = Some(error.clone());
        }
        release
    }

    async fn detect(&self) -> Result<Release, Error> {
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
            // The API answers with a tag and a commit, as in `v3.2.15 6c3065d`.
            let tag = version.split(' ').next().unwrap_or_default();
            let version = tag.trim_start_matches('v').to_owned();
            return Ok(Release { line, version });
        }
        Err(Error::NotTheApi(
            "it has neither /v3/info nor /v2/info (HTTP 404)".into(),
        ))
    }

    pub(super) async fn is_v2(&self) -> Result<bool, Error> {
        Ok(self.line().await?.0 == 2)
    }

    /// Sends a request whose path is relative to `/vN/services/haproxy`. Any status other than
    /// 2xx is an error.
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
        Err(Error::from_reply(reply.status, &reply.body))
    }
}

/// Reads a JSON body.
pub(super) fn parse<T: DeserializeOwned>(reply: &Reply) -> Result<T, Error> {
    parse_text(&String::from_utf8_lossy(&reply.body), reply)
}

/// Reads the decoded body of `reply`. The error leaves serde's message out, since that can quote
/// the body.
pub(super) fn parse_text<T: DeserializeOwned>(body: &str, reply: &Reply) -> Result<T, Error> {
    serde_json::from_str(body).map_err(|_| {
        Error::NotTheApi(format!(
            "its reply (HTTP {}) is not the JSON expected",
            reply.status
        ))
    })
}
