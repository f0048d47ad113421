//! The `export` command.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::connection::{ConnectionFlags, print_diagnostics};
use crate::plugin::{Diagnostics, Provider};
use crate::provider::HaproxyProvider;
use crate::provider::export::{Export, Request};

/// What the export consists of.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Typed,
    Text,
}

/// Prints the configuration that adopts a running balancer as it is.
///
/// Its plan is imports only, and it builds the same on an empty node. It only reads from the API.
#[derive(clap::Args)]
pub struct Arguments {
    /// Typed resources, with text for what they cannot hold, or one resource and a template
    #[arg(long, value_enum, default_value_t = Format::Typed)]
    format: Format,
    /// With --format text, write the template to this new file, relative to the module
    #[arg(long, value_name = "PATH", default_value = "haproxy.cfg.tftpl")]
    template_file: String,
    /// Export only this section, as NAME or as in backend/NAME. Can be repeated
    #[arg(long = "section", value_name = "NAME", value_delimiter = ',')]
    sections: Vec<String>,
    /// Write the values of the sensitive variables to this new .tfvars file, with mode 0600
    #[arg(long, value_name = "PATH")]
    secrets_file: Option<PathBuf>,
    /// Where the Data Plane API listens [default: $HAPROXY_ENDPOINT]
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Runs the command. The configuration goes to stdout only once all of it has been made.
pub async fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let template_path = (arguments.format == Format::Text).then_some(&*arguments.template_file);
    if template_path.is_some_and(|path| Path::new(path).is_absolute()) {
        return Err(
            "Give --template-file a path that is relative to the module, and run this there."
                .into(),
        );
    }
    let request = Request {
        sections: &arguments.sections,
        template_path,
    };
    let (provider, mut report) = (HaproxyProvider::default(), Diagnostics::default());
    provider.configure(
        &arguments
            .connection
            .provider_block(arguments.url.as_slice())?,
        &mut report,
    );
    let export = if report.has_errors() {
        None
    } else {
        provider.export(&request, &mut report).await
    };
    print_diagnostics(report);
    let Export { files, left_out } =
        export.ok_or("Nothing was exported. `export --help` lists the flags.")?;

    let template_path = template_path
        .filter(|_| !files.template.is_empty())
        .map(Path::new);
    if let Some(path) = template_path {
        create(path, &files.template, 0o666, "--template-file")?;
    }
    match &arguments.secrets_file {
        Some(path) => create(path, &files.secrets, 0o600, "--secrets-file").inspect_err(|_| {
            // The template would stand in the way of the next try.
            let _ = template_path.map(std::fs::remove_file);
        })?,
        None if files.secrets.is_empty() => {}
        None => eprintln!(
            "Secrets became variables. To get their values, run this again with --secrets-file PATH."
        ),
    }
    if files.configuration.is_empty() {
        eprintln!(
            "Warning: The export is empty. The node's file has nothing that a resource can stand for."
        );
    }
    if !left_out.is_empty() {
        eprintln!(
            "Not expressed in the export. These stay on the node as they are:\n  {}",
            left_out.join("\n  ")
        );
    }
    Ok(std::io::stdout().write_all(files.configuration.as_bytes())?)
}

/// Never replaces a file, which may hold edits or other secrets, or be readable by others. `flag`
/// is the one that gave the path.
#[cfg_attr(not(unix), allow(unused_variables, reason = "only unix has modes"))]
fn create(path: &Path, text: &str, mode: u32, flag: &str) -> Result<(), String> {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let file = options.write(true).create_new(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| {
            format!(
                "Cannot create {}: {error}. Give {flag} a new path.",
                path.display()
            )
        })
}
