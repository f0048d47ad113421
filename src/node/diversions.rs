//! Foresees whether a change would send the requests of a backend with traffic to one that is not
//! known to be fit for them. Nothing is written.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::error::Error;
use super::runtime::{self, Sample, health};
use super::storage::{self, Content, MapView, StorageChange, StorageKind, StoredFile};
use crate::config::diversion::{self, Origins};
use crate::config::edit::{self, Action, Change, Inputs};
use crate::config::routing::{self, Stored};
use crate::config::source::Source;
use crate::config::{Document, audience, servers, uses, words};

/// Changes that come together share one look at the statistics, which is at most this old.
const SAMPLE_AGE: Duration = Duration::from_millis(500);

/// Requests that would go to another backend than now.
pub struct Diversion {
    /// The backend that would get them.
    pub to: String,
    /// The backends that get them now, all of which have traffic.
    pub origins: Origins,
    /// What the file would have under the name `to`.
    pub destination: Destination,
}

/// What the file says of a backend that is to get requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// There is no such backend.
    Missing,
    /// It turns all requests away until its guards have come.
    Closed,
    /// The same change gives it other servers.
    Changing,
    /// It answers with no server, or has one whose health nothing checks.
    Ready,
    /// Only the running HAProxy can tell.
    Unproven,
}

/// A change to a stored file.
pub type StoredChange<'a> = (&'a StoredFile, &'a StorageChange);

impl Node {
    /// Whether routes are checked, and there may be any traffic to divert.
    pub async fn may_divert(&self) -> Result<bool, Error> {
        let monitor = &self.monitor;
        Ok(self.checks_routes
            && (monitor.has_heard_of_traffic()
                || monitor.is_used(runtime::ago(SAMPLE_AGE)).await?))
    }

    /// The diversions that these changes would make together.
    pub async fn diversions(
        &self,
        changes: &[Change],
        stored: &[StoredChange<'_>],
    ) -> Result<Vec<Diversion>, Error> {
        let changes = Vec::from_iter(changes.iter().filter(|it| may_decide(it)));
        if changes.is_empty() && stored.is_empty() {
            return Ok(Vec::new());
        }
        let old = self.config.document().await?;
        let is_read = |(file, _): &StoredChange| {
            let mut lines = old.lines().map(|(_, line)| line);
            lines.any(|line| line.contains(file.name()) && audience::may_decide(line))
        };
        if !changes.iter().any(|it| meets_routes(&old, it)) && !stored.iter().any(is_read) {
            return Ok(Vec::new());
        }
        self.monitor.learn_traffic(&old);
        if !self.may_divert().await? {
            return Ok(Vec::new());
        }
        let Some(sample) = self.monitor.sample(runtime::ago(SAMPLE_AGE)).await? else {
            return Ok(Vec::new());
        };
        let (busy, mut fit) = busy_and_fit(&sample);
        let inputs = Inputs {
            login: self.login(),
            ..Inputs::default()
        };
        let changes = Vec::from_iter(changes.into_iter().map(Change::sketched));
        // A change that cannot be made is left to fail in its commit.
        let edited = (!busy.is_empty()).then(|| edit::edit(&old, &changes, inputs).ok());
        let Some(new) = edited.flatten().map(|it| it.file) else {
            return Ok(Vec::new());
        };
        fit.retain(|name| !servers::section_named(&new, name).is_some_and(routing::is_closed));

        let (maps, lists) = self.contents([&old, &new], stored).await?;
        let [before, after] = sides(&maps, &lists, stored);
        let (is_busy, is_doubtful) = (|it: &str| busy.contains(it), |it: &str| !fit.contains(it));
        let found = diversion::between((&old, &before), (&new, &after), is_busy, is_doubtful);
        let diversion = |(to, origins): (String, Origins)| Diversion {
            destination: destination([&old, &new], &sample, &to, origins.taken_from.is_empty()),
            to,
            origins,
        };
        Ok(found.into_iter().map(diversion).collect())
    }

    /// The maps that give these files' routes their names, and what each other file that changes
    /// holds now.
    async fn contents(
        &self,
        files: [&Document; 2],
        stored: &[StoredChange<'_>],
    ) -> Result<(Maps, Lists), Error> {
        let routes = files.into_iter().flat_map(uses::dynamic_routes);
        let paths = routes.flat_map(|route| route.maps);
        let mut names = BTreeSet::from_iter(paths.map(|(path, _)| uses::file_name(path)));
        let (mut maps, mut lists) = (Maps::new(), Lists::new());
        for (file, _) in stored {
            if file.kind() == StorageKind::Maps {
                names.insert(file.name());
            } else if let Some(text) = self.storage.stored_text(file).await? {
                lists.insert(file.name().to_owned(), text);
            }
        }
        for name in names {
            let view = self
                .storage
                .map(&StoredFile::new(StorageKind::Maps, name))
                .await?;
            maps.extend(view.map(|it| (name.to_owned(), it)));
        }
        Ok((maps, lists))
    }
}

type Maps = HashMap<String, Arc<MapView>>;
type Lists = HashMap<String, String>;

/// Whether a change may write or remove a line that decides where requests go. A section's own
/// `default_backend` is left out, since its resource shows the turn in its plan.
fn may_decide(Change { key, action }: &Change) -> bool {
    match action {
        Action::Text(text) => !deciding_lines(&text.old).eq(deciding_lines(&text.new)),
        Action::Rules(_) | Action::Acl(_) | Action::SortRules | Action::Sweep => true,
        Action::Create(_) | Action::Update(_) | Action::Rewrite(_) => key.kind.accepts_clients,
        _ => false,
    }
}

fn deciding_lines(text: &Source) -> impl Iterator<Item = &str> {
    let lines = text.sections.iter().flat_map(|it| it.texts());
    lines.filter(|line| audience::may_decide(line) || words::has_keyword(line, "bind"))
}

/// Whether such a change is near enough to a route to be worth a look at the traffic.
fn meets_routes(file: &Document, Change { key, action }: &Change) -> bool {
    let has_routes = || {
        let lines = file.section(&key.place.section).into_iter();
        let mut lines = lines
            .flat_map(|it| file.lineage(it))
            .flat_map(|it| it.lines());
        lines.any(|line| words::has_keyword(line, "use_backend"))
    };
    match action {
        Action::Rules(edit) => edit.changed_lists().any(|it| it == "use_backend") || has_routes(),
        Action::Acl(_) | Action::SortRules | Action::Sweep => has_routes(),
        _ => true,
    }
}

/// The backends that serve and have traffic, and those that are known to be fit for requests.
fn busy_and_fit(sample: &Sample) -> (HashSet<&str>, HashSet<&str>) {
    let names = || sample.proxies.iter().map(String::as_str);
    let stats = |name| sample.servers(name).map(|(_, it)| it);
    let busy = names().filter(|name| stats(name).any(|it| it.serves()) && sample.has_traffic(name));
    let fit = names().filter(|name| {
        stats(name).any(|it| it.serves() && health::is_healthy(it))
            && !stats(name).any(|it| it.awaits_first_check())
    });
    (busy.collect(), fit.collect())
}

/// What the stored files hold before the changes, and after them.
fn sides<'a>(maps: &'a Maps, lists: &'a Lists, stored: &[StoredChange<'a>]) -> [Stored<'a>; 2] {
    let pairs = |entries: &'a storage::Entries| {
        Vec::from_iter(
            entries
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str())),
        )
    };
    let [mut before, mut after] = [(); 2].map(|()| Stored {
        maps: HashMap::from_iter(
            maps.iter()
                .map(|(name, it)| (&**name, pairs(&it.stored.entries))),
        ),
        surplus: Vec::new(),
    });
    for (file, change) in stored {
        let Some(entries) = after.maps.get_mut(file.name()) else {
            continue;
        };
        match change {
            StorageChange::Replace {
                content: Content::Map(map),
                ..
            } => *entries = pairs(&map.entries),
            StorageChange::AddEntry { key, value } | StorageChange::SetEntry { key, value } => {
                match entries.iter_mut().find(|(its_key, _)| its_key == key) {
                    Some((_, its_value)) => *its_value = value,
                    None => entries.push((key, value)),
                }
            }
            StorageChange::DeleteEntry { key } => entries.retain(|(its_key, _)| its_key != key),
            _ => {}
        }
    }
    for (file, change) in stored {
        let name = file.name();
        let [old, new]: [HashSet<(&str, &str)>; 2] = match (lists.get(name), change) {
            (
                Some(old),
                StorageChange::Replace {
                    content: Content::Bytes(new),
                    ..
                },
            ) => [old.as_bytes(), new].map(|it| {
                let patterns = storage::patterns(it).unwrap_or_default();
                patterns.into_iter().map(|pattern| (pattern, "")).collect()
            }),
            _ => [&before, &after]
                .map(|it| it.maps.get(name).into_iter().flatten().copied().collect()),
        };
        before
            .surplus
            .extend((!old.is_subset(&new)).then_some((name, "(dropped)")));
        after
            .surplus
            .extend((!new.is_subset(&old)).then_some((name, "(added)")));
    }
    [before, after]
}

fn destination(
    [old, new]: [&Document; 2],
    sample: &Sample,
    name: &str,
    may_be_empty: bool,
) -> Destination {
    let Some(section) = servers::section_named(new, name) else {
        return Destination::Missing;
    };
    let former = servers::section_named(old, name).into_iter();
    let is_trusted = |it: &servers::Server| {
        !it.is_checked && !it.tracks && !it.is_disabled() && it.weight != Some(0)
    };
    let is_loaded = sample.servers(name).next().is_some();
    if routing::is_closed(section) {
        Destination::Closed
    } else if !former
        .flat_map(routing::server_lines)
        .eq(routing::server_lines(section))
    {
        Destination::Changing
    } else if !routing::needs_server(section, may_be_empty)
        || (!is_loaded && servers::of_backend(new, name).values().any(is_trusted))
    {
        Destination::Ready
    } else {
        Destination::Unproven
    }
}
