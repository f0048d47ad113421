//! Foresees whether a change would send the requests of a backend with traffic to one that is not
//! known to be fit for them. Nothing is written.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::error::Error;
use super::runtime::{self, Sample, health};
use super::storage::StorageChange;
use super::storage::contents::{Contents, StoredChange};
use crate::config::diversion::{self, Concern, Origins};
use crate::config::edit::{self, Action, Change, Inputs, Key};
use crate::config::retired::Keeper;
use crate::config::shields::{self, Shield};
use crate::config::source::Source;
use crate::config::{Document, SectionId, audience, routing, servers, uses, words};

/// Changes that come together share one look at the statistics. It may be this old, or ten times as
/// old as it has taken the API, which is longer for thousands of servers.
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

impl Node {
    /// Whether there may be any traffic to divert.
    pub async fn may_divert(&self) -> Result<bool, Error> {
        let monitor = &self.monitor;
        Ok(monitor.has_heard_of_traffic() || monitor.is_used(runtime::ago(SAMPLE_AGE)).await?)
    }

    /// The diversions that these changes would make together. The health of an idle backend counts
    /// only if it `is_settled`, and so keeps its servers as they are.
    pub async fn diversions(
        &self,
        changes: &[Change],
        stored: &[StoredChange<'_>],
        is_settled: impl Fn(&str) -> bool,
    ) -> Result<Vec<Diversion>, Error> {
        let changes = Vec::from_iter(changes.iter().filter(|it| may_decide(it)));
        if !self.checks_routes || (changes.is_empty() && stored.is_empty()) {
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
        let Some(sample) = self.recent_traffic(&old).await? else {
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
        fit.retain(|name| {
            !servers::section_named(&new, name).is_some_and(routing::is_closed)
                && (busy.contains(name) || (is_settled(name) && keeps_servers([&old, &new], name)))
        });

        let maps = match stored {
            [entry] if changes.is_empty() && leads_to_fit(&old, entry, &fit) => BTreeSet::new(),
            _ => maps_of([&old, &new]),
        };
        let contents = Contents::read(&self.storage, &maps, stored).await?;
        let [before, after] = contents.sides(stored);
        let concern = Concern {
            is_origin: &|name| busy.contains(name),
            is_destination: &|name| !fit.contains(name),
            is_failing: &|name| sample.asked.contains(name) && !busy.contains(name),
        };
        let found = diversion::between((&old, &before), (&new, &after), &concern);
        let diversion = |(to, origins): (String, Origins)| Diversion {
            destination: destination([&old, &new], &sample, &to, origins.taken_from.is_empty()),
            to,
            origins,
        };
        Ok(found.into_iter().map(diversion).collect())
    }

    /// If a backend has traffic, the others that serve and that would get its requests without its
    /// routes.
    pub async fn heirs(&self, backend: &str) -> Result<BTreeSet<String>, Error> {
        let file = self.config.document().await?;
        let sample = self.recent_traffic(&file).await?;
        let Some(sample) = sample.filter(|it| it.has_traffic(backend)) else {
            return Ok(BTreeSet::new());
        };
        let mut heirs = self.possible_heirs(backend).await?;
        heirs.retain(|name| sample.servers(name).any(|(_, it)| it.serves()));
        Ok(heirs)
    }

    /// The backends that would get the requests of this one without its routes, whatever their health.
    pub async fn possible_heirs(&self, backend: &str) -> Result<BTreeSet<String>, Error> {
        let file = self.config.document().await?;
        // HAProxy keeps a route that this run has removed until its next reload.
        let files = [&*file, self.config.first_document().unwrap_or(&file)];
        let contents = Contents::read(&self.storage, &maps_of(files), &[]).await?;
        let [stored, _] = contents.sides(&[]);
        let of_file = |it| diversion::heirs((it, &stored), backend);
        let mut distinct = Vec::from(files);
        distinct.dedup_by(|one, other| std::ptr::eq(*one, *other));
        Ok(distinct.into_iter().flat_map(of_file).collect())
    }

    /// The changes that leave the requests for these backends to the default, until the apply of
    /// `keeper` ends. A backend that is about to be made needs that only beside a busy default, or
    /// if it `lacks_guards`.
    pub async fn shields(
        &self,
        backends: &[&str],
        keeper: Option<&Keeper>,
        lacks_guards: bool,
    ) -> Result<Vec<Change>, Error> {
        let file = self.config.document().await?;
        if uses::dynamic_routes(&file).next().is_none() {
            return Ok(Vec::new());
        }
        let sample = self.recent_traffic(&file).await?;
        if sample.is_none() && !lacks_guards {
            return Ok(Vec::new());
        }
        let contents = Contents::read(&self.storage, &maps_of([&file, &file]), &[]).await?;
        let (busy, _) = sample.as_deref().map(busy_and_fit).unwrap_or_default();
        let [stored, _] = contents.sides(&[]);
        let needed = |name: &&str| {
            let exists = servers::section_named(&file, name).is_some();
            let mut all = shields::needed(&file, &stored, name, keeper);
            all.retain(|it| exists || lacks_guards || busy.contains(&*it.default));
            all
        };
        let change =
            |Shield {
                 section,
                 line,
                 above,
                 ..
             }| { Key::rules(&section, "").change(Action::PutAbove { line, above }) };
        Ok(backends.iter().flat_map(needed).map(change).collect())
    }

    /// A recent sample, unless there is no traffic to divert.
    async fn recent_traffic(&self, file: &Document) -> Result<Option<Arc<Sample>>, Error> {
        self.monitor.learn_traffic(file);
        if !self.may_divert().await? {
            return Ok(None);
        }
        let took = self.monitor.last_sample().map(|it| it.took);
        let age = SAMPLE_AGE.max(took.unwrap_or_default() * 10);
        self.monitor.sample(runtime::ago(age)).await
    }
}

/// Whether a change may write or remove a line that decides where requests go. A section's own
/// `default_backend` is left out, since its resource shows the turn in its plan.
fn may_decide(Change { key, action }: &Change) -> bool {
    match action {
        Action::Text(text) => !deciding_lines(&text.old).eq(deciding_lines(&text.new)),
        Action::Rules(_) | Action::Acl(_) | Action::SortRules | Action::Sweep => true,
        Action::OpenWithheld(_) | Action::DropWithheld(_) => true,
        Action::Create(_) | Action::Update(_) | Action::Rewrite(_) => key.kind.accepts_clients,
        _ => false,
    }
}

fn deciding_lines(text: &Source) -> impl Iterator<Item = (&SectionId, &str)> {
    let sections = text.sections.iter();
    let lines = sections.flat_map(|it| it.lines.iter().map(|line| (&it.id, line.text.as_str())));
    lines.filter(|(_, line)| audience::may_decide(line) || words::has_keyword(line, "bind"))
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

/// The file names of the maps that may give these files' routes their backends.
fn maps_of(files: [&Document; 2]) -> BTreeSet<&str> {
    let routes = files.into_iter().flat_map(uses::dynamic_routes);
    let paths = routes.flat_map(|route| route.maps);
    paths.map(|(path, _)| uses::file_name(path)).collect()
}

/// Whether a change of one entry can lead requests only to backends that are `fit`. The other
/// entries need not be read then, which keeps an apply of many entries in step with their number.
fn leads_to_fit(file: &Document, (map, change): &StoredChange, fit: &HashSet<&str>) -> bool {
    let mut readers = uses::dynamic_routes(file).filter(|it| it.reads(map.name()));
    match change {
        StorageChange::AddEntry { value, .. } | StorageChange::SetEntry { value, .. } => {
            readers.all(|it| it.maps.len() == 1 && fit.contains(it.backend_for(value).as_str()))
        }
        StorageChange::DeleteEntry { .. } => {
            let mut proxies = file.sections().filter(|it| it.id.is_proxy());
            readers.next().is_none()
                || proxies.all(|it| fit.contains(&*it.id.name) || !routing::needs_server(it, true))
        }
        _ => false,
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

/// Whether a backend has the same server lines in both files.
fn keeps_servers(files: [&Document; 2], name: &str) -> bool {
    let [old, new] = files.map(|file| {
        let section = servers::section_named(file, name);
        section.into_iter().flat_map(routing::server_lines)
    });
    old.eq(new)
}

fn destination(
    files: [&Document; 2],
    sample: &Sample,
    name: &str,
    may_be_empty: bool,
) -> Destination {
    let ([_, new], is_loaded) = (files, sample.servers(name).next().is_some());
    let Some(section) = servers::section_named(new, name) else {
        // HAProxy may have it from a second `-f` file.
        let is_elsewhere = sample.proxies.contains(name);
        return match (is_elsewhere, is_loaded) {
            (true, true) => Destination::Unproven,
            (true, false) => Destination::Ready,
            (false, _) => Destination::Missing,
        };
    };
    let is_trusted = |it: &servers::Server| {
        !it.is_checked && !it.tracks && !it.is_disabled() && it.weight != Some(0)
    };
    if routing::is_closed(section) {
        Destination::Closed
    } else if !keeps_servers(files, name) {
        Destination::Changing
    } else if !routing::needs_server(section, may_be_empty)
        || (!is_loaded && servers::of_backend(new, name).values().any(is_trusted))
    {
        Destination::Ready
    } else {
        Destination::Unproven
    }
}
