//! `haproxy_configuration`.

mod bad_input;
mod files;
mod inheritance;
mod lifecycle;
mod owners;
mod secrets;
mod servers;
mod stages;
mod verbatim;

use crate::support::*;

pub const ADDRESS: &str = "haproxy_configuration.edge";

/// The resource `edge` with this text. No character of the text means anything to Terraform.
pub fn configuration(text: &str, more: &str) -> String {
    let text = json!(text)
        .to_string()
        .replace("${", "$${")
        .replace("%{", "%%{");
    format!(
        "resource \"haproxy_configuration\" \"edge\" {{\n name = \"edge\"\n text = {text}\n {more}\n}}\n"
    )
}

/// A frontend `www` on the bed's first port with `rules`, and its backend `shop` with `lines`.
pub fn edge(bed: &Bed, rules: &str, lines: &str) -> String {
    let port = bed.port(1);
    format!(
        "frontend www\n  bind 127.0.0.1:{port}\n{rules}\n  default_backend shop\n\nbackend shop\n{lines}\n"
    )
}

/// The line of a checked server.
pub fn line(name: &str, port: u16, more: &str) -> String {
    format!("  server {name} 127.0.0.1:{port} check inter 100ms {more}\n")
}

/// A site with nothing but `global` and `defaults base`. It has the first two ports reserved.
pub fn empty_site() -> Result<Site> {
    Site::start("# {port} {port2}")
}

/// A port that refuses connections.
pub const DEAD: u16 = 9;
