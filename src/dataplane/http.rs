//! The real transport: HTTP over TCP, TLS or a unix socket.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, Response, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};

use super::limit::Limit;
use super::proxy::Proxy;
use super::{Endpoint, Error, Reply, Request, Transport, failure, tls};

/// How many times `request_timeout` a commit or a reload may take.
const SLOW_FACTOR: u32 = 6;

/// The API closes a connection that has been idle for 10 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a request is sent whose connection closes under it, where that is safe.
const MOST_TRIES: usize = 3;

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
    #[error("The client certificate cannot be used: {0}.")]
    Identity(String),
    #[error(
        "The HTTP client cannot be set up: {0}. If this machine has no trust store, set `ca_certificate`."
    )]
    Other(String),
}

/// A pool of connections to one API.
pub struct Http {
    pooled: reqwest::Client,
    /// Takes over once the other side has closed a connection under a request, as it may do with the next one too.
    unpooled: OnceLock<reqwest::Client>,
    connection: Connection,
    /// A variable that cannot be used fails each request, since it is not the fault of any argument.
    proxy: Result<Option<Proxy>, Error>,
    limit: Limit,
}

impl Connection {
    fn client(
        &self,
        proxy: Option<&Proxy>,
        most_idle: usize,
    ) -> Result<reqwest::Client, SetupError> {
        let other = |error| SetupError::Other(failure::cause(&error));
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .user_agent(concat!(
                env!("CARGO_PKG_NAME"),
                "/",
                env!("CARGO_PKG_VERSION")
            ))
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(most_idle)
            .connect_timeout(self.request_timeout)
            .tls_danger_accept_invalid_certs(self.insecure);
        if let Some(proxy) = proxy {
            builder = builder.proxy(reqwest::Proxy::all(proxy.url().clone()).map_err(other)?);
        }
        if let Some(pem) = &self.ca_certificate {
            builder = builder.tls_certs_only(tls::roots(pem)?);
        } else if !self.endpoint.is_https()
            && proxy.is_none_or(|proxy| proxy.url().scheme() == "http")
        {
            // Loading the system's trust store would cost more than a whole plan.
            builder = builder.tls_certs_only([]);
        }
        if let Some((certificate, key)) = &self.identity {
            builder = builder.identity(tls::identity(certificate, key.expose_secret())?);
        }
        #[cfg(unix)]
        if let Some(path) = self.endpoint.socket() {
            builder = builder.unix_socket(path);
        }
        builder.build().map_err(other)
    }
}

impl Http {
    /// Sends nothing yet.
    pub fn new(connection: Connection) -> Result<Http, SetupError> {
        let proxy = match connection.endpoint.socket() {
            Some(_) => Ok(None),
            None => Proxy::choose(connection.endpoint.base(), |name| std::env::var(name).ok()),
        };
        let pooled = connection.client(proxy.as_ref().ok().and_then(Option::as_ref), usize::MAX)?;
        Ok(Http {
            pooled,
            unpooled: OnceLock::new(),
            connection,
            proxy,
            limit: Limit::default(),
        })
    }

    /// A server may close an idle connection just as it is used again: without a word, or with a 408.
    async fn despite_closes(&self, request: &Request) -> Result<Reply, Error> {
        for _ in 1..MOST_TRIES {
            let result = self.exchange(request).await;
            let unread = result
                .as_ref()
                .is_ok_and(|reply| reply.status == StatusCode::REQUEST_TIMEOUT);
            if !unread && !matches!(result, Err(Error::CutShort(_))) {
                return result;
            }
            self.stop_pooling();
            // Any other write may have been carried out, which its caller finds out before it tries again.
            if !unread && request.method != Method::GET {
                return result;
            }
        }
        self.exchange(request).await
    }

    async fn exchange(&self, request: &Request) -> Result<Reply, Error> {
        let proxy = self.proxy.as_ref().map_err(Error::clone)?.as_ref();
        let timeout = self
            .connection
            .request_timeout
            .saturating_mul(if request.slow { SLOW_FACTOR } else { 1 });
        // A write still goes out, since it may be the one that deletes our transaction.
        if request.method == Method::GET {
            self.limit.check()?;
        }
        let response = self.prepare(request).timeout(timeout).send().await;
        let response = response
            .map_err(|error| failure::of_request(&error, &self.connection, proxy, timeout))?;
        if let Some(error) = self.rejection(&response, proxy) {
            return Err(error);
        }
        let status = response.status().as_u16();
        let version = response
            .headers()
            .get("Configuration-Version")
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let body = self
            .limit
            .read(response, |error| failure::of_body(&error, timeout))
            .await?;
        Ok(Reply {
            status,
            version,
            body,
        })
    }

    fn prepare(&self, request: &Request) -> reqwest::RequestBuilder {
        let mut url = self.connection.endpoint.base().clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&request.path);
        }
        let client = self.unpooled.get().unwrap_or(&self.pooled);
        let mut builder = client
            .request(request.method.clone(), url)
            .query(&request.query);
        if let Some((user, password)) = &self.connection.login {
            builder = builder.basic_auth(user, Some(password.expose_secret()));
        }
        if let Some((content_type, content)) = request.body.clone() {
            builder = builder
                .header(header::CONTENT_TYPE, content_type)
                .body(content);
        }
        if let Some((name, content)) = request.upload.clone() {
            builder = builder
                .multipart(Form::new().part("file_upload", Part::text(content).file_name(name)));
        }
        if let Some(actions) = &request.runtime_actions {
            builder = builder.header("X-Runtime-Actions", actions);
        }
        builder
    }

    fn stop_pooling(&self) {
        let proxy = self.proxy.as_ref().ok().and_then(Option::as_ref);
        self.unpooled.get_or_init(|| {
            self.connection
                .client(proxy, 0)
                .unwrap_or_else(|_| self.pooled.clone())
        });
    }

    /// The error for a reply that takes its headers or our settings to explain.
    fn rejection(&self, response: &Response, proxy: Option<&Proxy>) -> Option<Error> {
        let text = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let status = response.status().as_u16();
        if response.status().is_redirection() {
            let target =
                text(header::LOCATION).and_then(|location| response.url().join(location).ok());
            // A login or a query in it may be secret.
            let to =
                target.map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path()));
            return Some(Error::Redirect {
                status,
                to: to.unwrap_or_else(|| "no valid address".into()),
            });
        }
        if status == 401 && self.connection.identity.is_some() {
            return Some(Error::LoginWithCertificate);
        }
        // In a tunnel, a proxy has no voice.
        let proxy = proxy
            .filter(|_| !self.connection.endpoint.is_https())?
            .name
            .clone();
        match status {
            403 if text(header::CONTENT_TYPE).is_some_and(|kind| kind.contains("json")) => None,
            403 | 407 => Some(Error::ProxyRefused { proxy, status }),
            502..=504 => Some(Error::ProxyFailed {
                proxy,
                cause: format!("it answered HTTP {status}"),
            }),
            _ => None,
        }
    }
}

impl Transport for Http {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Reply, Error>> {
        Box::pin(async move {
            let (method, path, start) = (&request.method, request.path.join("/"), Instant::now());
            let result = self.despite_closes(&request).await;
            let outcome = result.as_ref().map(|reply| reply.status);
            tracing::debug!(node = %self.connection.endpoint, ?outcome, took = ?start.elapsed(), "{method} /{path}");
            result
        })
    }
}
