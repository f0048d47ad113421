//! The nodes and the root module that a fixture is recorded on or opened on.

use std::collections::BTreeMap;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use regex_lite::{Captures, Regex};

use super::fixture::{Files, Terms, read_files, write_file};
use crate::fleet::Node;
use crate::lifecycle::{allow_deprecated, runs_within};
use crate::support::*;

const STATE: &str = "terraform.tfstate";

pub struct Stage {
    pub nodes: Vec<Node>,
    pub tf: Workspace,
}

/// Each placeholder, with what it stands for on one node.
fn places(bed: &Bed) -> Vec<(String, String)> {
    let ports = (1..=9).map(|n| (format!("{{port{n}}}"), bed.port(n).to_string()));
    ports
        .chain([("{dir}".to_owned(), bed.dir().to_string_lossy().into_owned())])
        .collect()
}

fn fill(text: &str, places: &[(String, String)]) -> String {
    places
        .iter()
        .fold(text.to_owned(), |text, (placeholder, value)| {
            text.replace(placeholder, value)
        })
}

/// The reverse of `fill`. A port's digits count only as a whole word.
fn blank(text: &str, places: &[(String, String)]) -> String {
    places
        .iter()
        .fold(text.to_owned(), |text, (placeholder, value)| {
            let start = if value.starts_with('/') { "" } else { r"\b" };
            let pattern = Regex::new(&format!(r"{start}{}\b", regex_lite::escape(value))).unwrap();
            pattern
                .replace_all(&text, placeholder.as_str())
                .into_owned()
        })
}

/// The API's hash covers the paths and ports. With a stale one the file would count as edited by
/// hand.
fn rehash(text: String) -> String {
    match text
        .strip_prefix("# _md5hash=")
        .and_then(|rest| rest.split_once('\n'))
    {
        Some((_, rest)) => format!(
            "# _md5hash={:032x}\n{rest}",
            u128::from_be_bytes(Md5::digest(rest).into())
        ),
        None => text,
    }
}

/// Converts each private state, under another key, and leaves every other byte as the CLI wrote it.
fn recode_private(state: &str, from: &str, to: &str, convert: impl Fn(String) -> String) -> String {
    let pattern = Regex::new(&format!(r#""{from}": ("(?:[^"\\]|\\.)*")"#)).unwrap();
    let recode = |found: &Captures| {
        format!(
            "\"{to}\": {}",
            json!(convert(serde_json::from_str(&found[1]).unwrap()))
        )
    };
    pattern.replace_all(state, recode).into_owned()
}

/// What the API's storage holds.
pub fn stored_files(bed: &Bed) -> Result<Files> {
    let mut files = Files::new();
    for shelf in ["ssl", "maps", "general"] {
        let stored = read_files(&bed.dir().join(shelf))?;
        files.extend(
            stored
                .into_iter()
                .map(|(name, text)| (format!("{shelf}/{name}"), text)),
        );
    }
    Ok(files)
}

/// haproxy.cfg, the files beside it that it names, and the storage.
pub fn capture(bed: &Bed) -> Result<Files> {
    let (config, mut files) = (bed.file()?, stored_files(bed)?);
    for entry in fs::read_dir(bed.dir())? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_file() && config.contains(&name) {
            files.insert(name, fs::read_to_string(entry.path())?);
        }
    }
    files.insert("haproxy.cfg".to_owned(), config);
    let places = places(bed);
    Ok(files
        .into_iter()
        .map(|(name, text)| (name, blank(&text, &places)))
        .collect())
}

impl Stage {
    /// `None`, with the test recorded as skipped, if the programs do not meet the terms.
    pub fn start(terms: &Terms, count: usize) -> Result<Option<Stage>> {
        if terms.write_only && testbed::needs_cli_with(testbed::Feature::WriteOnly) {
            return Ok(None);
        }
        let options = |at| {
            if count > 1 {
                Options::default().as_node(at)
            } else {
                Options::default()
            }
        };
        let nodes: Vec<Node> = (0..count)
            .map(|at| Node::start(options(at)))
            .collect::<Result<_>>()?;
        if let Some(Node { bed, .. }) = nodes
            .iter()
            .find(|node| !runs_within(&node.bed, &terms.versions))
        {
            let (start, end) = (terms.versions.start, terms.versions.end);
            let is_old = bed.api_version().min(bed.haproxy_version()) < start;
            let (bound, (major, minor)) = if is_old {
                ("from", start)
            } else {
                ("before", end)
            };
            testbed::skip(&format!(
                "needs an API and a HAProxy {bound} {major}.{minor}"
            ));
            return Ok(None);
        }
        Ok(Some(Stage {
            tf: workspace(&nodes[0].proxy.url())?,
            nodes,
        }))
    }

    /// Starts each node anew from its files.
    pub fn install(&self, nodes: &[Files]) -> Result<()> {
        for (Node { bed, .. }, files) in self.nodes.iter().zip(nodes) {
            bed.stop_api()?;
            bed.stop_haproxy()?;
            let places = places(bed);
            for (name, text) in files {
                let mut text = fill(text, &places);
                if text.contains("\nprogram ") {
                    text = allow_deprecated(&text, bed.haproxy_version());
                }
                write_file(&bed.dir().join(name), &rehash(text))?;
            }
            bed.start_haproxy()?;
            bed.start_api()?;
        }
        Ok(())
    }

    /// The root module's: each node's URL, and the first node's own.
    fn places(&self) -> Vec<(String, String)> {
        let urls = self
            .nodes
            .iter()
            .zip(1..)
            .map(|(node, n)| (format!("{{url{n}}}"), node.proxy.url()));
        urls.chain(places(&self.nodes[0].bed)).collect()
    }

    pub fn fill(&self, text: &str) -> String {
        fill(text, &self.places())
    }

    pub fn blank(&self, text: &str) -> String {
        blank(text, &self.places())
    }

    /// The state as a fixture keeps it. Private states are decoded, since they name the nodes.
    pub fn take_state(&self) -> Result<String> {
        let decode = |text| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap();
        let written = fs::read_to_string(self.tf.dir().join(STATE))?;
        let kept = self.blank(&recode_private(&written, "private", "private_text", decode));
        assert_eq!(self.restore(&kept), written);
        Ok(kept)
    }

    pub fn put_state(&self, kept: &str) -> Result<()> {
        write_file(&self.tf.dir().join(STATE), &self.restore(kept))
    }

    fn restore(&self, kept: &str) -> String {
        recode_private(&self.fill(kept), "private_text", "private", |text| {
            BASE64_STANDARD.encode(text)
        })
    }

    /// The nodes that got such a request, counted from 0.
    pub fn nodes_that_saw(&self, is_sought: fn(&Seen) -> bool) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|at| self.nodes[*at].proxy.requests().iter().any(is_sought))
            .collect()
    }

    /// Whether each node shows each probe and line of the terms.
    pub fn signs(&self, terms: &Terms) -> Result<BTreeMap<String, bool>> {
        let mut signs = BTreeMap::new();
        for (Node { bed, .. }, n) in self.nodes.iter().zip(1..) {
            let (places, file) = (places(bed), bed.file()?);
            for (command, sign) in &terms.probes {
                let output = bed.command(&fill(command, &places))?;
                signs.insert(format!("node{n}: {command}: {sign}"), output.contains(sign));
            }
            for line in &terms.lines {
                signs.insert(
                    format!("node{n}: {line}"),
                    file.contains(&format!("\n{}", fill(line, &places))),
                );
            }
        }
        Ok(signs)
    }

    pub fn assert_signs(&self, terms: &Terms, expected: bool) -> Result<()> {
        let signs = self.signs(terms)?;
        let wrong = Vec::from_iter(signs.iter().filter(|(_, is_there)| **is_there != expected));
        assert!(
            !signs.is_empty() && wrong.is_empty(),
            "{wrong:?}\n{}",
            self.nodes[0].bed.file()?
        );
        Ok(())
    }
}
