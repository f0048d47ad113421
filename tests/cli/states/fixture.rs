//! A fixture's folder, which `tests/states/README.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::support::Result;

/// Texts by their paths within a folder.
pub type Files = BTreeMap<String, String>;

/// Every text has placeholders for what differs between runs.
pub struct Fixture {
    pub terms: Terms,
    pub configuration: String,
    pub state: String,
    pub nodes: Vec<Files>,
}

/// Where a fixture runs, and what it must show. It is kept with the state, since the recipes move
/// on.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// Of both the API and HAProxy.
    pub versions: Range<(u32, u32)>,
    pub write_only: bool,
    /// What the plan updates, because the last node deviates.
    pub repairs: Vec<String>,
    /// Runtime commands, each with what it prints while the resources exist.
    pub probes: Vec<(String, String)>,
    /// The starts of lines that haproxy.cfg has while the resources exist.
    pub lines: Vec<String>,
}

pub fn root() -> PathBuf {
    testbed::repository().join("tests/states")
}

pub fn releases() -> Result<Vec<PathBuf>> {
    folders(&root())
}

/// The folders in `dir`, sorted.
pub fn folders(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

pub fn read_files(dir: &Path) -> Result<Files> {
    let mut files = Files::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (path, name) = (
            entry.path(),
            entry.file_name().to_string_lossy().into_owned(),
        );
        if path.is_dir() {
            files.extend(
                read_files(&path)?
                    .into_iter()
                    .map(|(inner, text)| (format!("{name}/{inner}"), text)),
            );
        } else {
            files.insert(name, fs::read_to_string(path)?);
        }
    }
    Ok(files)
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap())?;
    Ok(fs::write(path, text)?)
}

impl Fixture {
    pub fn read(dir: &Path) -> Result<Fixture> {
        let text = |name| fs::read_to_string(dir.join(name));
        Ok(Fixture {
            terms: serde_json::from_str(&text("terms.json")?)?,
            configuration: text("main.tf")?,
            state: text("state.json")?,
            nodes: folders(dir)?
                .iter()
                .map(|node| read_files(node))
                .collect::<Result<_>>()?,
        })
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        write_file(
            &dir.join("terms.json"),
            &(serde_json::to_string_pretty(&self.terms)? + "\n"),
        )?;
        write_file(&dir.join("main.tf"), &self.configuration)?;
        write_file(&dir.join("state.json"), &self.state)?;
        for (files, n) in self.nodes.iter().zip(1..) {
            files.iter().try_for_each(|(name, text)| {
                write_file(&dir.join(format!("node{n}/{name}")), text)
            })?;
        }
        Ok(())
    }
}
