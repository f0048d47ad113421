//! The `export` command.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::plugin::{Diagnostics, Provider, Severity, Value};
use crate::provider::HaproxyProvider;

/// Prints the configuration that adopts a running balancer as it is.
///
/// Its plan is imports only. What it cannot express is listed on stderr. It only reads from
/// the API.
#[derive(clap::Args)]
pub struct Arguments {
    /// Export only this section, as NAME or as in backend/NAME. Can be repeated
    #[arg(long = "section", value_name = "NAME", value_delimiter = ',')]
    sections: Vec<String>,
    /// Write the values of the sensitive variables to this new .tfvars file, with mode 0600
    #[arg(long, value_name = "PATH")]
    secrets_file: Option<PathBuf>,
    /// Where the Data Plane API listens [default: $HAPROXY_ENDPOINT]
    #[arg(long)]
    url: Option<String>,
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

impl Arguments {
    /// The provider block that the flags stand for.
    fn provider_block(&self) -> Result<Value, String> {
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
            ("url", self.url.clone()),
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
        Ok(texts
            .chain(self.insecure.then_some(("insecure", Value::Bool(true))))
            .collect())
    }
}

/// Runs the command. The configuration goes to stdout only once all of it has been made.
pub async fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let (provider, mut report) = (HaproxyProvider::default(), Diagnostics::default());
    provider.configure(&arguments.provider_block()?, &mut report);
    let export = if report.has_errors() {
        None
    } else {
        provider.export(&arguments.sections, &mut report).await
    };
    for diagnostic in report.0 {
        let severity = if diagnostic.severity == Severity::Error {
            "Error"
        } else {
            "Warning"
        };
        eprintln!("{severity}: {}. {}", diagnostic.summary, diagnostic.detail);
    }
    let export = export.ok_or("Nothing was exported. `export --help` lists the flags.")?;

    match &arguments.secrets_file {
        Some(path) => write_private(path, &export.secrets).map_err(|error| {
            format!(
                "Cannot create {}: {error}. Give --secrets-file a new path.",
                path.display()
            )
        })?,
        None if export.secrets.is_empty() => {}
        None => eprintln!(
            "Secrets became variables. To get their values, run this again with --secrets-file PATH."
        ),
    }
    if export.configuration.is_empty() {
        eprintln!(
            "Warning: The export is empty. The node's file has nothing that a resource can stand for."
        );
    }
    if !export.left_out.is_empty() {
        eprintln!(
            "Not expressed in the export. These stay on the node as they are:\n  {}",
            export.left_out.join("\n  ")
        );
    }
    Ok(std::io::stdout().write_all(export.configuration.as_bytes())?)
}

/// Never replaces a file, which may hold other secrets or be readable by others.
fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
        .write(true)
        .create_new(true)
        .open(path)?
        .write_all(text.as_bytes())
}
