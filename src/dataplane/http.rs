//! The real transport: HTTP over TCP, TLS or a unix socket.

use std::error::Error as StdError;
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::future::BoxFuture;
use reqwest::multipart::{Form, Part};
use reqwest::{Certificate, Identity, Url, header};
use secrecy::{ExposeSecret, SecretString};

use super::{Error, Reply, Request, Transport};

/// Far above any real reply: the statistics of 10,000 servers are about 8 MiB.
const MAX_REPLY_MIB: usize = 128;

/// How many times `request_timeout` a commit or a reload may take.
const SLOW_FACTOR: u32 = 6;

/// The API closes a connection that has been idle for 10 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where an API listens.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Without the version, and without a trailing slash.
    base: Url,
    socket: Option<String>,
}

/// Everything needed to talk to one API.
#[derive(Debug)]
#[allow(missing_docs, reason = "these are the provider's arguments")]
pub struct Connection {
    pub endpoint: Endpoint,
    pub login: Option<(String, SecretString)>,
    pub ca_certificate: Option<String>,
    /// The client's certificate and key.
    pub identity: Option<(String, SecretString)>,
    pub insecure: bool,
    pub request_timeout: Duration,
}

/// A [`Connection`] that cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SetupError {
    #[error(
        "It holds no PEM certificate that can be read. Give the file's content, as in file(\"ca.pem\"), not its path."
    )]
    CaCertificate,
    #[error(
        "The client certificate and its key cannot be used: {0}. Give both as PEM text; the key must match the certificate and must not be encrypted."
    )]
    Identity(String),
    #[error("The HTTP client cannot be set up: {0}. If this machine has no trust store, set `ca_certificate`.")]
    Other(String),
}

/// A pool of connections to one API.
pub struct Http {
    client: reqwest::Client,
    connection: Connection,
}

impl Endpoint {
    /// Reads the `url` argument. The error never repeats it, since it may hold a password.
    pub fn parse(text: &str) -> Result<Endpoint, &'static str> {
        const FORM: &str = "Write it with a scheme, as http://host:5555, https://host:5555 or unix:///path/to/socket.";
        let text = text.trim();
        let socket = text.strip_prefix("unix://").filter(|path| cfg!(unix) && !path.is_empty());
        let mut base = Url::parse(if socket.is_some() { "http://localhost" } else { text }).map_err(|_| FORM)?;
        if !matches!(base.scheme(), "http" | "https") {
            return Err(FORM);
        }
        if !base.username().is_empty() || base.password().is_some() {
            return Err("It holds a login, which would show in messages. Move that to `username` and `password`.");
        }
        if base.query().is_some() || base.fragment().is_some() {
            return Err("It holds a `?` or a `#`. Give only the scheme, host, port and any path prefix.");
        }
        let path = base.path().trim_end_matches('/');
        let prefix = path.strip_suffix("/v2").or(path.strip_suffix("/v3")).unwrap_or(path).to_owned();
        base.set_path(&prefix);
        Ok(Endpoint { base, socket: socket.map(str::to_owned) })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.socket {
            Some(path) => write!(out, "unix://{path}"),
            None => out.write_str(self.base.as_str().trim_end_matches('/')),
        }
    }
}

/// PEM as people save it: with a byte order mark, or indented in a heredoc.
fn tidy_pem(text: &str) -> String {
    text.lines().flat_map(|line| [line.trim_start_matches('\u{feff}').trim(), "\n"]).collect()
}

impl Http {
    /// Sends nothing yet.
    pub fn new(connection: Connection) -> Result<Http, SetupError> {
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .pool_idle_timeout(IDLE_TIMEOUT)
            .connect_timeout(connection.request_timeout)
            .tls_danger_accept_invalid_certs(connection.insecure);
        if let Some(pem) = &connection.ca_certificate {
            let roots = Certificate::from_pem_bundle(tidy_pem(pem).as_bytes()).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or(SetupError::CaCertificate)?);
        } else if connection.endpoint.base.scheme() == "http" {
            // Loading the system's trust store would cost more than a whole plan.
            builder = builder.tls_certs_only([]);
        }
        if let Some((certificate, key)) = &connection.identity {
            let pem = tidy_pem(certificate) + &tidy_pem(key.expose_secret());
            builder = builder
                .identity(Identity::from_pem(pem.as_bytes()).map_err(|error| SetupError::Identity(cause(&error)))?);
        }
        #[cfg(unix)]
        if let Some(path) = &connection.endpoint.socket {
            builder = builder.unix_socket(path.as_str());
        }
        let blame = if connection.identity.is_some() { SetupError::Identity } else { SetupError::Other };
        Ok(Http { client: builder.build().map_err(|error| blame(cause(&error)))?, connection })
    }

    async fn exchange(&self, request: Request) -> Result<Reply, Error> {
        let timeout = self.connection.request_timeout.saturating_mul(if request.slow { SLOW_FACTOR } else { 1 });
        let mut url = self.connection.endpoint.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&request.path);
        }
        let mut builder = self.client.request(request.method, url).query(&request.query).timeout(timeout);
        if let Some((user, password)) = &self.connection.login {
            builder = builder.basic_auth(user, Some(password.expose_secret()));
        }
        if let Some((content_type, content)) = request.body {
            builder = builder.header(header::CONTENT_TYPE, content_type).body(content);
        }
        if let Some((name, content)) = request.upload {
            builder = builder.multipart(Form::new().part("file_upload", Part::text(content).file_name(name)));
        }
        if let Some(actions) = request.runtime_actions {
            builder = builder.header("X-Runtime-Actions", actions);
        }

        let mut response = builder.send().await.map_err(|error| classify(&error, timeout))?;
        let version =
            response.headers().get("Configuration-Version").and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| classify(&error, timeout))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_MIB << 20 {
                return Err(Error::TooLarge(MAX_REPLY_MIB));
            }
        }
        Ok(Reply { status: response.status().as_u16(), version, body })
    }
}

impl Transport for Http {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(async move {
            let (method, path, start) = (request.method.clone(), request.path.join("/"), Instant::now());
            let result = self.exchange(request).await;
            let outcome = result.as_ref().map(|reply| reply.status);
            tracing::debug!(node = %self.connection.endpoint, ?outcome, took = ?start.elapsed(), "{method} /{path}");
            result
        })
    }
}

/// An error and all that lies under it. `io::Error::source` skips the error that it wraps, so that is asked for.
fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

fn cause(error: &reqwest::Error) -> String {
    chain(error).last().map(ToString::to_string).unwrap_or_default()
}

fn classify(error: &reqwest::Error, timeout: Duration) -> Error {
    let refused = chain(error)
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|io| io.kind() == io::ErrorKind::ConnectionRefused);
    match chain(error).find_map(|error| error.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(problem)) => Error::Untrusted(problem.to_string()),
        Some(rustls::Error::InvalidMessage(_)) => Error::NotTls,
        Some(other) => Error::Tls(other.to_string()),
        None if refused => Error::Refused,
        None if error.is_timeout() => Error::Timeout(timeout),
        // A plain server that hangs up on a TLS greeting has still answered.
        None if error.is_connect() && cause(error).contains("handshake") => Error::Tls(cause(error)),
        None if error.is_connect() => Error::Unreachable(cause(error)),
        None if cause(error).starts_with("invalid HTTP") => {
            Error::NotTheApi("it does not speak plain HTTP; if it speaks TLS, use https://".into())
        }
        None => Error::CutShort(cause(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_prefix_and_loses_its_version() {
        let parse = |text| Endpoint::parse(text).map(|endpoint| endpoint.to_string()).ok();
        assert_eq!(parse("http://lb:5555/v2/").as_deref(), Some("http://lb:5555"));
        assert_eq!(parse("https://lb/api/v3").as_deref(), Some("https://lb/api"));
        assert_eq!(parse("unix:///run/api.sock").as_deref(), Some("unix:///run/api.sock"));
        assert_eq!(["lb:5555", "127.0.0.1:5555", "http://u:p@lb", "ftp://lb", ""].map(parse), [const { None }; 5]);
    }
}
