//! Decides whether an object that is in use is retired or refused.

use std::collections::HashSet;
use std::sync::Mutex;

use super::item::{file_mark, record_of};
use crate::agenda::Ticket;
use crate::catalog::{ACL, BACKEND};
use crate::config::edit::{Action, Change, Key, MOVING, TextEdit, acl_names};
use crate::config::marks::Mark;
use crate::config::retired::{self, Retired};
use crate::config::{Document, Extent, Place, SectionId, uses, words};
use crate::node::error::{Error, Warning};
use crate::node::operation::{Operation, Receipt, Urgency};
use crate::node::reads::ConfigReader;
use crate::node::storage::{Storage, StorageKind, StoredFile};

/// Retires and sweeps on one node.
pub struct Retirer<'a> {
    pub(in crate::node) config: &'a ConfigReader,
    pub(in crate::node) storage: &'a Storage,
    /// What this run has set out to sweep. HAProxy may know of a use that the text does not show,
    /// so a removal is tried again only once another has succeeded.
    pub(in crate::node) swept: &'a Mutex<HashSet<Retired>>,
}

/// What the plan says of the uses of an object.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Prospect {
    /// This apply changes every one of them.
    Ends,
    /// The plan cannot tell.
    Unknown,
    /// This apply leaves one of them alone.
    Stays,
}

pub(super) fn is_retired_group(file: &Document, place: &Place) -> bool {
    matches!(place.extent, Extent::RuleGroup(_))
        && file.image(place).iter().all(|it| Mark::Retired.is_on(it))
}

fn prospect(file: &Document, ticket: &Ticket, users: &[Place]) -> Prospect {
    let of_one = |user: &Place| match ticket.touches(user) {
        _ if file.section(&user.section).is_some_and(retired::is_retired) => Prospect::Ends,
        _ if is_retired_group(file, user) => Prospect::Ends,
        Some(true) => Prospect::Ends,
        Some(false) => Prospect::Stays,
        None => Prospect::Unknown,
    };
    let worse = |one: Prospect, other: Prospect| if other > one { other } else { one };
    users.iter().map(of_one).fold(Prospect::Ends, worse)
}

/// The objects that a removal takes away, and that other lines could name.
fn targets_of(file: &Document, Change { key, action }: &Change) -> Vec<Place> {
    let lines = match action {
        Action::Rules(edit) => [file.image(&key.place), edit.claim.known.clone()].concat(),
        Action::Acl(edit) => Vec::from_iter(edit.old.clone()),
        _ => return vec![key.place.clone()],
    };
    let acl = |name| Key::line(&ACL, &key.place.section, name).place;
    acl_names(&lines).into_iter().map(acl).collect()
}

/// What takes the place of a removal, so that the objects `in_use` stay as retired ones.
fn retiring(Change { key, action }: &Change, in_use: &[Place]) -> Vec<Change> {
    let mark = Action::Mark(Mark::Retired, true.into());
    let actions = match action.clone() {
        unchanged if in_use.is_empty() => vec![unchanged],
        Action::Rules(mut edit) => {
            edit.retired_acls = in_use.iter().map(|acl| acl.name().to_owned()).collect();
            vec![Action::Rules(edit)]
        }
        Action::Acl(mut edit) => {
            edit.new = edit.old.as_ref().map(|line| Mark::Retired.put(line, true));
            vec![Action::Acl(edit)]
        }
        _ if key.place.takes_traffic() => vec![Action::Drain, mark],
        _ => vec![mark],
    };
    actions.into_iter().map(|it| key.change(it)).collect()
}

/// Whether something holds the section at `place` back, and the plan takes all of that away. With
/// `is_in_map`, a map's value holds it back too.
fn is_to_retire(
    (file, retired): (&Document, &[Retired]),
    ticket: &Ticket,
    place: &Place,
    is_in_map: bool,
) -> bool {
    let users = uses::of(file, &Retired::Lines(place.clone()));
    let children = uses::children(file, &place.section);
    let goes = |child: &Place| match child.extent {
        Extent::AllRules => ticket.changes_rules_of(&child.section),
        _ => ticket.removes(child) || retired.contains(&Retired::Lines(child.clone())),
    };
    // A rule that was kept only for the sake of this section's requests goes with it.
    let is_kept = |child: &Place| match &child.extent {
        Extent::RuleGroup(name) => name.ends_with(MOVING),
        _ => child.keyword() == ACL.keyword && retired.contains(&Retired::Lines(child.clone())),
    };
    let must_wait = is_in_map || !(users.is_empty() && children.iter().all(is_kept));
    must_wait && children.iter().all(goes) && prospect(file, ticket, &users) == Prospect::Ends
}

fn in_words(users: &[Place]) -> Vec<String> {
    users.iter().map(Place::to_string).collect()
}

impl Retirer<'_> {
    /// This follows removals that HAProxy has refused. It retires the objects that are in use and
    /// removes the others. It gives false, and changes nothing, if the plan leaves a use in place.
    /// With `is_move`, the objects live on under a new name, and are retired even then.
    pub async fn retire(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        removals: &[Change],
        is_move: bool,
    ) -> Result<bool, Error> {
        let file = self.config.document().await?;
        let removed: HashSet<&Place> = removals.iter().map(|it| &it.key.place).collect();
        let (mut changes, mut is_any_in_use) = (Vec::new(), false);
        for removal in removals {
            let mut in_use = Vec::new();
            for place in targets_of(&file, removal) {
                let target = Retired::Lines(place.clone());
                let mut users = uses::of(&file, &target);
                users.retain(|user| !removed.contains(user));
                match prospect(&file, ticket, &users) {
                    _ if users.is_empty() => continue,
                    Prospect::Stays if !is_move => return Ok(false),
                    _ => in_use.push(place),
                }
            }
            is_any_in_use |= !in_use.is_empty();
            changes.extend(retiring(removal, &in_use));
        }
        if !is_any_in_use {
            // The last use may have gone since the refusal.
            return match operation.commit(changes, Urgency::Eventually).await {
                Err(Error::Refused { .. }) => Ok(false),
                result => result.map(|_| true),
            };
        }
        operation.commit(changes, Urgency::Eventually).await?;
        Ok(true)
    }

    /// Retires a stored file that lines of the configuration name, on the same terms. It gives
    /// false if the file is to be deleted, or refused, in the usual way.
    pub async fn retire_file(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        stored: &StoredFile,
        is_move: bool,
    ) -> Result<bool, Error> {
        let Some(path) = self.storage.stored_path(stored).await? else {
            return Ok(false);
        };
        let file = self.config.document().await?;
        let target = Retired::File(record_of(stored));
        let users = uses::of(&file, &target);
        let prospect = prospect(&file, ticket, &users);
        let is_named = !users.is_empty() && self.storage.is_named_in(&file, &path);
        if !is_named || (prospect == Prospect::Stays && !is_move) {
            return Ok(false);
        }
        let mark = vec![file_mark(stored, true)];
        operation.commit(mark, Urgency::Eventually).await?;
        Ok(true)
    }

    /// Gives a section its new name, after the `update` of its settings. The old one stays as a
    /// retired copy if anything names it.
    pub async fn rename(
        &self,
        operation: &Operation,
        from: &SectionId,
        to: &Key,
        update: &[Change],
    ) -> Result<Receipt, Error> {
        let (file, target) = (
            self.config.document().await?,
            Retired::Lines(from.clone().into()),
        );
        let mut keeps_old = !self.users_of(&file, &target).await?.is_empty();
        loop {
            let from = from.clone();
            let rename = to.change(Action::Rename { from, keeps_old });
            let changes = update.iter().cloned().chain([rename]).collect();
            match operation.commit(changes, Urgency::Eventually).await {
                Err(Error::Refused { .. }) if !keeps_old => keeps_old = true,
                result => return result,
            }
        }
    }

    /// Retires a section if the plan is known to take away all that it holds and all that names it,
    /// and some of that is still there. `haproxy -c` misses some uses, such as a ring's.
    pub async fn retire_section(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        key: &Key,
    ) -> Result<bool, Error> {
        if ticket.touches(&key.place).is_none() {
            return Ok(false);
        }
        let (file, retired) = self.config.with_retired().await?;
        if !is_to_retire((&file, &retired), ticket, &key.place, false) {
            return Ok(false);
        }
        let mark = key.change(Action::Mark(Mark::Retired, true.into()));
        operation.commit(vec![mark], Urgency::Eventually).await?;
        Ok(true)
    }

    /// The sections that `text` drops and that are retired on the same terms, for the sake of other
    /// owners' lines. So is a backend that a map names, if it is renamed or that route is to turn.
    pub async fn sections_to_retire(
        &self,
        ticket: &Ticket<'_>,
        text: &TextEdit,
    ) -> Result<HashSet<SectionId>, Error> {
        let (file, retired) = self.config.with_retired().await?;
        let (dropped, others) = text.dropped_and_others(&file);
        let mut staying = HashSet::new();
        for id in &dropped {
            let is_in_map = (ticket.may_pass_requests_on(id) || text.renames(id))
                && !self.maps_naming(&file, id).await?.is_empty();
            if is_to_retire((&others, &retired), ticket, &id.clone().into(), is_in_map) {
                staying.insert(id.clone());
            }
        }
        // What a retired section names must stay with it, such as a frontend's backends.
        let mut unread = Vec::from_iter(staying.iter().cloned());
        while let Some(id) = unread.pop() {
            let section = file.section(&id);
            let lines = section.into_iter().flat_map(|it| it.lines());
            let lines = Vec::from_iter(lines.map(|it| words::split(it).words));
            let defaults = section.and_then(|it| file.defaults_of(it)).map(|it| &it.id);
            let is_named = |other: &&SectionId| {
                defaults == Some(other) || lines.iter().any(|it| uses::names_section(it, other))
            };
            let named = dropped.iter().filter(is_named).cloned();
            unread.extend(named.filter(|it| staying.insert(it.clone())));
        }
        Ok(staying)
    }

    /// A warning for each of these backends that has gone, although a stored map still names it.
    pub async fn dangling_values(&self, backends: &[SectionId]) -> Result<Vec<Warning>, Error> {
        let (file, mut warnings) = (self.config.document().await?, Vec::new());
        for backend in backends.iter().filter(|it| file.section(it).is_none()) {
            let mut maps = self.maps_naming(&file, backend).await?;
            maps.retain(|(_, is_certain)| *is_certain);
            warnings.extend(maps.into_iter().map(|(map, _)| Warning::DanglingValue {
                map,
                backend: backend.name.clone(),
            }));
        }
        Ok(warnings)
    }

    /// Whether a stored file is retired.
    pub async fn is_retired(&self, stored: &StoredFile) -> Result<bool, Error> {
        let (_, retired) = self.config.with_retired().await?;
        Ok(retired.contains(&Retired::File(record_of(stored))))
    }

    /// The maps with a value that sends requests to this backend, which `haproxy -c` cannot see. A
    /// map outside the API's storage cannot be read, so it counts too, as one that is not certain.
    async fn maps_naming(
        &self,
        file: &Document,
        id: &SectionId,
    ) -> Result<Vec<(String, bool)>, Error> {
        let mut naming = Vec::new();
        let routes = Vec::from_iter(uses::dynamic_routes(file));
        for route in routes.iter().filter(|_| id.keyword == BACKEND.keyword) {
            let Some(wanted) = route.value_for(&id.name) else {
                continue;
            };
            for (path, default) in &route.maps {
                let name = uses::file_name(path);
                let stored = StoredFile::new(StorageKind::Maps, name);
                let map = self.storage.map(&stored).await?;
                let is_certain = *default == Some(wanted)
                    || map
                        .iter()
                        .any(|it| it.all_entries().any(|(_, value)| value == wanted));
                if is_certain || map.is_none() {
                    naming.push((name.to_owned(), is_certain));
                }
            }
        }
        Ok(naming)
    }

    pub(super) async fn users_of(
        &self,
        file: &Document,
        target: &Retired,
    ) -> Result<Vec<String>, Error> {
        let mut users = in_words(&uses::of(file, target));
        if let Retired::Lines(place) = target
            && !place.is_child()
        {
            let maps = self.maps_naming(file, &place.section).await?;
            users.extend(maps.iter().map(|(name, _)| format!("map {name:?}")));
        }
        Ok(users)
    }

    /// Whether a line or a map names a section, which is not the old copy of a renamed one.
    pub async fn is_used(&self, section: &SectionId) -> Result<bool, Error> {
        let file = self.config.document().await?;
        let target = Retired::Lines(section.clone().into());
        Ok(retired::successor(&file, section).is_none()
            && !self.users_of(&file, &target).await?.is_empty())
    }

    /// Whether a retired rule, or a map with a retired entry, names a section.
    pub async fn has_retired_route(&self, section: &SectionId) -> Result<bool, Error> {
        let (file, retired) = self.config.with_retired().await?;
        if retired.is_empty() {
            return Ok(false);
        }
        let users = uses::of(&file, &Retired::Lines(section.clone().into()));
        let has_entries = retired.iter().any(|it| matches!(it, Retired::Entry(_)));
        Ok(users
            .into_iter()
            .any(|it| retired.contains(&Retired::Lines(it)))
            || (has_entries && !self.maps_naming(&file, section).await?.is_empty()))
    }
}
