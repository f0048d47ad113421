//! This module turns a failure of the HTTP library into an error that names its cause.

use std::error::Error as StdError;
use std::io;
use std::time::Duration;

use rustls::{AlertDescription as Alert, CertificateError};

use super::proxy::Proxy;
use super::{Connection, Error};

/// Returns an error and all its causes. `io::Error::source` skips the error that it wraps, so
/// that one is taken from `get_ref`.
fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<io::Error>() {
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => (*error).source(),
        }
    })
}

/// Returns the message of the innermost cause, which is the most specific one.
pub fn cause(error: &reqwest::Error) -> String {
    chain(error)
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// Explains a failure that came before the head of a reply.
pub fn of_request(
    error: &reqwest::Error,
    connection: &Connection,
    proxy: Option<&Proxy>,
    timeout: Duration,
) -> Error {
    let direct = of_direct_request(error, connection, timeout);
    let Some(proxy) = proxy.map(|proxy| proxy.name.clone()) else {
        return direct;
    };
    // The library's errors for a tunnel are private, so only their text tells them apart.
    let in_tunnel = chain(error).any(|error| error.to_string().starts_with("tunnel error"));
    let at_proxy = in_tunnel || (error.is_connect() && !connection.endpoint.is_https());
    match cause(error).as_str() {
        _ if error.is_timeout() => Error::ProxySilent { proxy, timeout },
        "tunnel error: proxy authorization required" => Error::ProxyRefused { proxy, status: 407 },
        "tunnel error: unsuccessful" => Error::ProxyFailed {
            proxy,
            cause: "it would not or could not connect to the API".into(),
        },
        cause if at_proxy || direct.is_unreachable() => Error::ProxyFailed {
            proxy,
            cause: cause.into(),
        },
        _ => direct,
    }
}

/// Explains a failure in the body of a reply. Something has answered by then, so the error never
/// says that the API is unreachable.
pub fn of_body(error: &reqwest::Error, timeout: Duration) -> Error {
    if error.is_timeout() {
        Error::SlowReply(timeout)
    } else {
        Error::CutShort(cause(error))
    }
}

fn of_direct_request(error: &reqwest::Error, connection: &Connection, timeout: Duration) -> Error {
    if let Some(tls) = chain(error).find_map(|error| error.downcast_ref::<rustls::Error>()) {
        return of_tls(tls, connection.identity.is_some());
    }
    let has_io_error = |kind| {
        chain(error)
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .any(|io| io.kind() == kind)
    };
    let cause = cause(error);
    let at_socket = error.is_connect() && connection.endpoint.socket().is_some();
    if has_io_error(io::ErrorKind::ConnectionRefused) {
        Error::Refused
    } else if error.is_timeout() {
        Error::Timeout(timeout)
    } else if at_socket && has_io_error(io::ErrorKind::NotFound) {
        Error::NoSocket
    } else if at_socket {
        Error::Socket(cause)
    } else if error.is_connect()
        && (cause.contains("handshake") || has_io_error(io::ErrorKind::ConnectionReset))
    {
        // A server that hangs up on a TLS greeting has still answered.
        Error::Tls(cause)
    } else if error.is_connect() {
        Error::Unreachable(cause)
    } else if cause.starts_with("invalid HTTP") {
        Error::NotTheApi("it does not speak plain HTTP; if it speaks TLS, use https://".into())
    } else {
        Error::CutShort(cause)
    }
}

fn of_tls(error: &rustls::Error, has_certificate: bool) -> Error {
    match error {
        rustls::Error::InvalidCertificate(problem) => match problem {
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                Error::WrongName(problem.to_string())
            }
            CertificateError::UnknownIssuer => Error::Untrusted("an unknown CA signed it".into()),
            _ => Error::Untrusted(problem.to_string()),
        },
        rustls::Error::InvalidMessage(_) => Error::NotTls,
        rustls::Error::AlertReceived(
            alert @ (Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnknownCA
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate),
        ) => match has_certificate {
            true => Error::CertificateRefused(format!("{alert:?}")),
            false => Error::NeedsCertificate,
        },
        _ => Error::Tls(error.to_string()),
    }
}
