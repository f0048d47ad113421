//! Requests and replies, apart from how they travel.

use futures_util::future::BoxFuture;
use reqwest::Method;

use super::Error;

/// Carries requests to one API. The writer's property test puts a model of the API here.
pub trait Transport: Send + Sync + 'static {
    /// Sends one request. A reply with any status is `Ok`, unless only its headers can explain it,
    /// as with a redirect.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Error>>;
}

/// One request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The HTTP method.
    pub method: Method,
    /// The segments of the path, from `v2` or `v3` on, not yet escaped.
    pub path: Vec<String>,
    /// The names and values of the query, not yet escaped.
    pub query: Vec<(&'static str, String)>,
    /// The content type and the content.
    pub body: Option<(&'static str, String)>,
    /// A file's content, sent in place of `body`.
    pub upload: Option<Upload>,
    /// The `X-Runtime-Actions` header.
    pub runtime_actions: Option<String>,
    /// Whether the API may take long, as for `haproxy -c` or a reload, and so gets more time.
    pub slow: bool,
}

/// The content of haproxy.cfg or of a stored file, which need not be UTF-8.
#[derive(Clone, Debug)]
pub enum Upload {
    /// The bytes are the whole body.
    Plain(Vec<u8>),
    /// The bytes are the only field of a form.
    Form {
        /// The file's name.
        name: String,
        /// The file's content.
        content: Vec<u8>,
    },
}

/// One reply.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The `Configuration-Version` header. It is the version in the API's memory, which the API
    /// reads after it has made the body, so the body may be older.
    pub version: Option<u64>,
    /// The whole body.
    pub body: Vec<u8>,
}

impl Request {
    pub(super) fn new(method: Method, path: &[&str]) -> Request {
        let path = path.iter().map(|segment| (*segment).to_owned()).collect();
        Request {
            method,
            path,
            query: Vec::new(),
            body: None,
            upload: None,
            runtime_actions: None,
            slow: false,
        }
    }

    pub(super) fn query(mut self, name: &'static str, value: impl ToString) -> Request {
        self.query.push((name, value.to_string()));
        self
    }

    pub(super) fn slow(self) -> Request {
        Request { slow: true, ..self }
    }
}
