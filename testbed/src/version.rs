//! The versions that HAProxy, the API and the CLIs print.

use anyhow::{Context, Result};

/// Reads the major and minor version from text such as `v3.2.15 6c3065d`, `2.6.12-1+deb12u1` or
/// `3.4-dev1`.
pub fn parse_version(text: &str) -> Result<(u32, u32)> {
    let mut parts = text
        .trim_start_matches('v')
        .split(|c: char| !c.is_ascii_digit());
    let mut next_number = || parts.next()?.parse().ok();
    let (major, minor) = (next_number(), next_number());
    major
        .zip(minor)
        .with_context(|| format!("`{text}` is no version"))
}
