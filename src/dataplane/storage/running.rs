//! Certificates, maps and pattern files as the running HAProxy holds them.

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::file::StoredFile;
use crate::catalog::ApiLine;
use crate::dataplane::client::parse;
use crate::dataplane::{Client, Error, Request};

/// A certificate in HAProxy's memory.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RunningCertificate {
    /// In upper-case hexadecimal.
    pub sha1_finger_print: String,
    status: String,
}

/// One of the running HAProxy's lists of the files that it has loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileListing {
    /// The files that converters and rules use as maps.
    Maps,
    /// The files that ACLs take their patterns from.
    Patterns,
    /// All certificates.
    Certificates,
    /// The files of trusted certificates, as `ca-file` names them.
    Authorities,
    /// The crt-lists, and the directories that a `crt` loads.
    CertificateLists,
    /// The certificates of the crt-list with this path.
    CertificatesIn(String),
}

/// One change to a running map.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum MapEdit<'a> {
    Add { key: &'a str, value: &'a str },
    Set { key: &'a str, value: &'a str },
    Delete { key: &'a str },
}

#[derive(Deserialize)]
struct Entry {
    key: String,
    value: String,
}

impl RunningCertificate {
    /// Whether a bind or a server has it.
    pub fn is_used(&self) -> bool {
        self.status == "Used"
    }
}

impl MapEdit<'_> {
    /// Whether the API and HAProxy's command line can carry it.
    pub fn is_possible(&self) -> bool {
        // `;` ends a command, and `<<` starts a payload.
        let is_text = |text: &str| !text.contains(';') && !text.contains("<<");
        // The API refuses these in a URL, where dots alone would be a step in the path.
        // 3.4 can decode a `%` twice, and would then change another key.
        let fits_url = |key: &str| {
            !key.chars().any(|c| "<>*;$#&{}\"%".contains(c)) && !matches!(key, "." | "..")
        };
        match *self {
            MapEdit::Add { key, value } => is_text(key) && is_text(value),
            MapEdit::Set { key, value } => fits_url(key) && is_text(value),
            MapEdit::Delete { key } => fits_url(key),
        }
    }
}

/// The API pastes its arguments into a command as they are.
fn one_word(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace(' ', "\\ ")
        .replace('\t', "\\\t")
}

/// Turns a refusal into `None`. The API has the same statuses for a missing object and for a
/// missing socket, so the two cannot be told apart.
fn unless_refused<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Api { .. } | Error::NotTheApi(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Client {
    async fn ask_runtime<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, Error> {
        unless_refused(self.send(request).await.and_then(|reply| parse(&reply)))
    }

    /// `None` if HAProxy has not loaded that path, or if the API cannot tell, as before 3.2.
    pub async fn running_certificate(
        &self,
        path: &str,
    ) -> Result<Option<RunningCertificate>, Error> {
        if self.line().await? < ApiLine(3, 2) {
            return Ok(None);
        }
        let found = self
            .ask_runtime(Request::new(Method::GET, &["runtime", "ssl_certs", path]))
            .await?;
        Ok(found.filter(|found: &RunningCertificate| !found.sha1_finger_print.is_empty()))
    }

    /// Each key in order, with the first word of its value: the API drops the rest.
    /// `None` if HAProxy has not loaded the map, or if the API cannot tell.
    pub async fn running_map(
        &self,
        map: &StoredFile,
    ) -> Result<Option<Vec<(String, String)>>, Error> {
        #[derive(Deserialize)]
        struct Loaded {
            description: String,
        }
        let listed = self
            .ask_runtime::<Option<Vec<Entry>>>(self.entries_request(Method::GET, map, None).await?)
            .await?;
        if let Some(entries) = listed.flatten().filter(|entries| !entries.is_empty()) {
            return Ok(Some(
                entries
                    .into_iter()
                    .map(|entry| (entry.key, entry.value))
                    .collect(),
            ));
        }
        // An empty map gives the same answer as one that is not loaded.
        let loaded = self
            .ask_runtime::<Loaded>(Request::new(Method::GET, &["runtime", "maps", map.name()]))
            .await?;
        Ok(loaded
            .filter(|loaded| {
                loaded
                    .description
                    .split(' ')
                    .any(|word| word == "entry_cnt=0")
            })
            .map(|_| Vec::new()))
    }

    /// The paths in one of HAProxy's listings, as its configuration spells them.
    /// It gives `None` if the API cannot tell.
    pub async fn loaded_paths(&self, listing: &FileListing) -> Result<Option<Vec<String>>, Error> {
        #[derive(Deserialize)]
        struct Listed {
            file: Option<String>,
            storage_name: Option<String>,
        }
        let get = |path: &[&str]| Request::new(Method::GET, path);
        let request = match listing {
            FileListing::Maps => get(&["runtime", "maps"]).query("include_unmanaged", true),
            FileListing::Patterns => get(&["runtime", "acls"]),
            _ if self.line().await? < ApiLine(3, 2) => return Ok(None),
            FileListing::Certificates => get(&["runtime", "ssl_certs"]),
            FileListing::Authorities => get(&["runtime", "ssl_ca_files"]),
            FileListing::CertificateLists => get(&["runtime", "ssl_crt_lists"]),
            FileListing::CertificatesIn(list) => {
                get(&["runtime", "ssl_crt_lists", "entries"]).query("name", list)
            }
        };
        let listed = self.ask_runtime::<Option<Vec<Listed>>>(request).await?;
        let path = |listed: Listed| listed.file.or(listed.storage_name);
        Ok(listed.map(|listed| listed.into_iter().flatten().filter_map(path).collect()))
    }

    /// Changes the running map only. It gives false if the API refused, which the API also does
    /// after it has set a key that it cannot look up again, such as a network.
    pub async fn edit_running_map(
        &self,
        map: &StoredFile,
        edit: MapEdit<'_>,
    ) -> Result<bool, Error> {
        let (method, key, body) = match edit {
            MapEdit::Add { key, value } => (
                Method::POST,
                None,
                Some(json!({"key": one_word(key), "value": one_word(value)})),
            ),
            MapEdit::Set { key, value } => (
                Method::PUT,
                Some(key),
                Some(json!({"value": one_word(value)})),
            ),
            MapEdit::Delete { key } => (Method::DELETE, Some(key), None),
        };
        let mut request = self.entries_request(method, map, key).await?;
        request.body = body.map(|body| ("application/json", body.to_string()));
        Ok(unless_refused(self.send(request).await)?.is_some())
    }

    async fn entries_request(
        &self,
        method: Method,
        map: &StoredFile,
        key: Option<&str>,
    ) -> Result<Request, Error> {
        let mut request = if self.is_v2().await? {
            Request::new(method, &["runtime", "maps_entries"]).query("map", map.name())
        } else {
            Request::new(method, &["runtime", "maps", map.name(), "entries"])
        };
        request.path.extend(key.map(one_word));
        Ok(request)
    }
}
