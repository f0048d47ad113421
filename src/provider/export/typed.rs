//! Turns one section into typed resources, if those would build it again with the same meaning.
//!
//! Nothing passes unseen: each line that has an effect must be covered by a resource, and the order
//! of lines that Terraform and the API do not keep must be known to mean nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::adopted::Adopted;
use crate::catalog::{DEFAULTS, Fields, Kind, Layout, RULE_LISTS, SERVER};
use crate::config::marks::Mark;
use crate::config::slots::Slot;
use crate::config::{
    Document, Header, Section, directive_of, grammar, meaning, rules, settings, words,
};
use crate::fleet::{Error, Key, Node};
use crate::plugin::Value;
use crate::provider::mapping::attribute_mapping::AttributeMapping;
use crate::provider::mapping::identity::Identity;
use crate::provider::mapping::{coverage, extra_lines, rule_text};
use crate::provider::registry::{RESOURCE_TYPES, ResourceType};
use crate::provider::resources::catalog_resource::WITH_SOCKETS;
use crate::provider::resources::inventory::{ExportRole, Importable};
use crate::provider::session::Session;

/// From this many servers in a section on, they become one `haproxy_servers`, because each resource
/// slows Terraform down.
const POOL_FROM: usize = 20;

/// A resource, and the lines of the file that it stands for.
pub type Typed = (Adopted, Vec<String>);

/// The section's resources, its own first. The inner error says why it has to be text, and ends a
/// sentence.
pub async fn resources(
    session: &Session,
    file: &Document,
    section: &Section,
) -> Result<Result<Vec<Typed>, String>, Error> {
    if let Some(reason) = order_that_matters(file, section) {
        return Ok(Err(reason.to_owned()));
    }
    let (mut all, mut pooled) = (Vec::<Typed>::new(), HashSet::new());
    for entry in exported_types() {
        let role = entry.inventory.export_role();
        let found = entry
            .inventory
            .in_section(session.fleet.canary(), file, section);
        for item in found.await? {
            let is_passed_over = match role {
                ExportRole::Pool(_) => {
                    item.lines.len() < POOL_FROM
                        && !item.lines.iter().any(|it| Mark::Slot.is_on(it))
                }
                _ => item.lines.iter().all(|line| pooled.contains(line)),
            };
            if is_passed_over {
                continue;
            }
            match adopt(session, file, section, entry, &item).await {
                Ok(adopted) => {
                    if rule_text::is_set(&adopted.state)
                        && !api_reads_whole(session.fleet.canary(), section, &item.lines).await?
                    {
                        return Ok(Err("the API would move or change one of its rules".into()));
                    }
                    if matches!(role, ExportRole::Pool(_)) {
                        pooled.extend(item.lines.clone());
                    }
                    all.push((adopted, item.lines));
                }
                // The servers of a pool that fails are tried one by one.
                Err(_) if matches!(role, ExportRole::Pool(_)) => {}
                Err(reason) => return Ok(Err(reason)),
            }
        }
    }
    Ok(
        match line_without_resource(section, &all).or_else(|| shared_acl(&all)) {
            Some(reason) => Err(reason),
            None => Ok(all),
        },
    )
}

/// Whether the API reads every word of these rules. It rewrites a rule from what it has read, and
/// moves one that it cannot read below the others. It reads no `redirect`, so those keep their
/// order.
async fn api_reads_whole(node: &Node, section: &Section, lines: &[String]) -> Result<bool, Error> {
    let key = Key::rules(&section.id, "");
    let all = node.config().rule_lines(&key).await?;
    for (_, kind) in RULE_LISTS {
        let list = rules::list(&all, kind.keyword).into_iter().cloned();
        let owned = Vec::from_iter(list.enumerate().filter(|(_, line)| lines.contains(line)));
        let objects = node.config().rule_objects(&key, kind, &owned).await?;
        let is_covered = |(object, (_, line)): (&Fields, &(usize, String))| {
            coverage::covers_line(kind.keyword, kind.fields(), object, line)
        };
        if !objects.is_some_and(|objects| objects.iter().zip(&owned).all(is_covered)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The groups of rules that have marked their lines in a section, which a text leaves to them.
pub async fn marked_groups(
    session: &Session,
    file: &Document,
    section: &Section,
) -> Result<Vec<Typed>, Error> {
    let is_marked = |line: &str| rules::group_of(line).is_some();
    let mut types = exported_types();
    types.retain(|it| it.inventory.export_role() == ExportRole::WholeLines);
    let mut all = Vec::new();
    for entry in types.into_iter().filter(|_| section.lines().any(is_marked)) {
        let found = entry
            .inventory
            .in_section(session.fleet.canary(), file, section);
        for item in found.await? {
            if item.lines.iter().all(|line| is_marked(line))
                && let Ok(adopted) = adopt(session, file, section, entry, &item).await
            {
                all.push((adopted, item.lines));
            }
        }
    }
    Ok(all)
}

/// The types that an export writes, in its order: a section, its named lines, and its rules. A pool
/// comes just before the single lines of its kind.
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

fn order_that_matters(file: &Document, section: &Section) -> Option<&'static str> {
    let lines = Vec::from_iter(section.lines().map(str::to_owned));
    if section.id.keyword == "listen" {
        Some("no other resource stands for a listen section")
    } else if settings::plain_lines(&lines).len() + 1 < lines.len() {
        Some("it has a directive such as `.if`, or the API's verbatim block")
    } else if !settings::is_free_of_order(section) {
        Some("the order of its lines may matter")
    } else if loses_order_of_servers(file, section) {
        Some("the order of its servers matters")
    } else {
        None
    }
}

/// Whether the choice of a server depends on an order that an apply would not give. That puts
/// servers in the order of their names, and templates in none.
fn loses_order_of_servers(file: &Document, section: &Section) -> bool {
    const INDIFFERENT: [&str; 4] = ["roundrobin", "static-rr", "leastconn", "random"];
    let [servers, templates] =
        [SERVER.keyword, "server-template"].map(|it| section.named_lines(it));
    let chain = std::iter::successors(Some(section), |it| file.defaults_of(it));
    // A `defaults` that names itself is an error, and must not keep this from ending.
    let inherited = chain.take(1 + file.names(DEFAULTS.keyword).count());
    let own_first = inherited.flat_map(|it| Vec::from_iter(it.lines()).into_iter().rev());
    let lines = Vec::from_iter(own_first.map(|line| words::split(line).words));
    let algorithm = lines.iter().find(|line| line.first() == Some(&"balance"));
    let algorithm = algorithm.and_then(|line| line.get(1));
    let goes_by_position =
        algorithm.is_some_and(|it| !INDIFFERENT.iter().any(|name| it.starts_with(name)));
    let are_all_backups = lines
        .iter()
        .any(|it| it.first() == Some(&"default-server") && it.contains(&"backup"));
    // Of several backup servers, only the first that is up gets requests.
    let is_ordered = |(_, line): &&(&str, &str)| {
        let is_backup = are_all_backups || words::split(line).words.contains(&"backup");
        // A pool gives its slots their order by itself.
        (goes_by_position || is_backup) && !Mark::Slot.is_on(line)
    };
    let [servers, templates] =
        [&servers, &templates].map(|all| Vec::from_iter(all.iter().filter(is_ordered)));
    !servers.is_sorted_by_key(|(name, _)| *name)
        || (!templates.is_empty() && servers.len() + templates.len() > 1)
}

async fn adopt(
    session: &Session,
    file: &Document,
    section: &Section,
    entry: &'static ResourceType,
    item: &Importable,
) -> Result<Adopted, String> {
    let role = entry.inventory.export_role();
    let id = match role {
        ExportRole::Fields(kind) if kind.always_exists => WITH_SOCKETS.to_owned(),
        _ => entry.import_id(&item.identity),
    };
    let imported = Adopted::import(session, entry, id, &section.id).await;
    let mut adopted = imported.map_err(|_| format!("a {} cannot hold it", entry.name))?;
    if let Some(line) = uncovered_line(role, item, &adopted.state) {
        let directive = directive_of(line);
        return Err(format!(
            "no attribute would give its `{directive}` line back"
        ));
    }
    if matches!(role, ExportRole::Fields(kind) if kind.inherits) {
        let from = adopted.state.get("from").as_str();
        let is_named = section.header().is_some_and(|header| header.from.is_some());
        if (!is_named || from.is_none()) && file.names(DEFAULTS.keyword).count() < 2 {
            // The API reports such a `from` only at times, and a create finds it by itself.
            adopted.state.set("from", Value::Null);
        } else if from != file.defaults_of(section).map(|it| it.id.name.as_str()) {
            return Err("the API does not see which defaults it inherits from".to_owned());
        }
    }
    Ok(adopted)
}

/// The first line of `item` that has an effect, and that `state` would not give back.
pub fn uncovered_line<'a>(
    role: ExportRole,
    item: &'a Importable,
    state: &Value,
) -> Option<&'a str> {
    let mut lines = item.lines.iter().map(String::as_str);
    match role {
        ExportRole::Pool(kind) => {
            let mapping = AttributeMapping::pool_entry();
            lines.find(|line| {
                let name = words::unquote(words::split(line).words.get(1).unwrap_or(&""));
                let key = match Slot::of(line) {
                    Some(Slot::Taken(key)) => key,
                    Some(Slot::Spare | Slot::Stale) => return false,
                    None => name.clone(),
                };
                !is_written_back(kind, &mapping, &name, state.get("servers").get(&key), line)
            })
        }
        ExportRole::Fields(kind) if kind.parents.is_empty() => {
            uncovered_setting(kind, &item.lines, state)
        }
        ExportRole::Fields(kind) => {
            let (mapping, name) = (
                AttributeMapping::of(kind),
                Identity::of(kind).name_of(state),
            );
            // A field that is unset gives this word, so no field accounts for it.
            let plain = if kind.has_password {
                "insecure-password"
            } else {
                ""
            };
            let (lead, owned) = (
                format!("{} {name} {plain}", kind.keyword),
                mapping.owned(state),
            );
            lines.find(|line| match kind.layout {
                Layout::Line => !is_written_back(kind, &mapping, name, state, line),
                _ => !coverage::covers_line(&lead, kind.fields(), &owned, line),
            })
        }
        // An import gives `text` for the rules that the lists do not cover.
        ExportRole::WholeLines | ExportRole::Mentioned | ExportRole::Skipped => None,
    }
}

fn uncovered_setting<'a>(
    kind: &'static Kind,
    image: &'a [String],
    state: &Value,
) -> Option<&'a str> {
    let (header, body) = image.split_first()?;
    if Header::parse(header).is_some_and(|it| !it.others.is_empty()) {
        return Some(header);
    }
    let (owned, extra) = (
        AttributeMapping::of(kind).owned(state),
        extra_lines::lines(state),
    );
    let in_effect = meaning::lines_in_effect(kind.keyword, body);
    // The API stores a line as it is only if it does not try to understand it. It tries with each
    // that has an attribute, and keeps a variable as the word that it is.
    let is_stored_as_extra = |line: &&str| {
        let is_opaque = !extra_lines::has_attribute(kind, line) || words::has_variable(line);
        is_opaque && extra.iter().any(|own| settings::same(own, line))
    };
    let uncovered = coverage::uncovered_settings(kind.fields(), &owned, &in_effect);
    uncovered.into_iter().find(|line| !is_stored_as_extra(line))
}

/// Whether the line that a server's or a bind's `state` gives has all that `line` has.
fn is_written_back(
    kind: &Kind,
    mapping: &AttributeMapping,
    name: &str,
    state: &Value,
    line: &str,
) -> bool {
    let written = grammar::write(kind, name, None, &mapping.owned(state));
    // An IPv6 address means the same with and without its brackets.
    let [before, after] =
        [line, &format!("{written} name {name}")].map(|line| [line.replace(['[', ']'], "")]);
    // HAProxy expands a variable in an address even where it is not quoted.
    let all = words::split(line).words;
    let is_plain = |word: &&str| !word.contains('$') && !words::is_interpreted(word);
    all.iter().all(is_plain) && meaning::keeps_settings(&before, &after)
}

fn line_without_resource(section: &Section, all: &[Typed]) -> Option<String> {
    let mut owned: HashMap<Vec<String>, usize> = HashMap::new();
    for line in all.iter().flat_map(|(_, lines)| lines) {
        *owned.entry(rules::essence(line)).or_default() += 1;
    }
    let mut statements = section
        .lines()
        .filter(|it| !words::keyword_of(it).is_empty());
    let line = statements.find(|line| match owned.get_mut(&rules::essence(line)) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    })?;
    Some(format!(
        "no resource stands for its `{}` line",
        directive_of(line)
    ))
}

/// A group is refused if another defines one of its ACLs differently.
fn shared_acl(all: &[Typed]) -> Option<String> {
    let mut seen: HashMap<String, BTreeSet<Vec<String>>> = HashMap::new();
    for (_, lines) in all {
        let mut own: BTreeMap<String, BTreeSet<Vec<String>>> = BTreeMap::new();
        for acl in rules::list(lines, "acl")
            .into_iter()
            .map(|it| rules::essence(it))
        {
            let name = acl.get(1).cloned().unwrap_or_default();
            own.entry(name).or_default().insert(acl);
        }
        for (name, definition) in own {
            if *seen.entry(name.clone()).or_insert(definition.clone()) != definition {
                return Some(format!("two groups of its rules define the ACL {name}"));
            }
        }
    }
    None
}
