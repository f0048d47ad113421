//! The storage endpoints: certificates, maps and other files. They have no versions and no transactions.

mod running;

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Method;
use serde::Deserialize;

pub use self::running::{MapEdit, RunningCertificate};
use super::client::parse;
use super::{Client, Error, Reply, Request};
use crate::catalog::ApiLine;

/// One of the API's storage directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Shelf {
    Certificates,
    Maps,
    General,
}

/// A file on a shelf, under the name that the API stores it by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredFile {
    shelf: Shelf,
    name: String,
}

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

impl Shelf {
    fn segment(self) -> &'static str {
        match self {
            Shelf::Certificates => "ssl_certificates",
            Shelf::Maps => "maps",
            Shelf::General => "general",
        }
    }

    /// What it holds, for messages.
    pub fn noun(self) -> &'static str {
        match self {
            Shelf::Certificates => "certificate",
            Shelf::Maps => "map",
            Shelf::General => "file",
        }
    }
}

impl StoredFile {
    /// Renames as the API would, so that it has nothing left to rename. Left to itself, it stores the map `a.txt`
    /// as `a.txt.map` and then looks for it as `a_txt.map`.
    pub fn new(shelf: Shelf, name: &str) -> StoredFile {
        let plain = |part: &str| {
            let odd = |c: &char| !c.is_ascii_alphanumeric() && !"_-".contains(*c);
            let mut letters: Vec<char> = part.chars().collect();
            letters.dedup_by(|a, b| odd(a) && odd(b));
            letters
                .iter()
                .map(|c| if odd(c) { '_' } else { *c })
                .collect::<String>()
        };
        let name = match name.rsplit_once('.') {
            _ if shelf == Shelf::Maps => {
                format!("{}.map", plain(name.strip_suffix(".map").unwrap_or(name)))
            }
            Some((stem, extension)) => format!("{}.{}", plain(stem), plain(extension)),
            None => plain(name),
        };
        StoredFile { shelf, name }
    }

    /// Where it is kept.
    pub fn shelf(&self) -> Shelf {
        self.shelf
    }

    /// The name on disk.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn request(&self, method: Method) -> Request {
        Request::new(method, &["storage", self.shelf.segment(), &self.name])
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {:?}", self.shelf.noun(), self.name)
    }
}

impl Client {
    async fn send_if_there(&self, request: Request) -> Result<Option<Reply>, Error> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The path of each file on a shelf, by name.
    pub async fn stored_paths(&self, shelf: Shelf) -> Result<BTreeMap<String, String>, Error> {
        let reply = self
            .send(Request::new(Method::GET, &["storage", shelf.segment()]))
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
            .send_if_there(file.request(Method::GET))
            .await?
            .map(|reply| reply.body))
    }

    /// A certificate on disk, if it exists.
    pub async fn stored_certificate(
        &self,
        file: &StoredFile,
    ) -> Result<Option<CertificateInfo>, Error> {
        let Some(reply) = self.send_if_there(file.request(Method::GET)).await? else {
            return Ok(None);
        };
        let mut info: CertificateInfo = parse(&reply)?;
        if self.line().await? >= ApiLine(2, 9) {
            info.domains.get_or_insert_default();
        }
        Ok(Some(info))
    }

    /// Stores a new file, and gives its path. `None` if the name is taken. For a certificate, v2 queues a reload.
    pub async fn upload(&self, file: &StoredFile, content: &str) -> Result<Option<String>, Error> {
        let mut request = Request::new(Method::POST, &["storage", file.shelf.segment()])
            .query("skip_reload", true);
        request.upload = Some((file.name.clone(), content.to_owned()));
        match self.send(request.slow()).await {
            Err(Error::Api { status: 409, .. }) => Ok(None),
            reply => Ok(Some(parse::<Listed>(&reply?)?.file)),
        }
    }

    /// Replaces a file on disk, in one step. The running HAProxy is left as it is.
    pub async fn overwrite(&self, file: &StoredFile, content: &str) -> Result<(), Error> {
        let mut request = file.request(Method::PUT).query("skip_reload", true).slow();
        if file.shelf == Shelf::General && !self.is_v2().await? {
            request.upload = Some((file.name.clone(), content.to_owned()));
        } else {
            request.body = Some(("text/plain", content.to_owned()));
        }
        self.send(request).await.map(drop)
    }

    /// Replaces a certificate on disk and, from 3.2, in the running HAProxy. False if the API queued a reload instead.
    pub async fn swap_certificate(&self, file: &StoredFile, pem: &str) -> Result<bool, Error> {
        let mut request = file.request(Method::PUT).slow();
        request.body = Some(("text/plain", pem.to_owned()));
        Ok(self.send(request).await?.status == 200)
    }

    /// Deletes a file, unless the configuration holds its path. True if it is gone.
    pub async fn delete_stored(&self, file: &StoredFile) -> Result<bool, Error> {
        match self
            .send_if_there(file.request(Method::DELETE).query("skip_reload", true))
            .await
        {
            // The message quotes a line of the configuration, which may hold a secret and any word.
            Err(Error::Api { status: 409, .. } | Error::Conflict) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Runs `haproxy -c` on a configuration and the files that it names. Gives the complaint, if there is one.
    pub async fn complaint_about(&self, configuration: &str) -> Result<Option<String>, Error> {
        let mut request = Request::new(Method::POST, &["configuration", "raw"])
            .query("only_validate", true)
            .slow();
        request.body = Some(("text/plain", configuration.to_owned()));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_is_one_that_the_api_leaves_alone() {
        for (shelf, given, stored) in [
            (
                Shelf::Certificates,
                "a.example.com.pem",
                "a_example_com.pem",
            ),
            (Shelf::Certificates, "*.example.com.pem", "_example_com.pem"),
            (Shelf::General, "blocked", "blocked"),
            (Shelf::Maps, "hosts", "hosts.map"),
            (Shelf::Maps, "hosts.txt", "hosts_txt.map"),
        ] {
            assert_eq!(StoredFile::new(shelf, given).name(), stored);
            assert_eq!(StoredFile::new(shelf, stored).name(), stored);
        }
    }
}
