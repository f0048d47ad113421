//! The real transport: HTTP over TCP, TLS or a unix socket.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, Response, StatusCode, header};
use secrecy::ExposeSecret;

use super::limit::ReplyLimit;
use super::proxy::Proxy;
use super::transport::Upload;
use super::{Connection, Error, Reply, Request, SetupError, Transport, failure, tls};

/// A commit or a reload may take this many times `request_timeout`.
const SLOW_FACTOR: u32 = 6;

/// The API closes a connection that has been idle for 10 s, so the pool drops it well before.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A request whose connection closes under it is sent at most this often, where that is safe.
const MOST_TRIES: usize = 3;

/// A pool of connections to one API.
pub struct Http {
    pooled: reqwest::Client,
    /// This client opens a connection for each request. It takes over once the other side has
    /// closed a reused connection under a request, since that is likely to happen again.
    unpooled: OnceLock<reqwest::Client>,
    connection: Connection,
    /// An unusable proxy variable fails each request and not the setup, because a setup error
    /// points at one of the provider's arguments.
    proxy: Result<Option<Proxy>, Error>,
    limit: ReplyLimit,
}

/// Builds a client that keeps at most `most_idle` connections open between requests.
fn build_client(
    connection: &Connection,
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
        .connect_timeout(connection.request_timeout)
        .tls_danger_accept_invalid_certs(connection.insecure);
    if let Some(proxy) = proxy {
        builder = builder.proxy(reqwest::Proxy::all(proxy.url().clone()).map_err(other)?);
    }
    if let Some(pem) = &connection.ca_certificate {
        builder = builder.tls_certs_only(tls::roots(pem)?);
    } else if !connection.endpoint.is_https()
        && proxy.is_none_or(|proxy| proxy.url().scheme() == "http")
    {
        // Loading the system's trust store would cost more than a whole plan.
        builder = builder.tls_certs_only([]);
    }
    if let Some((certificate, key)) = &connection.identity {
        builder = builder.identity(tls::identity(certificate, key.expose_secret())?);
    }
    #[cfg(unix)]
    if let Some(path) = connection.endpoint.socket() {
        builder = builder.unix_socket(path);
    }
    builder.build().map_err(other)
}

impl Http {
    /// Checks the arguments and prepares the client, without sending anything.
    pub fn new(connection: Connection) -> Result<Http, SetupError> {
        let proxy = match connection.endpoint.socket() {
            Some(_) => Ok(None),
            None => Proxy::choose(connection.endpoint.base(), |name| std::env::var(name).ok()),
        };
        let usable_proxy = proxy.as_ref().ok().and_then(Option::as_ref);
        let pooled = build_client(&connection, usable_proxy, usize::MAX)?;
        Ok(Http {
            pooled,
            unpooled: OnceLock::new(),
            connection,
            proxy,
            limit: ReplyLimit::default(),
        })
    }

    /// Sends a request, and repeats it where that is safe if its connection closes under it. A
    /// server may close an idle connection just as it is used again, silently or with a 408.
    async fn send_despite_closes(&self, request: &Request) -> Result<Reply, Error> {
        for _ in 1..MOST_TRIES {
            let result = self.exchange(request).await;
            let was_not_read = result
                .as_ref()
                .is_ok_and(|reply| reply.status == StatusCode::REQUEST_TIMEOUT);
            if !was_not_read && !matches!(result, Err(Error::CutShort(_))) {
                return result;
            }
            self.stop_pooling();
            // A write that was cut short may have been carried out. Its caller must find that out
            // before it tries again.
            if !was_not_read && request.method != Method::GET {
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
        // After an oversized reply only reads are refused, since a write may be the one that
        // deletes our transaction.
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
        builder = match request.upload.clone() {
            Some(Upload::Plain(content)) => builder
                .header(header::CONTENT_TYPE, "text/plain")
                .body(content),
            Some(Upload::Form { name, content }) => builder
                .multipart(Form::new().part("file_upload", Part::bytes(content).file_name(name))),
            None => builder,
        };
        if let Some(actions) = &request.runtime_actions {
            builder = builder.header("X-Runtime-Actions", actions);
        }
        builder
    }

    fn stop_pooling(&self) {
        let proxy = self.proxy.as_ref().ok().and_then(Option::as_ref);
        self.unpooled.get_or_init(|| {
            build_client(&self.connection, proxy, 0).unwrap_or_else(|_| self.pooled.clone())
        });
    }

    /// Returns the error for a reply that only its headers or our settings can explain. Other
    /// failures are classified later, from the status and the body.
    fn rejection(&self, response: &Response, proxy: Option<&Proxy>) -> Option<Error> {
        let header_text = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let status = response.status().as_u16();
        if response.status().is_redirection() {
            let target = header_text(header::LOCATION)
                .and_then(|location| response.url().join(location).ok());
            // The message leaves out the target's login and query, which may be secret.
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
        // With https the proxy only relays encrypted bytes, so a status cannot be its own.
        let proxy = proxy
            .filter(|_| !self.connection.endpoint.is_https())?
            .name
            .clone();
        match status {
            // The API's own refusals are JSON, and a proxy's are not.
            403 if header_text(header::CONTENT_TYPE).is_some_and(|kind| kind.contains("json")) => {
                None
            }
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
            let result = self.send_despite_closes(&request).await;
            let outcome = result.as_ref().map(|reply| reply.status);
            tracing::debug!(node = %self.connection.endpoint, ?outcome, took = ?start.elapsed(), "{method} /{path}");
            result
        })
    }
}
