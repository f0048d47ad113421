//! This module reads a crate's source, and finds which file defines each item that a file names.
//!
//! It follows paths only. A call of a method that another file adds to a type is not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Item, Lit, UseTree};

/// The segments of a path, such as `["node", "writer"]`. The crate's root has none.
pub type Segments = Vec<String>;

/// A chain of re-exports is followed this far, which ends the search among circular globs.
const MOST_HOPS: usize = 8;

/// A source file, and the module that it holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub module: Segments,
    pub path: PathBuf,
}

/// One file's use of an item that another file defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: File,
    pub to: File,
    pub item: String,
}

/// What one module's own text says, without its tests and its child modules.
#[derive(Default)]
struct Names {
    defined: BTreeSet<String>,
    /// Each name that a `use` brings in, with the path that it stands for.
    imported: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// Every path in the text, including those in `use` lines and in macro calls.
    mentioned: BTreeSet<Segments>,
}

/// What a path leads to.
enum Target {
    Module(Segments),
    Item { module: Segments, name: String },
}

/// Every module of a crate that is not only for tests.
#[derive(Default)]
pub struct Crate {
    modules: BTreeMap<Segments, (File, Names)>,
}

impl Crate {
    /// Reads the crate whose `lib.rs` or `main.rs` is `root`.
    pub fn read(root: &Path) -> Result<Crate> {
        let mut whole = Crate::default();
        let folder = root.parent().context("the root has no folder")?;
        whole.read_file(Vec::new(), root, folder)?;
        Ok(whole)
    }

    /// `folder` is where the files of this module's children are.
    fn read_file(&mut self, module: Segments, path: &Path, folder: &Path) -> Result<()> {
        let context = || format!("cannot read {}", path.display());
        let text = std::fs::read_to_string(path).with_context(context)?;
        let items = syn::parse_file(&text).with_context(context)?.items;
        let file = File {
            module: module.clone(),
            path: path.to_owned(),
        };
        self.read_module(module, &items, &file, folder)
    }

    fn read_module(
        &mut self,
        module: Segments,
        items: &[Item],
        file: &File,
        folder: &Path,
    ) -> Result<()> {
        let mut names = Names::default();
        for item in items {
            let (name, attributes) = name_and_attributes(item);
            if is_for_tests(attributes) {
                continue;
            }
            let Item::Mod(child) = item else {
                names.defined.extend(name.map(ToString::to_string));
                names.visit_item(item);
                continue;
            };
            let child_name = child.ident.to_string();
            let child_module = joined(&module, &child_name);
            let child_folder = folder.join(&child_name);
            if let Some((_, items)) = &child.content {
                self.read_module(child_module, items, file, &child_folder)?;
            } else {
                let beside = Some(child_folder.with_extension("rs")).filter(|path| path.exists());
                let chosen = path_attribute(attributes).map(|path| file.path.with_file_name(path));
                let path = chosen
                    .or(beside)
                    .unwrap_or_else(|| child_folder.join("mod.rs"));
                self.read_file(child_module, &path, &child_folder)?;
            }
        }
        self.modules.insert(module, (file.clone(), names));
        Ok(())
    }

    /// Returns every use of one file's item by another file. A re-export counts as a use.
    pub fn imports(&self) -> BTreeSet<Import> {
        let mut imports = BTreeSet::new();
        for (module, (from, names)) in &self.modules {
            for path in &names.mentioned {
                // A module's name alone is no use of it: the paths that go through it are.
                let Some(Target::Item { module, name }) = self.resolve(module, path, false, 0)
                else {
                    continue;
                };
                let (to, _) = &self.modules[&module];
                if to != from {
                    imports.insert(Import {
                        from: from.clone(),
                        to: to.clone(),
                        item: name,
                    });
                }
            }
        }
        imports
    }

    /// Follows `path` as it is written in `module`. It returns `None` for other crates' items and
    /// for local names. `is_prefix` says that more segments follow the path.
    fn resolve(
        &self,
        module: &[String],
        path: &[String],
        is_prefix: bool,
        hops: usize,
    ) -> Option<Target> {
        let mut here = module.to_vec();
        for (position, segment) in path.iter().enumerate() {
            let is_prefix = is_prefix || position + 1 < path.len();
            match segment.as_str() {
                "crate" => here.clear(),
                "super" => drop(here.pop()),
                "self" => {}
                name => match self.look_up(&here, name, is_prefix, hops)? {
                    Target::Module(inner) => here = inner,
                    item => return Some(item),
                },
            }
        }
        Some(Target::Module(here))
    }

    /// Finds what `name` means inside `module`.
    fn look_up(
        &self,
        module: &[String],
        name: &str,
        is_prefix: bool,
        hops: usize,
    ) -> Option<Target> {
        let (_, names) = self.modules.get(module).filter(|_| hops < MOST_HOPS)?;
        let child = || {
            let child = joined(module, name);
            self.modules
                .contains_key(&child)
                .then_some(Target::Module(child))
        };
        let defined = || {
            let item = Target::Item {
                module: module.to_vec(),
                name: name.to_owned(),
            };
            names.defined.contains(name).then_some(item)
        };
        let imported = || {
            let mut candidates = names.imported.iter().filter(|(alias, _)| alias == name);
            candidates.find_map(|(_, path)| self.resolve(module, path, is_prefix, hops + 1))
        };
        let from_glob = || {
            let mut candidates = names.globs.iter().map(|glob| joined(glob, name));
            candidates.find_map(|path| self.resolve(module, &path, is_prefix, hops + 1))
        };
        // A module and a function can share a name, as in `pub use serve::serve`.
        let named = if is_prefix {
            child().or_else(defined).or_else(imported)
        } else {
            defined().or_else(imported).or_else(child)
        };
        named.or_else(from_glob)
    }
}

impl Names {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                return self.add_use(&joined(prefix, &step.ident.to_string()), &step.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        let path = joined(prefix, &name.to_string());
        let alias = match prefix.last() {
            Some(module) if alias == "self" => module.clone(),
            _ => alias.to_string(),
        };
        self.mentioned.insert(path.clone());
        self.imported.push((alias, path));
    }

    /// Finds the paths among a macro's arguments, which `syn` leaves unparsed.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues_path = colons == 2 && matches!(token, TokenTree::Ident(_));
            if !continues_path {
                self.mentioned.insert(std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
        self.mentioned.insert(path);
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string());
        self.mentioned.insert(segments.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }
}

fn name_and_attributes(item: &Item) -> (Option<&syn::Ident>, &[Attribute]) {
    match item {
        Item::Const(item) => (Some(&item.ident), &item.attrs),
        Item::Enum(item) => (Some(&item.ident), &item.attrs),
        Item::Fn(item) => (Some(&item.sig.ident), &item.attrs),
        Item::Impl(item) => (None, &item.attrs),
        Item::Macro(item) => (item.ident.as_ref(), &item.attrs),
        Item::Mod(item) => (Some(&item.ident), &item.attrs),
        Item::Static(item) => (Some(&item.ident), &item.attrs),
        Item::Struct(item) => (Some(&item.ident), &item.attrs),
        Item::Trait(item) => (Some(&item.ident), &item.attrs),
        Item::Type(item) => (Some(&item.ident), &item.attrs),
        Item::Use(item) => (None, &item.attrs),
        _ => (None, &[]),
    }
}

/// Whether the attributes hold `cfg(test)` or `cfg(all(test, ...))`.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("cfg"))
        .filter_map(|attribute| attribute.meta.require_list().ok())
        .map(|list| list.tokens.to_string().replace(' ', ""))
        .any(|condition| condition == "test" || condition.starts_with("all(test,"))
}

/// Returns the value of `#[path = "..."]`.
fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes
        .iter()
        .find(|attribute| attribute.path().is_ident("path"))?;
    let value = &attribute.meta.require_name_value().ok()?.value;
    match value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.value()),
        _ => None,
    }
}

fn joined(prefix: &[String], name: &str) -> Segments {
    [prefix, &[name.to_owned()]].concat()
}
