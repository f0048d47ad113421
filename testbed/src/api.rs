//! A client for the Data Plane API that shares no code with the provider, so that it can check the
//! provider's work.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::Agent;

use crate::{http, wait};

/// The API's only user.
pub const USER: &str = "admin";
/// That user's password.
pub const PASSWORD: &str = "testbed-password";

pub(crate) fn authorization() -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))
    )
}

/// Speaks to one API, v2 or v3. Paths are relative to `/vN/services/haproxy/`.
#[derive(Clone)]
pub struct Api {
    client: Agent,
    address: SocketAddr,
    major: u32,
}

/// A reply as it came.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The body, with v2's envelope still on.
    pub body: String,
}

impl Api {
    /// A client and the API's own version string, if the API is up.
    pub(crate) fn detect(address: SocketAddr) -> Option<(Self, String)> {
        [3, 2].into_iter().find_map(|major| {
            let api = Self {
                client: http::client(Duration::from_secs(120)),
                address,
                major,
            };
            let version = api.json("info").ok()?["api"]["version"]
                .as_str()?
                .to_owned();
            Some((api, version))
        })
    }

    /// Sends any request, and returns the reply whatever its status.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply> {
        let body = body.map(|body| ("application/json", body.to_string()));
        self.send(method, &service(path), body)
    }

    /// A GET that must answer 200. v2's envelope is taken off, and a null list becomes `[]`.
    pub fn get(&self, path: &str) -> Result<Value> {
        let mut value = self.json(&service(path))?;
        if let Some(data) = value.get_mut("data").filter(|_| self.major == 2) {
            value = data.take();
        }
        Ok(if value.is_null() {
            Value::Array(Vec::new())
        } else {
            value
        })
    }

    /// The configuration's version.
    pub fn version(&self) -> Result<u64> {
        self.get("configuration/version")?
            .as_u64()
            .context("the version is not a number")
    }

    /// The configuration as text.
    pub fn raw(&self) -> Result<String> {
        if self.major == 2 {
            return Ok(self
                .get("configuration/raw")?
                .as_str()
                .context("the configuration is not text")?
                .to_owned());
        }
        self.text(&service("configuration/raw"))
    }

    /// Changes the text and reloads, as another owner would. After a conflict, `edit` runs again on
    /// the new text.
    pub fn edit_raw(&self, edit: impl FnMut(String) -> String) -> Result<()> {
        self.post_raw("force_reload", edit)
    }

    /// The same, but the running HAProxy is left as it is.
    pub fn edit_raw_without_reload(&self, edit: impl FnMut(String) -> String) -> Result<()> {
        self.post_raw("skip_reload", edit)
    }

    fn post_raw(&self, reload: &str, mut edit: impl FnMut(String) -> String) -> Result<()> {
        wait::until("an edit that meets no conflict", || {
            let path = service(&format!(
                "configuration/raw?version={}&{reload}=true",
                self.version()?
            ));
            let reply = self.send("POST", &path, Some(("text/plain", edit(self.raw()?))))?;
            match reply.status {
                200..=299 => Ok(Some(())),
                409 => Ok(None),
                status => bail!("the edit was refused with {status}: {}", reply.body),
            }
        })
    }

    /// The path of a section's `servers` or `binds`, or of the one called `name`. On v2 it already
    /// has a query.
    pub fn children_path(
        &self,
        parent_type: &str,
        parent: &str,
        children: &str,
        name: Option<&str>,
    ) -> String {
        let name = name.map(|name| format!("/{name}")).unwrap_or_default();
        match self.major {
            2 => format!(
                "configuration/{children}{name}?parent_type={parent_type}&parent_name={parent}"
            ),
            _ => format!("configuration/{parent_type}s/{parent}/{children}{name}"),
        }
    }

    /// How many transactions are in progress.
    pub fn open_transactions(&self) -> Result<usize> {
        let transactions = self.get("transactions")?;
        let transactions = transactions
            .as_array()
            .context("the transactions are not a list")?;
        Ok(transactions
            .iter()
            .filter(|transaction| transaction["status"] == "in_progress")
            .count())
    }

    /// The Swagger document that the API serves. The stand-in has none.
    pub fn specification(&self) -> Result<Value> {
        self.json("specification")
    }

    fn json(&self, path: &str) -> Result<Value> {
        serde_json::from_str(&self.text(path)?)
            .with_context(|| format!("GET {path} did not answer with JSON"))
    }

    fn text(&self, path: &str) -> Result<String> {
        let reply = self.send("GET", path, None)?;
        ensure!(
            reply.status == 200,
            "GET {path} answered {}: {}",
            reply.status,
            reply.body
        );
        Ok(reply.body)
    }

    fn send(&self, method: &str, path: &str, body: Option<(&str, String)>) -> Result<Reply> {
        let mut request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://{}/v{}/{path}", self.address, self.major))
            .header("authorization", authorization());
        if let Some((content_type, _)) = body {
            request = request.header("content-type", content_type);
        }
        let request = request.body(body.map(|(_, text)| text.into_bytes()).unwrap_or_default())?;
        let response =
            http::send(&self.client, request).with_context(|| format!("{method} {path}"))?;
        Ok(Reply {
            status: response.status().as_u16(),
            body: String::from_utf8(response.into_body())?,
        })
    }
}

fn service(path: &str) -> String {
    format!("services/haproxy/{}", path.trim_start_matches('/'))
}
