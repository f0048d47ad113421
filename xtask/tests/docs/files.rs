//! The repository's files, by their paths from its root.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::cargo::repository;

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(repository().join(path)).with_context(|| format!("cannot read {path}"))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    Ok(fs::write(path, text)?)
}

/// Lists files in sorted order, without what `init` has left in hidden folders.
pub fn under(folder: &str, suffix: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in WalkDir::new(repository().join(folder)).sort_by_file_name() {
        paths.push(
            entry?
                .path()
                .strip_prefix(repository())?
                .display()
                .to_string(),
        );
    }
    paths.retain(|path| path.ends_with(suffix) && !path.contains("/."));
    Ok(paths)
}

/// Every page that people read.
pub fn markdown() -> Result<Vec<String>> {
    let top = [
        "README.md",
        "ARCHITECTURE.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
    ]
    .map(String::from);
    Ok([
        top.to_vec(),
        under("docs", ".md")?,
        under("examples", ".md")?,
    ]
    .concat())
}
