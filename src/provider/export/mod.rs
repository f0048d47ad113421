//! Writes the configuration that adopts what a node holds. It only reads.

pub(super) mod coverage;
pub(super) mod hcl;
pub(super) mod inventory;
mod listing;
mod render;

use std::collections::HashMap;

use self::inventory::{Item, SHELVES, Sort};
use super::HaproxyProvider;
use super::problems::or_fail;
use crate::catalog::{DEFAULTS, OBJECTS, SERVER};
use crate::config::alerts::Secrets;
use crate::config::{Document, Section, SectionId, directive_of, is_rule, words};
use crate::fleet::{Error, Node};
use crate::plugin::{Diagnostic, Diagnostics, Path, Provider, Usage, Value};

/// From this many servers in a section on, they become one `haproxy_servers`: Terraform pays for each resource.
const POOL_FROM: usize = 20;

/// What an export gives.
pub struct Export {
    /// `variable`, `resource` and `import` blocks.
    pub configuration: String,
    /// The values of the variables, as a `.tfvars` file. Empty if there are none.
    pub secrets: String,
    /// A line for each thing that the configuration does not express, without secrets.
    pub left_out: Vec<String>,
}

/// One resource of the export.
struct Adopted {
    sort: Sort,
    section: SectionId,
    id: String,
    /// Without the `ignored` attributes.
    state: Value,
    /// The attributes that an import reads, and that could not be written back.
    ignored: Vec<String>,
}

/// For each line that belongs to an item: why it is not expressed, or `None` if it is.
type Verdicts = HashMap<String, Option<String>>;

/// `name`, `name_2`, `name_3` and so on.
fn numbered(name: &str) -> impl Iterator<Item = String> {
    (1..).map(move |number: u32| {
        if number == 1 {
            name.to_owned()
        } else {
            format!("{name}_{number}")
        }
    })
}

/// `wanted` is a name, a keyword, or both as in `backend/shop`.
fn selects(wanted: &str, SectionId { keyword, name }: &SectionId) -> bool {
    match wanted.split_once('/') {
        Some((kind, own)) => kind.replace('_', "-") == *keyword && own == name,
        None => wanted == if name.is_empty() { keyword } else { name },
    }
}

/// Why a line that belongs to no item is left out.
fn reason(section: &SectionId, line: &str) -> &'static str {
    let directive = directive_of(line);
    match directive.as_str() {
        _ if words::has_variable(line) => coverage::VARIABLE,
        _ if section.keyword == "listen" => {
            "of a listen section, only servers and binds are exported"
        }
        "redirect" => "the API does not read it; `http-request redirect` can be exported",
        _ if is_rule(&directive) => "the API would not take it back, or skips a line of this list",
        _ => "the API does not read it",
    }
}

/// Whether the section names no `defaults`, and has no choice of them. The API then reports `from` only at times.
fn inherits_implicitly(item: &Item, file: &Document) -> bool {
    matches!(item.sort, Sort::Object(kind) if kind.inherits)
        && item
            .lines
            .first()
            .is_some_and(|header| words::split(header).words.get(2) != Some(&"from"))
        && file.names(DEFAULTS.keyword).count() < 2
}

impl HaproxyProvider {
    /// Exports the sections that `wanted` names, or all if it is empty. The provider must be configured.
    pub async fn export(&self, wanted: &[String], report: &mut Diagnostics) -> Option<Export> {
        let session = self.require_session(report)?;
        let node = session.fleet.canary();
        let file = or_fail(node, node.config().document().await, report)?;
        for name in wanted
            .iter()
            .filter(|name| !file.sections().any(|section| selects(name, &section.id)))
        {
            let known = file
                .sections()
                .map(|section| &section.id)
                .filter(|id| !id.keyword.is_empty());
            let known: Vec<_> = known
                .map(|id| {
                    format!("{}/{}", id.keyword, id.name)
                        .trim_end_matches('/')
                        .to_owned()
                })
                .collect();
            report.error(
                Path::default(),
                "No such section",
                format!("{name:?} is none of: {}.", known.join(", ")),
            );
        }
        if report.has_errors() {
            return None;
        }
        or_fail(node, self.export_file(node, &file, wanted).await, report)
    }

    async fn export_file(
        &self,
        node: &Node,
        file: &Document,
        wanted: &[String],
    ) -> Result<Export, Error> {
        let is_wanted =
            |id: &SectionId| wanted.is_empty() || wanted.iter().any(|name| selects(name, id));
        let (mut adopted, mut verdicts) = (Vec::new(), HashMap::new());
        for section in current_sections(file).filter(|section| is_wanted(&section.id)) {
            verdicts.insert(
                &section.id,
                self.export_section(node, file, section, &mut adopted)
                    .await?,
            );
        }

        let (secrets, mut left_out) = (Secrets::of(file), Vec::new());
        for (number, (section, line)) in (1..)
            .zip(file.lines())
            .filter(|(_, (section, _))| is_wanted(&section.id))
        {
            let why = match verdicts
                .get(&section.id)
                .and_then(|verdicts| verdicts.get(line))
            {
                _ if !is_current(file, section) => "a later section has the same name",
                Some(None) => continue,
                Some(Some(why)) => why,
                None => reason(&section.id, line),
            };
            // Without the comment, where people keep old passwords.
            let text = words::split(line).words.join(" ");
            let text = secrets.mask(&text);
            if !text.is_empty() {
                left_out.push(format!(
                    "line {number}, {}: {text} ({})",
                    section.id,
                    secrets.mask(why)
                ));
            }
        }
        for sort in SHELVES
            .map(Sort::Stored)
            .into_iter()
            .filter(|_| wanted.is_empty())
        {
            match sort.stored(node).await {
                Ok(items) => left_out.extend(items.iter().map(|item| {
                    format!(
                        "stored file {:?} (import it as a {})",
                        sort.import_id(&item.identity),
                        sort.type_name()
                    )
                })),
                Err(error) => left_out.push(format!(
                    "any {} (they cannot be listed: {error})",
                    sort.type_name()
                )),
            }
        }
        let (configuration, secrets) = render::render(&adopted, &self.schemas);
        Ok(Export {
            configuration,
            secrets,
            left_out,
        })
    }

    async fn export_section(
        &self,
        node: &Node,
        file: &Document,
        section: &Section,
        adopted: &mut Vec<Adopted>,
    ) -> Result<Verdicts, Error> {
        let mut kinds = OBJECTS.to_vec();
        kinds.sort_by_key(|kind| !kind.parents.is_empty());
        let sorts = kinds.into_iter().flat_map(|kind| {
            (kind.name == SERVER.name)
                .then_some(Sort::Pool)
                .into_iter()
                .chain([Sort::Object(kind)])
        });
        let mut verdicts = Verdicts::new();
        for sort in sorts.chain([Sort::Rules]) {
            for item in sort.within(node, file, section).await? {
                let is_pool = matches!(sort, Sort::Pool);
                let is_server = matches!(sort, Sort::Object(kind) if kind.name == SERVER.name);
                if (is_pool && item.lines.len() < POOL_FROM)
                    || (is_server && item.lines.iter().all(|line| verdicts.contains_key(line)))
                {
                    continue;
                }
                match self.adopt(&item, &section.id).await {
                    Ok(mut one) => {
                        if inherits_implicitly(&item, file) {
                            one.state.set("from", Value::Null);
                        }
                        let gaps = coverage::gaps(&item, &one.state)
                            .into_iter()
                            .map(|gap| gap.map(str::to_owned));
                        verdicts.extend(item.lines.into_iter().zip(gaps));
                        adopted.push(one);
                    }
                    // Its servers are tried one by one.
                    Err(_) if is_pool => {}
                    Err(why) => verdicts
                        .extend(item.lines.into_iter().map(|line| (line, Some(why.clone())))),
                }
            }
        }
        Ok(verdicts)
    }

    /// Imports `item` as a plan would. The error says why no configuration can stand for it.
    async fn adopt(&self, item: &Item, section: &SectionId) -> Result<Adopted, String> {
        let (type_name, id) = (item.sort.type_name(), item.sort.import_id(&item.identity));
        let mut report = Diagnostics::default();
        let mut instance = self.import(&type_name, &id, &mut report).await;
        if matches!(item.sort, Sort::Rules) && !report.has_errors() {
            // A run of unmarked lines that the section has twice can be imported, but never found again.
            instance = self.read(&type_name, instance, &mut report).await;
        }
        if let Some(error) = report.into_errors().next() {
            return Err(error.detail);
        }
        let errors = |state: &Value| -> Vec<Diagnostic> {
            let mut report = Diagnostics::default();
            self.validate_resource(&type_name, state, &mut report);
            report.into_errors().collect()
        };
        let mut state = instance.state;
        let invalid = errors(&state);
        let attribute = |error: &Diagnostic| {
            error
                .path
                .to_string()
                .split(['.', '['])
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let mut ignored: Vec<String> = invalid
            .iter()
            .map(attribute)
            .chain(coverage::unfaithful(item, &state))
            .collect();
        ignored.sort();
        ignored.dedup();
        ignored.iter().for_each(|name| state.set(name, Value::Null));

        let attributes = self
            .schemas
            .resources
            .get(&type_name)
            .into_iter()
            .flat_map(|schema| &schema.attributes);
        let mut required = attributes.filter(|attribute| attribute.usage == Usage::Required);
        let missing = required.find(|attribute| state.get(&attribute.name).is_null());
        let is_object = matches!(item.sort, Sort::Object(_));
        if missing.is_some() || (!ignored.is_empty() && (!is_object || !errors(&state).is_empty()))
        {
            let unnamed = || {
                format!(
                    "`{}` cannot be written back",
                    missing.map_or(ignored.join("`, `"), |one| one.name.clone())
                )
            };
            return Err(invalid
                .into_iter()
                .next()
                .map_or_else(unnamed, |error| error.detail));
        }
        Ok(Adopted {
            sort: item.sort,
            section: section.clone(),
            id,
            state,
            ignored,
        })
    }
}

fn is_current(file: &Document, section: &Section) -> bool {
    file.section(&section.id)
        .is_some_and(|current| std::ptr::eq(current, section))
}

/// The sections in the file's order. Of two with one name, the API keeps only the last.
pub(super) fn current_sections(file: &Document) -> impl Iterator<Item = &Section> {
    file.sections().filter(|section| is_current(file, section))
}
