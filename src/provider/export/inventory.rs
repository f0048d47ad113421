//! What a node holds that can be imported, and under which identity.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::{ACL, Kind, Layout, OBJECTS, RULE_LISTS, SERVER};
use crate::config::words::has_variable;
use crate::config::{Document, Place, Section, rules, words};
use crate::fleet::storage::{Shelf, StoredFile};
use crate::fleet::{Claim, Error, Key, Node};
use crate::plugin::Value;
use crate::provider::mapping::decode::Reading;
use crate::provider::mapping::identity::{self, Identity};
use crate::provider::resources::rules::{IDENTITY, is_writable};
use crate::provider::resources::servers;

/// The name of the group that takes a section's unmarked rules.
const UNMARKED: &str = "existing";

/// A type of resource.
#[derive(Clone, Copy)]
pub enum Sort {
    Object(&'static Kind),
    Pool,
    Rules,
    Acl,
    Stored(Shelf),
    MapEntry,
}

/// One thing to import.
pub struct Item {
    pub sort: Sort,
    pub identity: Value,
    /// Its lines in haproxy.cfg.
    pub lines: Vec<String>,
}

pub const SHELVES: [Shelf; 3] = [Shelf::Certificates, Shelf::Maps, Shelf::General];

impl Sort {
    pub fn all() -> impl Iterator<Item = Sort> {
        let others = [Sort::Pool, Sort::Rules, Sort::Acl, Sort::MapEntry];
        OBJECTS
            .iter()
            .map(|kind| Sort::Object(kind))
            .chain(others)
            .chain(SHELVES.map(Sort::Stored))
    }

    pub fn type_name(self) -> String {
        let name = match self {
            Sort::Object(kind) => kind.name,
            Sort::Pool => "servers",
            Sort::Rules => "rules",
            Sort::Acl => "acl",
            Sort::Stored(Shelf::Certificates) => "certificate",
            Sort::Stored(Shelf::Maps) => "map",
            Sort::Stored(Shelf::General) => "file",
            Sort::MapEntry => "map_entry",
        };
        format!("haproxy_{name}")
    }

    /// How it is named, if it stands in haproxy.cfg.
    pub fn naming(self) -> Option<Identity> {
        match self {
            Sort::Object(kind) => Some(Identity::of(kind)),
            Sort::Pool => Some(servers::parent()),
            Sort::Rules | Sort::Acl => Some(IDENTITY),
            Sort::Stored(_) | Sort::MapEntry => None,
        }
    }

    /// The part of an identity that says which lines an import takes, with its description.
    pub fn selector(self) -> Option<(&'static str, &'static str)> {
        match self {
            Sort::Pool => Some((
                "servers",
                "Which servers to import, with commas between. `web*` takes a prefix, and `*` all. An import must give it.",
            )),
            Sort::Rules => Some((
                "lines",
                "Which lines to import, as in `acls=0-2,http_request=3`, or `*`. Default: those marked with `name`.",
            )),
            Sort::Acl => Some((
                "index",
                "Its position among the section's ACLs, from 0, if several lines have the name.",
            )),
            _ => None,
        }
    }

    pub fn import_id(self, identity: &Value) -> String {
        let text = |name| identity.get(name).as_str().unwrap_or_default();
        let id = match (self, self.naming()) {
            (Sort::Object(kind), _) if kind.layout == Layout::Singleton => kind.name.to_owned(),
            (_, Some(naming)) => naming.import_id(identity),
            (Sort::MapEntry, _) => format!("{}/{}", text("map"), text("key")),
            _ => text("name").to_owned(),
        };
        match self
            .selector()
            .and_then(|(name, _)| identity.get(name).as_str())
        {
            Some(selection) => format!("{id}/{selection}"),
            None => id,
        }
    }

    fn item(
        self,
        section: &Section,
        name: &str,
        selection: Option<String>,
        lines: Vec<String>,
    ) -> Item {
        let mut identity = self
            .naming()
            .map(|naming| naming.at(&section.id, name))
            .unwrap_or_default();
        if let Some(((name, _), selection)) = self.selector().zip(selection) {
            identity.set(name, selection);
        }
        Item {
            sort: self,
            identity,
            lines,
        }
    }

    /// Those that `section` is or holds.
    pub async fn within(
        self,
        node: &Node,
        file: &Document,
        section: &Section,
    ) -> Result<Vec<Item>, Error> {
        let fits = self.naming().is_some_and(|naming| naming.fits(&section.id));
        Ok(match self {
            Sort::Object(kind)
                if fits || (kind.parents.is_empty() && kind.keyword == section.id.keyword) =>
            {
                objects(node, file, section, kind).await?
            }
            Sort::Pool if fits => pool_of(section).into_iter().collect(),
            Sort::Rules if fits => groups(node, section).await?,
            Sort::Acl if fits => acls(file, section),
            _ => Vec::new(),
        })
    }

    /// Those in the API's storage.
    pub async fn stored(self, node: &Node) -> Result<Vec<Item>, Error> {
        let item = |parts: &[(&str, &str)]| Item {
            sort: self,
            identity: parts
                .iter()
                .map(|(name, text)| (*name, (*text).into()))
                .collect(),
            lines: Vec::new(),
        };
        let mut items = Vec::new();
        match self {
            Sort::Stored(shelf) => items.extend(
                node.storage()
                    .stored_paths(shelf)
                    .await?
                    .keys()
                    .map(|name| item(&[("name", name)])),
            ),
            Sort::MapEntry => {
                for name in node.storage().stored_paths(Shelf::Maps).await?.keys() {
                    let map = node
                        .storage()
                        .map(&StoredFile::new(Shelf::Maps, name))
                        .await?;
                    let shared = map.iter().filter(|map| !map.stored.ordered);
                    let keys: BTreeSet<_> = shared
                        .flat_map(|map| &map.stored.entries)
                        .map(|(key, _)| key)
                        .collect();
                    items.extend(
                        keys.into_iter()
                            .map(|key| item(&[("map", name), ("key", key)])),
                    );
                }
            }
            _ => {}
        }
        Ok(items)
    }
}

async fn objects(
    node: &Node,
    file: &Document,
    section: &Section,
    kind: &'static Kind,
) -> Result<Vec<Item>, Error> {
    let sort = Sort::Object(kind);
    let mut items = Vec::new();
    if kind.parents.is_empty() {
        let mut item = sort.item(
            section,
            &section.id.name,
            None,
            file.image(&section.id.clone().into()),
        );
        item.identity.set("id", kind.name);
        items.push(item);
    } else {
        let lines = section.named_lines(kind.keyword).into_iter();
        items.extend(
            lines.map(|(name, line)| sort.item(section, name, None, vec![line.to_owned()])),
        );
    }
    if kind.layout == Layout::Line {
        return Ok(items);
    }
    // The API does not see all that the file has. Asking here also tells an outage from an object that cannot be used.
    let offered = kind.endpoint(node.api_line().await?).is_some();
    let mut seen = Vec::new();
    for item in items {
        if offered
            && node
                .config()
                .get(&identity::key_of(kind, &item.identity), &|_| true)
                .await?
                .is_some()
        {
            seen.push(item);
        }
    }
    Ok(seen)
}

/// The id names each server, so that the import cannot take one that somebody adds in the meantime.
fn pool_of(section: &Section) -> Option<Item> {
    let plain = |line: &str| {
        !has_variable(line)
            && !words::split(line)
                .words
                .iter()
                .take(3)
                .any(|word| word.contains('$'))
    };
    let (names, lines): (Vec<_>, Vec<_>) = section
        .named_lines(SERVER.keyword)
        .into_iter()
        .filter(|(_, line)| plain(line))
        .map(|(name, line)| (name, line.to_owned()))
        .unzip();
    (!names.is_empty()).then(|| Sort::Pool.item(section, "", Some(names.join(",")), lines))
}

fn acls(file: &Document, section: &Section) -> Vec<Item> {
    let all = file.image(&Place::rules(&section.id, ""));
    let item = |(index, line): (usize, &String)| {
        let name = *words::split(line)
            .words
            .get(1)
            .filter(|_| rules::group_of(line).is_none())?;
        Some(Sort::Acl.item(section, name, Some(index.to_string()), vec![line.clone()]))
    };
    rules::list(&all, ACL.keyword)
        .into_iter()
        .enumerate()
        .filter_map(item)
        .collect()
}

/// Each marked group, and the other lines in as few groups as there can be: a group is one unbroken run in each list.
async fn groups(node: &Node, section: &Section) -> Result<Vec<Item>, Error> {
    let key = Key::rules(&section.id, "");
    let everything = Claim {
        known: Vec::new(),
        whole: RULE_LISTS.iter().map(|(_, kind)| kind.keyword).collect(),
    };
    let reading = Reading::ForImport(node.api_line().await?);
    let mut marked: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut unmarked: BTreeMap<usize, (Vec<String>, Vec<String>)> = BTreeMap::new();
    for ((list, kind), mut lines) in RULE_LISTS
        .iter()
        .zip(node.config().group(&key, &everything).await?)
    {
        for (group, line) in lines
            .iter()
            .filter_map(|(_, line)| Some((rules::group_of(line)?, line)))
        {
            marked.entry(group).or_default().push(line.clone());
        }
        let objects = if section.id.keyword == "listen" {
            None
        } else {
            node.config().rule_objects(&key, kind, &lines).await?
        };
        let Some(objects) = objects else { continue };
        // A group writes a list whole, and would turn a variable into plain text.
        lines.retain(|(at, line)| {
            let writable = objects
                .get(*at)
                .is_some_and(|rule| is_writable(list, rule, reading));
            writable && rules::group_of(line).is_none() && !has_variable(line)
        });
        for (number, run) in lines.chunk_by(|one, next| one.0 + 1 == next.0).enumerate() {
            let (ranges, lines) = unmarked.entry(number).or_default();
            ranges.extend(
                run.first()
                    .zip(run.last())
                    .map(|(first, last)| format!("{list}={}-{}", first.0, last.0)),
            );
            lines.extend(run.iter().map(|(_, line)| line.clone()));
        }
    }
    let names = super::numbered(UNMARKED).filter(|name| !marked.contains_key(name));
    let unmarked = unmarked.into_values().zip(names);
    let unmarked = unmarked.map(|((ranges, lines), name)| {
        Sort::Rules.item(section, &name, Some(ranges.join(",")), lines)
    });
    Ok(unmarked
        .chain(
            marked
                .iter()
                .map(|(name, lines)| Sort::Rules.item(section, name, None, lines.clone())),
        )
        .collect())
}
