//! The files on the node's disk, and HAProxy's check of them.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;

use super::file::{StorageKind, StoredFile};
use crate::catalog::ApiLine;
use crate::config::bytes;
use crate::dataplane::client::parse;
use crate::dataplane::transport::Upload;
use crate::dataplane::{Client, Error, Reply, Request};

/// What the API tells of a stored certificate. It never gives the PEM.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CertificateInfo {
    /// The path on the node.
    pub file: String,
    /// The latest start in the chain, in RFC 3339.
    pub not_before: Option<String>,
    /// The earliest end in the chain, in RFC 3339.
    pub not_after: Option<String>,
    /// The common and DNS names of all that is no CA, with commas between, in any order.
    /// API 2.8 tells nothing but the path.
    pub domains: Option<String>,
    /// In decimal. Only from 3.0, and not for a CA.
    pub serial: Option<String>,
    /// Of the whole file, in bytes.
    pub size: Option<usize>,
}

#[derive(Deserialize)]
struct Listed {
    storage_name: String,
    file: String,
}

fn request_for(file: &StoredFile, method: Method) -> Request {
    Request::new(method, &["storage", file.kind().segment(), file.name()])
}

fn form(file: &StoredFile, content: &[u8]) -> Upload {
    Upload::Form {
        name: file.name().to_owned(),
        content: content.to_owned(),
    }
}

impl Client {
    async fn send_if_there(&self, request: Request) -> Result<Option<Reply>, Error> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The path of each file of a kind, by name.
    pub async fn stored_paths(&self, kind: StorageKind) -> Result<BTreeMap<String, String>, Error> {
        let reply = self
            .send(Request::new(Method::GET, &["storage", kind.segment()]))
            .await?;
        let listed: Option<Vec<Listed>> = parse(&reply)?;
        Ok(listed
            .into_iter()
            .flatten()
            .map(|listed| (listed.storage_name, listed.file))
            .collect())
    }

    /// The bytes of a map or a general file, if it exists.
    pub async fn stored_content(&self, file: &StoredFile) -> Result<Option<Vec<u8>>, Error> {
        Ok(self
            .send_if_there(request_for(file, Method::GET))
            .await?
            .map(|reply| reply.body))
    }

    /// A certificate on disk, if it exists.
    pub async fn stored_certificate(
        &self,
        file: &StoredFile,
    ) -> Result<Option<CertificateInfo>, Error> {
        let Some(reply) = self.send_if_there(request_for(file, Method::GET)).await? else {
            return Ok(None);
        };
        let mut info: CertificateInfo = parse(&reply)?;
        if self.line().await? >= ApiLine(2, 9) {
            info.domains.get_or_insert_default();
        }
        Ok(Some(info))
    }

    /// Stores a new file, and gives its path. It gives `None` if the name is taken.
    /// API 2.x queues a reload after a certificate.
    pub async fn upload(&self, file: &StoredFile, content: &[u8]) -> Result<Option<String>, Error> {
        let mut request = Request::new(Method::POST, &["storage", file.kind().segment()])
            .query("skip_reload", true);
        request.upload = Some(form(file, content));
        match self.send(request.slow()).await {
            Err(Error::Api { status: 409, .. }) => Ok(None),
            reply => Ok(Some(parse::<Listed>(&reply?)?.file)),
        }
    }

    /// Replaces a file on disk, in one step. The running HAProxy is left as it is.
    pub async fn overwrite(&self, file: &StoredFile, content: &[u8]) -> Result<(), Error> {
        let mut request = request_for(file, Method::PUT)
            .query("skip_reload", true)
            .slow();
        if file.kind() == StorageKind::General && !self.is_v2().await? {
            request.upload = Some(form(file, content));
        } else {
            request.upload = Some(Upload::Plain(content.to_owned()));
        }
        self.send(request).await.map(drop)
    }

    /// Replaces a certificate on disk and, from 3.2, in the running HAProxy.
    /// It gives false if the API queued a reload instead.
    pub async fn swap_certificate(&self, file: &StoredFile, pem: &str) -> Result<bool, Error> {
        let mut request = request_for(file, Method::PUT).slow();
        request.body = Some(("text/plain", pem.to_owned()));
        Ok(self.send(request).await?.status == 200)
    }

    /// Deletes a file, unless the configuration holds its path. True if it is gone.
    pub async fn delete_stored(&self, file: &StoredFile) -> Result<bool, Error> {
        match self
            .send_if_there(request_for(file, Method::DELETE).query("skip_reload", true))
            .await
        {
            // The message quotes a line of the configuration, which may hold a secret and any word.
            Err(Error::Api { status: 409, .. } | Error::Conflict) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Runs `haproxy -c` on a configuration and the files that it names.
    /// It gives HAProxy's complaint, if there is one.
    pub async fn complaint_about(&self, configuration: &str) -> Result<Option<String>, Error> {
        let mut request = Request::new(Method::POST, &["configuration", "raw"])
            .query("only_validate", true)
            .slow();
        request.upload = Some(Upload::Plain(bytes::encode(configuration)));
        match self.send(request).await {
            Err(
                Error::Invalid { report, .. }
                | Error::Api {
                    status: 400,
                    message: report,
                },
            ) => Ok(Some(report)),
            other => other.map(|_| None),
        }
    }
}
