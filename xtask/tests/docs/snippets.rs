//! Every example and every block of HCL passes the CLI's `fmt -check` and `validate`.
//!
//! Each is a module of one root, so that one run checks them all. Nothing is planned or applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex_lite::Regex;
use testbed::{Cli, Workspace};

use crate::{cargo, files};

/// The CLI skips a provider block that nothing uses.
const USE_OF_THE_PROVIDER: &str = "data \"haproxy_info\" \"snippet\" {}\n";

fn workspace() -> Result<Workspace> {
    // With these targets the features are those of `cargo test --workspace`, which has built it
    // already.
    static PROVIDER: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let build = [
            "build",
            "--workspace",
            "--bin",
            "terraform-provider-haproxy",
            "--test",
            "docs",
        ];
        cargo::provider_from(&build).expect("the provider builds")
    });
    Workspace::new(Cli::from_env(), &PROVIDER)
}

fn succeed(workspace: &Workspace, args: &[&str]) -> Result<()> {
    let output = workspace.run(args)?;
    // An example's root is a child module here, where an empty provider block draws a warning.
    let text = output
        .text
        .replace("Warning: Redundant empty provider block", "");
    ensure!(
        output.code == 0 && !text.contains("Warning:"),
        "{args:?}: {text}"
    );
    Ok(())
}

/// The pages' blocks that are no copy of an example, by `<page>/line-<number>`.
fn blocks() -> Result<BTreeMap<String, String>> {
    let examples = files::under("examples", ".tf")?
        .iter()
        .map(|path| files::read(path))
        .collect::<Result<Vec<_>>>()?;
    let mut blocks = BTreeMap::new();
    for page in files::markdown()? {
        let text = files::read(&page)?;
        let mut events = Parser::new(&text).into_offset_iter();
        while let Some((event, range)) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event
                && matches!(&*language, "hcl" | "terraform")
            {
                // An indented block comes line by line.
                let parts = events.by_ref().map_while(|(event, _)| match event {
                    Event::Text(part) => Some(part.into_string()),
                    _ => None,
                });
                let line = text[..range.start].matches('\n').count() + 1;
                blocks.insert(format!("{page}/line-{line}"), parts.collect());
            }
        }
    }
    blocks.retain(|_, block| !examples.contains(block));
    Ok(blocks)
}

fn starts(block: &str, keyword: &str) -> bool {
    block
        .lines()
        .any(|line| line.starts_with(&format!("{keyword} ")))
}

fn names(pattern: &str, text: &str) -> Result<BTreeSet<String>> {
    Ok(Regex::new(pattern)?
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect())
}

/// Adds what a snippet may leave out, and returns the root's call of it, with every variable
/// unknown.
fn complete(workspace: &Workspace, folder: &str, name: &str, text: &str) -> Result<String> {
    let (used, declared) = (
        names(r"\bvar\.(\w+)", text)?,
        names(r#"(?m)^variable "(\w+)""#, text)?,
    );
    let mut rest: String = used
        .difference(&declared)
        .map(|name| format!("variable {name:?} {{}}\n"))
        .collect();
    if !text.contains("required_providers") {
        rest += &files::read("examples/canary/versions.tf")?;
    }
    files::write(
        &workspace.dir().join(folder).join("rest.tf"),
        &(rest + USE_OF_THE_PROVIDER),
    )?;
    let arguments: String = used
        .union(&declared)
        .map(|name| format!("  {name} = terraform_data.unknown.output\n"))
        .collect();
    Ok(format!(
        "module {name:?} {{\n  source = \"./{folder}\"\n{arguments}}}\n"
    ))
}

/// Writes the examples and the blocks, and returns the text of each folder.
fn write_all(workspace: &Workspace) -> Result<BTreeMap<String, String>> {
    let mut all: Vec<_> = blocks()?
        .into_iter()
        .map(|(place, block)| (format!("{place}/main.tf"), block))
        .collect();
    for path in files::under("examples", ".tf")? {
        all.push((path.clone(), files::read(&path)?));
    }
    for path in files::under("examples", ".tftpl")? {
        files::write(&workspace.dir().join(&path), &files::read(&path)?)?;
    }
    let mut folders = BTreeMap::<String, String>::new();
    for (path, text) in all {
        files::write(&workspace.dir().join(&path), &text)?;
        *folders
            .entry(path.rsplit_once('/').context("no folder")?.0.to_owned())
            .or_default() += &text;
    }
    Ok(folders)
}

#[test]
fn docs_snippets_are_formatted_and_valid() -> Result<()> {
    if testbed::needs_cli_with(testbed::Feature::WriteOnly) {
        return Ok(());
    }
    let workspace = workspace()?;
    let folders = write_all(&workspace)?;
    succeed(&workspace, &["fmt", "-check", "-diff", "-recursive"])?;

    let mut root =
        "resource \"terraform_data\" \"unknown\" {\n  input = timestamp()\n}\n".to_owned();
    for (number, (folder, text)) in folders.iter().enumerate() {
        if !starts(text, "list") && !starts(text, "import") {
            root += &complete(&workspace, folder, &format!("snippet{number}"), text)?;
        }
    }
    workspace.write(root)?;
    succeed(&workspace, &["get"])?;
    succeed(&workspace, &["validate"])
}

/// Only a root module may hold `list` and `import` blocks. An import's target is the example of its
/// type.
#[test]
fn docs_lists_and_imports_are_valid() -> Result<()> {
    let workspace = workspace()?;
    if !workspace
        .run(&["validate", "-help"])?
        .text
        .contains("-query")
    {
        testbed::skip("needs Terraform 1.14");
        return Ok(());
    }
    let blocks = blocks()?;
    let all = |keyword| {
        blocks
            .values()
            .filter(|block| starts(block, keyword))
            .cloned()
            .collect::<String>()
    };
    let mut root = all("import");
    for name in names(r"\bto\s*= (\w+)\.", &root)? {
        root += &files::read(&format!("examples/resources/{name}/resource.tf"))?;
    }
    workspace.write(root)?;
    files::write(&workspace.dir().join("lists.tfquery.hcl"), &all("list"))?;
    succeed(&workspace, &["validate", "-query"])
}

#[test]
fn docs_examples_show_their_own_type() -> Result<()> {
    for path in files::under("examples/resources", "/import.sh")? {
        let name = path.split('/').nth(2).context("no type")?;
        let example = files::read(&path.replace("import.sh", "resource.tf"))?;
        let imported = names(
            &format!(r"(?m)^terraform import {name}\.(\w+) \S+$"),
            &files::read(&path)?,
        )?;
        let shown = names(&format!(r#"resource "{name}" "(\w+)""#), &example)?;
        ensure!(
            !imported.is_empty() && imported.is_subset(&shown),
            "{path} must import a resource of its example"
        );
    }
    for path in files::under("examples/data-sources", ".tf")? {
        let name = path.split('/').nth(2).context("no type")?;
        ensure!(
            files::read(&path)?.contains(&format!("data \"{name}\"")),
            "{path} must show {name}"
        );
    }
    Ok(())
}
