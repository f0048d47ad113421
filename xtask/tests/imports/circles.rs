//! This module finds the files and folders that import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::modules::{Crate, Import};

/// Describes each circle in the crate whose `lib.rs` or `main.rs` is `root`, with a line for each
/// pair of files that keeps it closed.
pub fn find(root: &Path) -> Result<Vec<String>> {
    let source = root.parent().context("the root has no folder")?;
    let imports = Crate::read(root)?.imports();
    let graph: DiGraphMap<_, ()> = imports.iter().map(siblings).collect();
    let mut circles = Vec::new();
    for members in tarjan_scc(&graph) {
        let mut items_by_files = BTreeMap::<_, BTreeSet<&str>>::new();
        for import in &imports {
            let (from, to) = siblings(import);
            if members.contains(&from) && members.contains(&to) {
                let files = (&import.from.path, &import.to.path);
                items_by_files
                    .entry(files)
                    .or_default()
                    .insert(&import.item);
            }
        }
        let mut lines = String::new();
        for ((from, to), items) in items_by_files {
            let (from, to) = (from.strip_prefix(source)?, to.strip_prefix(source)?);
            let items = Vec::from_iter(items).join(", ");
            lines += &format!("{} -> {}: {items}\n", from.display(), to.display());
        }
        if !lines.is_empty() {
            circles.push(lines);
        }
    }
    circles.sort();
    Ok(circles)
}

/// A file or a whole folder, as one of the parts of the module `parent`. The parent's own file is
/// the part with no `child`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Part<'a> {
    parent: &'a [String],
    child: Option<&'a String>,
}

/// Returns the two parts of the innermost module that holds both files of `import`. Every circle
/// among files or folders, at any depth, is a circle among the parts of one module.
fn siblings(import: &Import) -> (Part<'_>, Part<'_>) {
    let (from, to) = (&import.from.module, &import.to.module);
    let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let parent = &from[..depth];
    (
        Part {
            parent,
            child: from.get(depth),
        },
        Part {
            parent,
            child: to.get(depth),
        },
    )
}
