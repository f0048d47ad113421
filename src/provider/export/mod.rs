//! Writes the configuration that adopts what a node holds, and answers `terraform query`. Nothing
//! here changes a node.

mod adopted;
mod layout;
mod needs;
pub(super) mod query;
mod render;
mod tally;
mod typed;
mod variables;

use std::collections::{HashMap, HashSet};

use self::adopted::Adopted;
use self::layout::Share;
pub use self::render::Files;
use self::tally::Tally;
use super::hcl;
use super::problems::or_fail;
use super::registry::{RESOURCE_TYPES, ResourceType};
use super::resources::inventory::{ExportRole, numbered};
use super::session::Session;
use crate::config::{Document, Section, SectionId, drift, retired, verbatim};
use crate::fleet::{Error, Node};
use crate::plugin::{Diagnostics, Path};

/// The resource type that holds whole sections as text.
const TEXT_TYPE: &str = "haproxy_configuration";

/// The name of the one resource of an export as text.
const WHOLE_NAME: &str = "main";

/// What to export, and how.
pub struct Request<'a> {
    /// The sections, each as a name or as in `backend/shop`. With none, all are exported.
    pub sections: &'a [String],
    /// With this path, the export is one resource that reads a template there. Otherwise it is
    /// typed.
    pub template_path: Option<&'a str>,
}

/// What an export gives.
pub struct Export {
    /// What is to be written.
    pub files: Files,
    /// A line for each thing that the configuration does not express, without secrets.
    pub left_out: Vec<String>,
}

/// `wanted` is a name, a keyword, or both as in `backend/shop`.
fn selects(wanted: &str, section: &Section) -> bool {
    let SectionId { keyword, name } = &verbatim::id_of(section);
    match wanted.split_once('/') {
        Some((kind, own)) => kind.replace('_', "-") == *keyword && own == name,
        None => wanted == if name.is_empty() { keyword } else { name },
    }
}

/// Exports the canary.
pub(super) async fn export(
    session: &Session,
    request: &Request<'_>,
    report: &mut Diagnostics,
) -> Option<Export> {
    let node = session.fleet.canary();
    let file = or_fail(node, node.config().document().await, report)?;
    for name in request.sections {
        if !file.sections().any(|section| selects(name, section)) {
            let detail = format!("{name:?} is none of: {}.", section_names(&file).join(", "));
            report.error(Path::default(), "No such section", detail);
        }
    }
    if report.has_errors() {
        return None;
    }
    or_fail(node, export_file(session, &file, request).await, report)
}

/// Each section as `--section` takes it.
fn section_names(file: &Document) -> Vec<String> {
    let ids = file.sections().map(verbatim::id_of);
    ids.filter(|id| !id.keyword.is_empty())
        .map(|SectionId { keyword, name }| {
            format!("{keyword}/{name}").trim_end_matches('/').to_owned()
        })
        .collect()
}

async fn export_file(
    session: &Session,
    stored: &Document,
    request: &Request<'_>,
) -> Result<Export, Error> {
    // In this form, the sections under one `.if` are one section, as a text has them.
    let hosted = drift::with_hosts(stored);
    let file = hosted.as_ref().unwrap_or(stored);
    let is_wanted = |section: &Section| {
        request.sections.is_empty() || request.sections.iter().any(|it| selects(it, section))
    };
    // A destroy of the export must not lock everyone out, so these sections stay unmanaged.
    let needed = session.fleet.canary().needed_by_api(file).into_iter().rev();
    let mut reasons: HashMap<SectionId, String> = needed
        .map(|(place, why)| (place.section, why.to_owned()))
        .collect();
    let mut sections = Vec::from_iter(file.sections().filter(|it| it.header().is_some()));
    let count = sections.len();
    sections.retain(|it| is_wanted(it) && !reasons.contains_key(&it.id));
    let layout = match request.template_path {
        Some(_) => layout::as_one_text(session, file, sections).await?,
        None => layout::as_typed(session, file, sections).await?,
    };

    let (mut imported, mut tally, mut names) = (Vec::new(), Tally::default(), HashSet::new());
    for (share, needed) in layout {
        let adopted = match share {
            Share::Typed((adopted, lines)) | Share::GroupInText((adopted, lines)) => {
                tally.add(lines.iter().map(String::as_str));
                Some(adopted)
            }
            Share::Text(sections, reason) => {
                let is_whole =
                    sections.len() == count && !sections.iter().any(|it| retired::is_retired(it));
                let result = import_text(session, &sections, is_whole, reason, &mut names).await;
                match &result {
                    Ok(adopted) => tally.add_text(&adopted.state),
                    Err(why) => {
                        reasons.extend(sections.iter().map(|it| (it.id.clone(), why.clone())))
                    }
                }
                result.ok()
            }
        };
        imported.push((adopted, needed));
    }
    let resources = without_gaps(imported);

    let mut left_out = tally.lacking(stored, is_wanted, &reasons);
    let misplaced = resources.iter().filter(|(it, _)| it.is_out_of_order);
    left_out.extend(misplaced.map(|(group, _)| {
        format!(
            "the place of the rule group {:?} (see the comment above it)",
            group.id
        )
    }));
    if request.sections.is_empty() {
        left_out.extend(stored_files(session.fleet.canary()).await);
    }
    let has_text = resources
        .first()
        .is_some_and(|(it, _)| it.resource_type.name == TEXT_TYPE);
    let files = render::render(&resources, request.template_path.filter(|_| has_text));
    Ok(Export { files, left_out })
}

/// The resources whose import has worked, each with the new positions of those that it needs.
fn without_gaps(all: Vec<(Option<Adopted>, Vec<usize>)>) -> Vec<(Adopted, Vec<usize>)> {
    let kept = Vec::from_iter(
        (0..)
            .zip(&all)
            .filter(|(_, it)| it.0.is_some())
            .map(|(at, _)| at),
    );
    let renumbered = |(adopted, needed): (Option<Adopted>, Vec<usize>)| {
        let needed = needed.iter().filter_map(|at| kept.binary_search(at).ok());
        Some((adopted?, needed.collect()))
    };
    all.into_iter().filter_map(renumbered).collect()
}

/// Imports whole sections as a `haproxy_configuration`, under a name that is not yet `taken`. With
/// a `reason`, it stands among typed resources. The error says why the import has failed.
async fn import_text(
    session: &Session,
    sections: &[&Section],
    is_whole_file: bool,
    reason: Option<String>,
    taken: &mut HashSet<String>,
) -> Result<Adopted, String> {
    let entry = ResourceType::named(TEXT_TYPE).ok_or("no resource can hold it")?;
    let ids = Vec::from_iter(sections.iter().map(|section| verbatim::id_of(section)));
    let first = ids.first().cloned().unwrap_or_default();
    let label = match &reason {
        None => WHOLE_NAME.to_owned(),
        Some(_) if first.name.is_empty() => hcl::label(&first.keyword),
        Some(_) => hcl::label(&first.name),
    };
    let name = numbered(&label).find(|name| taken.insert(name.clone()));
    let part = |id: &SectionId| match id.name.is_empty() {
        true => id.keyword.clone(),
        false => format!("{}:{}", id.keyword, id.name),
    };
    let selection = match is_whole_file {
        true => "*".to_owned(),
        false => Vec::from_iter(ids.iter().map(part)).join(","),
    };
    let id = format!("{}/{selection}", name.unwrap_or_default());
    let mut adopted = Adopted::import(session, entry, id, &first).await?;
    adopted
        .notes
        .extend(reason.map(|reason| format!("This is text, because {reason}.")));
    Ok(adopted)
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
