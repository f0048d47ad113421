//! The manual's generator, and the checks of what it says. `cargo xtask docs` runs the first test
//! with `UPDATE_DOCS`.

#![cfg(unix)]

#[allow(dead_code, reason = "shared with the commands")]
#[path = "../../src/cargo.rs"]
mod cargo;
mod descriptions;
mod errors;
mod files;
mod links;
mod pages;
mod schema;
mod snippets;

use std::fs;

use anyhow::{Result, ensure};

/// The registry cuts a longer page short.
const MAX_PAGE_BYTES: usize = 500_000;

#[test]
fn docs_are_current() -> Result<()> {
    let update = std::env::var_os("UPDATE_DOCS").is_some();
    let pages = pages::all()?;
    let mut stale = Vec::new();
    for (path, text) in &pages {
        ensure!(
            text.len() < MAX_PAGE_BYTES,
            "{path} is too long for the registry"
        );
        if files::read(path).ok().as_ref() != Some(text) {
            stale.push(path.clone());
            if update {
                files::write(&cargo::repository().join(path), text)?;
            }
        }
    }
    for path in files::under("docs", ".md")? {
        if !pages.contains_key(&path) && files::read(&path)?.contains(pages::MARK) {
            if update {
                fs::remove_file(cargo::repository().join(&path))?;
            }
            stale.push(path);
        }
    }
    ensure!(
        update || stale.is_empty(),
        "run `cargo xtask docs`, since these are stale: {stale:#?}"
    );
    Ok(())
}
