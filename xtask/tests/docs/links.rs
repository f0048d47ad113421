//! Every relative link leads to a file, and to a heading in it if it names one.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::{cargo, files};

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(
        text,
        Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS,
    )
}

/// The anchors that GitHub gives to the headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut words) = (Vec::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => words.clear(),
            Event::Text(part) | Event::Code(part) => words += &part,
            Event::End(TagEnd::Heading(_)) => {
                words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(words.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.with_file_name(file)
    };
    let has_anchor = |text: String| {
        text.contains(&format!("<a id=\"{anchor}\">"))
            || anchors(&text).iter().any(|one| one == anchor)
    };
    if anchor.is_empty() {
        target.exists()
    } else {
        fs::read_to_string(target).is_ok_and(has_anchor)
    }
}

#[test]
fn docs_have_no_broken_link() -> Result<()> {
    let mut broken = Vec::new();
    for page in files::markdown()?.into_iter() {
        for event in parse(&files::read(&page)?) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.contains(':')
                && !leads_somewhere(&cargo::repository().join(&page), &dest_url)
            {
                broken.push(format!("{page}: {dest_url}"));
            }
        }
    }
    ensure!(broken.is_empty(), "broken links: {broken:#?}");
    Ok(())
}
