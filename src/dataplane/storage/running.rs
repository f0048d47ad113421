//! Certificates, maps and pattern files as the running HAProxy holds them.

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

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

/// An ACL's list of patterns in HAProxy's memory.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PatternList {
    /// Its number, which holds only until the next reload.
    id: String,
    storage_name: String,
    description: String,
}

/// One pattern of such a list.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct RunningPattern {
    /// What tells it from every other pattern, equal ones included.
    pub id: String,
    /// The API drops the rest of it.
    #[serde(rename = "value")]
    pub first_word: String,
}

/// One change to a running list of patterns.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum PatternEdit<'a> {
    Add(&'a str),
    Remove(&'a RunningPattern),
}

/// The API appends to a map only while the lines of one request stay below this many bytes. From
/// there on it replaces the whole map, and loses entries.
const APPEND_LIMIT: usize = 8192;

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
        // The API refuses these in a URL, where dots alone would be a step in the path.
        // 3.4 can decode a `%` twice, and would then change another key.
        let fits_url = |key: &str| {
            !key.chars().any(|c| "<>*;$#&{}\"%".contains(c)) && !matches!(key, "." | "..")
        };
        match *self {
            MapEdit::Add { key, value } => fits_command(key) && fits_command(value),
            MapEdit::Set { key, value } => fits_url(key) && fits_command(value),
            MapEdit::Delete { key } => fits_url(key),
        }
    }
}

/// Whether the text can stand in a runtime command, where `;` ends the command, `<<` starts a
/// payload and a NUL ends the line.
pub fn fits_command(text: &str) -> bool {
    !text.contains([';', '\0']) && !text.contains("<<")
}

/// Whether HAProxy's description of a map or a list says that it has no entry. The API answers a
/// request for those entries as it does for a file that is not loaded.
fn is_described_as_empty(description: &str) -> bool {
    description.split(' ').any(|word| word == "entry_cnt=0")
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
        let loaded = self
            .ask_runtime::<Loaded>(Request::new(Method::GET, &["runtime", "maps", map.name()]))
            .await?;
        Ok(loaded
            .filter(|loaded| is_described_as_empty(&loaded.description))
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
        let request = self.entries_request(method, map, key).await?;
        self.is_accepted(request, body).await
    }

    /// Adds entries to the end of the running map, many in each request. It gives false if the API
    /// refused, or if an entry is too long for a request. HAProxy does not refuse a key that it has
    /// already, so this is not safe to repeat.
    pub async fn append_to_running_map(
        &self,
        map: &StoredFile,
        entries: &[(&str, &str)],
    ) -> Result<bool, Error> {
        let mut rest = entries.iter().peekable();
        while rest.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let line_length = |(key, value): &(&str, &str)| key.len() + value.len() + " \n".len();
            while let Some(entry) = rest.next_if(|entry| bytes + line_length(entry) < APPEND_LIMIT)
            {
                bytes += line_length(entry);
                batch.push(json!({"key": entry.0, "value": entry.1}));
            }
            let request = Request::new(Method::PUT, &["runtime", "maps", map.name()]);
            if batch.is_empty() || !self.is_accepted(request, Some(batch.into())).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The list that HAProxy has loaded from `path`, or `None` if it has none or cannot be asked.
    pub async fn pattern_list(&self, path: &str) -> Result<Option<PatternList>, Error> {
        let request = Request::new(Method::GET, &["runtime", "acls"]);
        let lists = self.ask_runtime::<Option<Vec<PatternList>>>(request);
        let mut lists = lists.await?.flatten().into_iter().flatten();
        Ok(lists.find(|list| list.storage_name == path))
    }

    /// The patterns of a list, or `None` if the API cannot show them.
    pub async fn running_patterns(
        &self,
        list: &PatternList,
    ) -> Result<Option<Vec<RunningPattern>>, Error> {
        if is_described_as_empty(&list.description) {
            return Ok(Some(Vec::new()));
        }
        let request = self.patterns_request(Method::GET, &list.id).await?;
        Ok(self.ask_runtime::<Option<_>>(request).await?.flatten())
    }

    /// Changes the running list only. The API's answer says nothing, since it also refuses after it
    /// has added a pattern that it cannot look up again, such as a network.
    pub async fn edit_patterns(
        &self,
        list: &PatternList,
        edit: PatternEdit<'_>,
    ) -> Result<(), Error> {
        let (method, id, body) = match edit {
            PatternEdit::Add(text) => (Method::POST, None, Some(json!({"value": one_word(text)}))),
            PatternEdit::Remove(pattern) => (Method::DELETE, Some(pattern.id.clone()), None),
        };
        let mut request = self.patterns_request(method, &list.id).await?;
        request.path.extend(id);
        self.is_accepted(request, body).await.map(drop)
    }

    /// Builds a new version of the list that was loaded from `path`, and has HAProxy turn to it in
    /// one step. It gives false if the API refused.
    pub async fn swap_patterns(&self, path: &str, patterns: &[&str]) -> Result<bool, Error> {
        let request = self.patterns_request(Method::PUT, &one_word(path)).await?;
        let body = patterns.iter().map(|it| json!({"value": one_word(it)}));
        self.is_accepted(request.slow(), Some(body.collect())).await
    }

    async fn is_accepted(&self, mut request: Request, body: Option<Json>) -> Result<bool, Error> {
        request.body = body.map(|body| ("application/json", body.to_string()));
        Ok(unless_refused(self.send(request).await)?.is_some())
    }

    async fn patterns_request(&self, method: Method, list: &str) -> Result<Request, Error> {
        Ok(if self.is_v2().await? {
            Request::new(method, &["runtime", "acl_file_entries"]).query("acl_id", list)
        } else {
            Request::new(method, &["runtime", "acls", list, "entries"])
        })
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
