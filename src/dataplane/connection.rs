//! The provider's arguments that say how to reach one API, and the errors in them.

use std::time::Duration;

use secrecy::SecretString;

use super::Endpoint;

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

/// Why a [`Connection`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SetupError {
    #[error("It {0}.")]
    CaCertificate(String),
    #[error("The client certificate cannot be used: {0}.")]
    Identity(String),
    #[error(
        "The HTTP client cannot be set up: {0}. If this machine has no trust store, set `ca_certificate`."
    )]
    Other(String),
}
