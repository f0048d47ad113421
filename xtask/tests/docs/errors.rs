//! The guide to errors has a row for each summary in the code.

use anyhow::{Result, ensure};
use regex_lite::Regex;

use crate::files;

const GUIDE: &str = "docs/guides/errors.md";

/// Each place where summaries are written, and how they look there.
const SOURCES: [(&str, &str); 4] = [
    (
        "src/provider/problems.rs",
        r#"=>[\s{]*(?:format!\()?"([^"]+)""#,
    ),
    (
        "src/provider/resources/storage/resource.rs",
        r#""((?:HAProxy|The Data Plane API) [^".]+)""#,
    ),
    ("src/provider", CALL),
    ("src/plugin/grpc.rs", CALL),
];
const CALL: &str = r#"\.(?:error|warning)\([^,;]+,\s*(?:format!\()?"([^"]+)""#;

#[test]
fn docs_have_a_row_for_each_error_and_warning() -> Result<()> {
    // The code has `{name}` where the guide has `<name>`.
    let placeholder = Regex::new(r"\{\w*\}|<\w+>")?;
    let guide = files::read(GUIDE)?;
    let guide = placeholder.replace_all(&guide, "<>");
    let mut missing = Vec::new();
    for (place, pattern) in SOURCES {
        let (pattern, mut summaries) = (Regex::new(pattern)?, Vec::new());
        for path in files::under(place, ".rs")? {
            let source = files::read(&path)?;
            let code = source.split("#[cfg(test)]").next().unwrap_or_default();
            summaries.extend(pattern.captures_iter(code).map(|found| found[1].to_owned()));
        }
        ensure!(
            !summaries.is_empty(),
            "the pattern for {place} finds no summary any more"
        );
        let has_row = |summary: &String| {
            guide.contains(&format!(
                "\n| `{}` |",
                placeholder.replace_all(summary, "<>")
            ))
        };
        missing.extend(summaries.into_iter().filter(|summary| !has_row(summary)));
    }
    ensure!(missing.is_empty(), "{GUIDE} has no row for {missing:#?}");
    Ok(())
}
