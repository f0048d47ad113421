//! The flags by which a command reaches a node. They stand for a provider block.

use std::path::PathBuf;

use crate::plugin::{Diagnostics, Severity, Value};

#[derive(clap::Args)]
pub struct ConnectionFlags {
    /// The API's user [default: $HAPROXY_USER]
    #[arg(long)]
    username: Option<String>,
    /// That user's password. Other users of this machine can see a flag
    /// [default: $HAPROXY_PASSWORD]
    #[arg(long)]
    password: Option<String>,
    /// A PEM file of the CAs to trust [default: the text in $HAPROXY_CA_CERTIFICATE]
    #[arg(long, value_name = "PATH")]
    ca_certificate: Option<PathBuf>,
    /// A PEM file of a certificate to log in with
    /// [default: the text in $HAPROXY_CLIENT_CERTIFICATE]
    #[arg(long, value_name = "PATH")]
    client_certificate: Option<PathBuf>,
    /// A PEM file of that certificate's key [default: the text in $HAPROXY_CLIENT_KEY]
    #[arg(long, value_name = "PATH")]
    client_key: Option<PathBuf>,
    /// Do not verify the API's certificate [default: $HAPROXY_INSECURE]
    #[arg(long)]
    insecure: bool,
    /// How long a read may take [default: 10s]
    #[arg(long, value_name = "DURATION")]
    request_timeout: Option<String>,
}

impl ConnectionFlags {
    /// The provider block that the flags stand for, for the nodes at `urls`.
    pub fn provider_block(&self, urls: &[String]) -> Result<Value, String> {
        let read = |path: &Option<PathBuf>| {
            let read = |path: &PathBuf| match std::fs::read(path) {
                // The provider block would take an empty text for an argument that is not set.
                Ok(bytes) if bytes.is_empty() => {
                    Err(format!("{} is empty. Give a PEM file.", path.display()))
                }
                Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
                Err(error) => Err(format!("Cannot read {}: {error}", path.display())),
            };
            path.as_ref().map(read).transpose()
        };
        let texts = [
            ("username", self.username.clone()),
            ("password", self.password.clone()),
            ("request_timeout", self.request_timeout.clone()),
            ("ca_certificate", read(&self.ca_certificate)?),
            ("client_certificate", read(&self.client_certificate)?),
            ("client_key", read(&self.client_key)?),
        ];
        let texts = texts
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?.into())));
        let nodes = match urls {
            [] => None,
            [url] => Some(("url", url.as_str().into())),
            _ => Some((
                "urls",
                Value::List(urls.iter().map(|it| it.as_str().into()).collect()),
            )),
        };
        Ok(texts
            .chain(nodes)
            .chain(self.insecure.then_some(("insecure", Value::Bool(true))))
            .collect())
    }
}

/// Prints the errors and warnings to stderr.
pub fn print_diagnostics(report: Diagnostics) {
    for diagnostic in report.0 {
        let severity = if diagnostic.severity == Severity::Error {
            "Error"
        } else {
            "Warning"
        };
        eprintln!("{severity}: {}. {}", diagnostic.summary, diagnostic.detail);
    }
}
