//! Every way in which a request can fail is classified here, once. Each message gives the cause
//! and the next step.

use std::time::Duration;

use serde::Deserialize;

/// A failed request.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "The connection was refused. Check that the Data Plane API is running, and that `url` has its host and port, or its socket."
    )]
    Refused,
    #[error(
        "It cannot be reached: {0}. Check the host in `url`, and the network on the way to it."
    )]
    Unreachable(String),
    #[error(
        "There is no socket at that path. Check that the Data Plane API is running on this machine, with `unix` in its `scheme`, and that `url` has its `socket_path`."
    )]
    NoSocket,
    #[error(
        "Its socket cannot be opened: {0}. Check the path in `url`, and that this user may write to the socket."
    )]
    Socket(String),
    #[error(
        "{0} cannot be used. Write it as http://host:port or https://host:port, with any login percent-encoded, or list the API's host in NO_PROXY. SOCKS is not supported."
    )]
    ProxyVariable(&'static str),
    #[error(
        "The proxy {proxy} failed: {cause}. Check the proxy and its way to the API, or list the API's host in NO_PROXY."
    )]
    ProxyFailed { proxy: String, cause: String },
    #[error(
        "Nothing came back through the proxy {proxy} within {timeout:?}. Check the proxy and the API behind it, raise `request_timeout`, or list the API's host in NO_PROXY."
    )]
    ProxySilent { proxy: String, timeout: Duration },
    #[error(
        "The proxy {proxy} refused the request (HTTP {status}). Check the proxy's login in that variable and what the proxy allows, or list the API's host in NO_PROXY."
    )]
    ProxyRefused { proxy: String, status: u16 },
    #[error(
        "It did not answer within {0:?}: the request timed out. Check that the Data Plane API is healthy and that no firewall drops its traffic, or raise `request_timeout`."
    )]
    Timeout(Duration),
    #[error(
        "Its reply began, but did not end within {0:?}: the request timed out. Check the network on the way, or raise `request_timeout`."
    )]
    SlowReply(Duration),
    #[error(
        "The connection closed before the reply was complete: {0}. Check the API's log and any proxy on the way, then try again."
    )]
    CutShort(String),
    #[error(
        "The TLS handshake failed, because this port does not speak TLS. Write `url` with http://, or use the API's TLS port."
    )]
    NotTls,
    #[error("This port speaks TLS, not plain HTTP. Write `url` with https://.")]
    OnlyTls,
    #[error(
        "Its TLS certificate is not trusted: {0}. Set `ca_certificate` to the CA that signed it, or renew it if it has expired. A certificate that is itself a CA cannot serve TLS."
    )]
    Untrusted(String),
    #[error(
        "Its TLS certificate is for another host: {0}. Write `url` with a name that the certificate lists, or issue one that lists this host among its subject alternative names."
    )]
    WrongName(String),
    #[error("It demands a client certificate. Set `client_certificate` and `client_key`.")]
    NeedsCertificate,
    #[error(
        "It refused the client certificate (TLS alert {0}). Check that `client_certificate` has not expired, holds any intermediate CA, and comes from the CA in the API's `tls_ca`."
    )]
    CertificateRefused(String),
    #[error(
        "The TLS handshake failed: {0}. If the API demands a client certificate, set `client_certificate` and `client_key`."
    )]
    Tls(String),
    #[error(
        "It refused the login (HTTP {0}). Check `username` and `password`, or HAPROXY_USER and HAPROXY_PASSWORD."
    )]
    Login(u16),
    #[error(
        "It refused the login (HTTP 401), although a client certificate is set. Without `tls_ca` in its settings, the API needs the right `username` and `password`. With it, some releases before 3.4, such as 2.9.27 and 3.2.15, refuse every login: upgrade the API, or have a proxy in front of it check the certificate."
    )]
    LoginWithCertificate,
    #[error(
        "A proxy on the way answered HTTP {0}. Check that the Data Plane API behind it is running, then try again."
    )]
    Gateway(u16),
    #[error(
        "It redirects to {to} (HTTP {status}), and a login never follows a redirect. If the Data Plane API is there, set `url` to its scheme, host and path prefix."
    )]
    Redirect { status: u16, to: String },
    #[error(
        "What answers there is not a Data Plane API: {0}. Check the port and the path in `url`; the API's usual port is 5555."
    )]
    NotTheApi(String),
    #[error(
        "It is version {0}, and this provider needs Data Plane API 2.8 or later. Upgrade the API."
    )]
    TooOld(String),
    #[error(
        "Its reply is larger than the limit of {0} MiB, which no real configuration is. Check that `url` leads to a Data Plane API."
    )]
    TooLarge(usize),
    #[error(
        "Another writer kept changing the configuration first. Apply again when it is quieter, or raise `apply_timeout`."
    )]
    Conflict,
    #[error(
        "It has too many open transactions. They belong to other clients, so none was deleted. List them with GET services/haproxy/transactions and delete the abandoned ones, or raise the API's `max_open_transactions`."
    )]
    TooManyTransactions,
    /// `haproxy -c` refused the file, which stays in the API under `transaction`.
    #[error("HAProxy refused the configuration: {report}")]
    Invalid {
        report: String,
        transaction: Option<String>,
    },
    /// The file was committed, and then rolled back on disk.
    #[error("HAProxy could not reload: {0}")]
    ReloadFailed(String),
    /// A runtime action that came with a commit failed. The file was committed all the same.
    #[error("HAProxy refused a runtime command: {0}")]
    RuntimeAction(String),
    #[error("It answered HTTP {status}: {message}. The API's log may say more.")]
    Api { status: u16, message: String },
}

impl Error {
    /// Whether nothing answered at all. A refused login or a TLS error is an answer.
    /// It is never true through a forward proxy, whose own failure would look the same.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Error::Refused | Error::Unreachable(_) | Error::NoSocket | Error::Timeout(_)
        )
    }

    /// Whether the request failed before the API looked at its content, so nothing was changed.
    pub fn was_not_sent(&self) -> bool {
        matches!(
            self,
            Error::Refused | Error::NoSocket | Error::Login(_) | Error::LoginWithCertificate
        )
    }

    /// Whether the request used up a whole timeout, which makes it costly to repeat.
    pub fn is_timeout(&self) -> bool {
        matches!(
            self,
            Error::Timeout(_) | Error::SlowReply(_) | Error::ProxySilent { .. }
        )
    }

    /// Whether the API may be restarting, or the network may be at fault. A write that fails in
    /// this way may still have been carried out.
    pub fn is_transient(&self) -> bool {
        self.is_unreachable()
            || self.is_timeout()
            || matches!(
                self,
                Error::CutShort(_) | Error::Gateway(_) | Error::ProxyFailed { .. }
            )
    }

    /// Whether the API could not connect to the runtime socket, as when HAProxy is stopped.
    pub fn is_socket_closed(&self) -> bool {
        self.has_found_no_socket()
            || matches!(self, Error::Api { message, .. } if message.contains("dial unix"))
    }

    /// Whether the API has looked for a runtime socket and found none that works. It says the same
    /// whether none is declared, or the declared one has failed just now.
    pub fn has_found_no_socket(&self) -> bool {
        matches!(self, Error::Api { message, .. } if message.contains("unable to configure runtime"))
    }

    /// Whether the API itself answered 404.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Api { status: 404, .. })
    }

    /// Classifies a reply whose status is not a success.
    pub(super) fn from_reply(status: u16, body: &[u8]) -> Error {
        #[derive(Deserialize)]
        struct Body {
            #[serde(alias = "error")]
            message: String,
        }
        // Some versions wrap the JSON in a string, or in a list.
        let text = serde_json::from_slice::<String>(body)
            .map_or_else(|_| body.to_vec(), String::into_bytes);
        let as_object = serde_json::from_slice::<Body>(&text).ok();
        let as_list = || serde_json::from_slice::<Vec<Body>>(&text).ok()?.pop();
        let message = as_object.or_else(as_list).map(|body| body.message);
        match (status, message) {
            // Before 3.1 the body of a 401 holds the password, so it is never read.
            (status @ (401 | 403 | 407), _) => Error::Login(status),
            (status @ 502..=504, _) => Error::Gateway(status),
            (400, None) if String::from_utf8_lossy(&text).contains("HTTPS") => Error::OnlyTls,
            (status, None) => {
                Error::NotTheApi(format!("it answered HTTP {status} without the API's JSON"))
            }
            (status, Some(message)) => Error::from_message(status, message),
        }
    }

    fn from_message(status: u16, message: String) -> Error {
        match status {
            // API 2.8 gives an error's class as a number where later versions name it, so the rest
            // of the message has to tell a version conflict from a duplicate.
            409 if message.contains("version") && !message.contains("already exist") => {
                Error::Conflict
            }
            // Another client's commit closes every open transaction, including the one behind a raw
            // POST. `20` is the number of that class in API 2.8.
            400 if message.starts_with("transaction does not exist")
                || message.starts_with("20: ") =>
            {
                Error::Conflict
            }
            500 if message.starts_with("cannot read version: transaction does not exist") => {
                Error::Conflict
            }
            429 => Error::TooManyTransactions,
            400 if message.contains("transactionId=") => {
                let id = message
                    .split_once("transactionId=")
                    .and_then(|(_, rest)| rest.split_whitespace().next());
                Error::Invalid {
                    transaction: id.map(str::to_owned),
                    report: message,
                }
            }
            _ if message.starts_with("Reload failed") => Error::ReloadFailed(message),
            500 if message.starts_with("cannot execute") => Error::RuntimeAction(message),
            _ => Error::Api {
                status,
                message: message.trim_end_matches(['.', '\n']).to_owned(),
            },
        }
    }
}
