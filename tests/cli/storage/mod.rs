//! Certificates, maps and files, judged by what the running HAProxy does.

pub mod authority;
mod certificates;
mod checks;
mod entries;
mod files;
pub mod https;
mod lifecycle;
mod lists;
mod maps;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::support::*;

/// Any text as an HCL string.
fn quoted(text: &str) -> String {
    json!(text)
        .to_string()
        .replace("${", "$${")
        .replace("%{", "%%{")
}

fn resource(kind: &str, label: &str, body: &str) -> String {
    format!("resource \"haproxy_{kind}\" \"{label}\" {{\n{body}\n}}\n")
}

/// Strings of all that a map line, a command line or a URL could mistake for syntax.
fn awkward_texts(seed: u64, count: usize, also: &[&str]) -> Vec<String> {
    let pieces = [
        "a", "Z", "7", " ", "  ", "\t", "'", "\"", "#", "$", "${x}", "\\", "\\n", "%", "é", "日本",
        ",", "=", "/", "@",
    ];
    let (pieces, mut random) = ([&pieces, also].concat(), fastrand::Rng::with_seed(seed));
    let text = || {
        (0..random.usize(1..8))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect::<String>()
    };
    std::iter::repeat_with(text)
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .take(count)
        .collect()
}

impl Site {
    fn stored(&self, path: &str) -> PathBuf {
        self.bed.dir().join(path)
    }

    fn on_disk(&self, path: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.stored(path))?)
    }

    /// Another owner's frontend on the first port. `{dir}` stands for the bed's directory.
    fn serve(&self, rules: &str) -> Result<()> {
        let rules = rules.replace("{dir}", &self.bed.dir().to_string_lossy());
        self.bed.api().edit_raw(|text| {
            format!(
                "{text}\nfrontend site\n  bind 127.0.0.1:{}\n  {rules}\n",
                self.bed.port(1)
            )
        })
    }

    /// Answers each request with what `converter` finds for its path in the map `m.map`.
    fn serve_map(&self, converter: &str) -> Result<()> {
        self.serve(&format!(
            "http-request return status 200 content-type text/plain lf-string %[path,{converter}({{dir}}/maps/m.map,0)]"
        ))
    }

    fn get(&self, path: &str) -> Result<String> {
        Ok(http_get(self.bed.port(1), path)?.1)
    }

    /// The running `m.map`, which must also be what its file says.
    #[track_caller]
    fn agreed_map(&self) -> BTreeMap<String, String> {
        let pair = |line: &str| {
            line.split_once(' ')
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
        };
        let listing = self
            .bed
            .command(&format!("show map {}", self.stored("maps/m.map").display()))
            .unwrap();
        let mut running: Vec<_> = listing
            .lines()
            .filter_map(|line| pair(line.split_once(' ')?.1))
            .collect();
        let file = self.on_disk("maps/m.map").unwrap();
        let mut stored: Vec<_> = file
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(pair)
            .collect();
        running.sort();
        stored.sort();
        assert_eq!(running, stored);
        running.into_iter().collect()
    }

    /// Someone else's commit and reload go through.
    fn reload(&self) -> Result<()> {
        self.bed.api().edit_raw(|text| text)
    }

    /// The requests that may have changed something.
    fn writes(&self) -> Vec<Seen> {
        self.proxy
            .requests()
            .into_iter()
            .filter(|seen| seen.method != "GET" && !seen.target.contains("only_validate"))
            .collect()
    }
}

/// A bed whose ports are free for `serve` and for binds.
fn empty_site() -> Result<Site> {
    Site::start("# {port}\n")
}
