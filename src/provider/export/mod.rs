//! Writes the configuration that adopts what a node holds, and answers `terraform query`. Nothing
//! here changes a node.

mod adopted;
mod coverage;
pub(super) mod query;
mod render;

use std::collections::HashMap;

use self::adopted::Adopted;
use self::coverage::{current_sections, is_current};
use super::problems::or_fail;
use super::registry::{RESOURCE_TYPES, ResourceType};
use super::resources::inventory::{ExportRole, Importable};
use super::session::Session;
use crate::catalog::DEFAULTS;
use crate::config::marks::Mark;
use crate::config::secrets::Secrets;
use crate::config::{Document, Header, Section, SectionId, directive_of, is_rule, words};
use crate::fleet::{Error, Node};
use crate::plugin::{Diagnostics, Path, Value};

/// From this many servers in a section on, they become one `haproxy_servers`, because each resource
/// slows Terraform down.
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

/// For each line that a resource type can import: why it is not expressed, or `None` if it is.
type Verdicts = HashMap<String, Option<String>>;

/// `wanted` is a name, a keyword, or both as in `backend/shop`.
fn selects(wanted: &str, SectionId { keyword, name }: &SectionId) -> bool {
    match wanted.split_once('/') {
        Some((kind, own)) => kind.replace('_', "-") == *keyword && own == name,
        None => wanted == if name.is_empty() { keyword } else { name },
    }
}

/// Why a line that no resource type can import is left out.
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

/// Whether the section names no `defaults`, and the file has at most one. The API then reports
/// `from` only at times, so the export leaves it out.
fn inherits_implicitly(role: ExportRole, item: &Importable, file: &Document) -> bool {
    matches!(role, ExportRole::Fields(kind) if kind.inherits)
        && item
            .lines
            .first()
            .and_then(|line| Header::parse(line))
            .is_some_and(|header| header.from.is_none())
        && file.names(DEFAULTS.keyword).count() < 2
}

/// Exports the sections of the canary that `wanted` names, or all if it is empty.
pub(super) async fn export(
    session: &Session,
    wanted: &[String],
    report: &mut Diagnostics,
) -> Option<Export> {
    let node = session.fleet.canary();
    let file = or_fail(node, node.config().document().await, report)?;
    for name in wanted {
        if !file.sections().any(|section| selects(name, &section.id)) {
            let detail = format!("{name:?} is none of: {}.", section_names(&file).join(", "));
            report.error(Path::default(), "No such section", detail);
        }
    }
    if report.has_errors() {
        return None;
    }
    or_fail(node, export_file(session, &file, wanted).await, report)
}

/// Each section as `--section` takes it.
fn section_names(file: &Document) -> Vec<String> {
    let ids = file.sections().map(|section| &section.id);
    ids.filter(|id| !id.keyword.is_empty())
        .map(|SectionId { keyword, name }| {
            format!("{keyword}/{name}").trim_end_matches('/').to_owned()
        })
        .collect()
}

async fn export_file(
    session: &Session,
    file: &Document,
    wanted: &[String],
) -> Result<Export, Error> {
    let is_wanted =
        |id: &SectionId| wanted.is_empty() || wanted.iter().any(|name| selects(name, id));
    let (mut adopted, mut verdicts) = (Vec::new(), HashMap::new());
    // A destroy of the export must not lock everyone out, so these sections stay unmanaged.
    let needed = session.fleet.canary().needed_by_api(file).into_iter().rev();
    let needed: HashMap<SectionId, &str> =
        needed.map(|(place, why)| (place.section, why)).collect();
    for section in current_sections(file)
        .filter(|section| is_wanted(&section.id) && !needed.contains_key(&section.id))
    {
        let of_section = export_section(session, file, section, &mut adopted).await?;
        verdicts.insert(&section.id, of_section);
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
            None => needed
                .get(&section.id)
                .copied()
                .unwrap_or_else(|| reason(&section.id, line)),
        };
        // The comment is dropped, because people keep old passwords there.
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
    if wanted.is_empty() {
        left_out.extend(stored_files(session.fleet.canary()).await);
    }
    let (configuration, secrets) = render::render(&adopted);
    Ok(Export {
        configuration,
        secrets,
        left_out,
    })
}

/// A line for each stored file, which the export only mentions.
async fn stored_files(node: &Node) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in RESOURCE_TYPES.iter() {
        if entry.inventory.export_role() != ExportRole::Mentioned {
            continue;
        }
        let type_name = &entry.name;
        match entry.inventory.in_storage(node).await {
            Ok(items) => lines.extend(items.iter().map(|item| {
                let id = entry.import_id(&item.identity);
                format!("stored file {id:?} (import it as a {type_name})")
            })),
            Err(error) => lines.push(format!("any {type_name} (they cannot be listed: {error})")),
        }
    }
    lines
}

/// The types that an export writes, in its order: a section, its named lines, and its rules. A pool
/// comes just before the single lines of its kind, which take what it leaves.
fn exported_types() -> Vec<&'static ResourceType> {
    let mut ranked = Vec::new();
    for entry in RESOURCE_TYPES.iter() {
        let rank = match entry.inventory.export_role() {
            ExportRole::Fields(kind) if kind.parents.is_empty() => (0, kind.name, 0),
            ExportRole::Pool(kind) => (1, kind.name, 0),
            ExportRole::Fields(kind) => (1, kind.name, 1),
            ExportRole::WholeLines => (2, "", 0),
            ExportRole::Mentioned | ExportRole::Skipped => continue,
        };
        ranked.push((rank, entry));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, entry)| entry).collect()
}

async fn export_section(
    session: &Session,
    file: &Document,
    section: &Section,
    adopted: &mut Vec<Adopted>,
) -> Result<Verdicts, Error> {
    let node = session.fleet.canary();
    let mut verdicts = Verdicts::new();
    for entry in exported_types() {
        let role = entry.inventory.export_role();
        for item in entry.inventory.in_section(node, file, section).await? {
            let is_skipped = match role {
                ExportRole::Pool(_) => {
                    item.lines.len() < POOL_FROM
                        && !item.lines.iter().any(|it| Mark::Slot.is_on(it))
                }
                // A pool may have taken the server already.
                ExportRole::Fields(kind) if kind.takes_traffic => {
                    item.lines.iter().all(|line| verdicts.contains_key(line))
                }
                _ => false,
            };
            if is_skipped {
                continue;
            }
            match Adopted::import(session, entry, &item, &section.id).await {
                Ok(mut resource) => {
                    if inherits_implicitly(role, &item, file) {
                        resource.state.set("from", Value::Null);
                    }
                    let gaps = coverage::gaps(role, &item, &resource.state);
                    let gaps = gaps.into_iter().map(|gap| gap.map(str::to_owned));
                    verdicts.extend(item.lines.into_iter().zip(gaps));
                    adopted.push(resource);
                }
                // The servers of a pool that fails are tried one by one.
                Err(_) if matches!(role, ExportRole::Pool(_)) => {}
                Err(why) => {
                    for line in item.lines {
                        verdicts.insert(line, Some(why.clone()));
                    }
                }
            }
        }
    }
    Ok(verdicts)
}
