//! Removes the retired objects that nothing uses any more, in an order that keeps requests safe.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;

use super::item::{file_mark, file_of, has_value, key_of, mark_in_global};
use super::retirer::{Retirer, is_retired_group};
use crate::agenda::Ticket;
use crate::catalog::FRONTEND;
use crate::config::edit::{Action, Change, Key};
use crate::config::retired::{self, Keeper, Retired, RetiredEntry};
use crate::config::{Document, Extent, SectionId, guards, uses, withheld};
use crate::node::error::{Error, Warning};
use crate::node::lock::lock;
use crate::node::operation::{Operation, Urgency};
use crate::node::storage::{StorageChange, StorageError, StorageKind, StorageReceipt, StoredFile};

/// The order in which unused objects go. Entries go before their map can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Entries,
    LinesAndFiles,
    EntriesThatRulesNeed,
}

/// The lines of a retired section go with it, and serve until then.
fn goes_with_section(file: &Document, target: &Retired) -> bool {
    let Retired::Lines(place) = target else {
        return false;
    };
    place.is_child()
        && file
            .section(&place.section)
            .is_some_and(retired::is_retired)
}

fn warning(target: &Retired, users: Vec<String>) -> Warning {
    Warning::Retired {
        what: target.to_string(),
        users,
    }
}

impl Retirer<'_> {
    /// Removes this run's retired frontends, groups and map entries that lead to a backend.
    pub async fn sweep_routes(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        backend: &SectionId,
    ) -> Result<(), StorageError> {
        let (file, retired) = self.config.with_retired().await?;
        let mut routes = HashSet::new();
        for user in uses::of(&file, &Retired::Lines(backend.clone().into())) {
            let section = Retired::Lines(user.section.clone().into());
            if user.section.keyword == FRONTEND.keyword
                && retired.contains(&section)
                && uses::of(&file, &section).is_empty()
            {
                routes.insert(section);
            } else if is_retired_group(&file, &user)
                && !file.image(&user).iter().any(|it| withheld::is_closed(it))
            {
                routes.insert(Retired::Lines(user));
            }
        }
        for route in uses::dynamic_routes(&file) {
            let Some(value) = route.value_for(&backend.name) else {
                continue;
            };
            for target in retired.iter() {
                if let Retired::Entry(record) = target
                    && route.reads(&record.map)
                    && let map = StoredFile::new(StorageKind::Maps, &record.map)
                    && let Some(view) = self.storage.map(&map).await?
                    && has_value(record, &view, value)
                {
                    routes.insert(target.clone());
                }
            }
        }
        routes.retain(|route| ticket.may_sweep(&retired::keepers(&file, route)));
        let removals = routes.iter().map(|route| self.remove(operation, route));
        join_all(removals).await.into_iter().collect()
    }

    /// Whether anything is retired that nothing uses any more, and whose keepers say that it `is_due`.
    pub async fn has_unused(&self, is_due: impl Fn(&[Keeper]) -> bool) -> Result<bool, Error> {
        let (file, retired) = self.config.with_retired().await?;
        for target in retired.iter().filter(|it| !goes_with_section(&file, it)) {
            if is_due(&retired::keepers(&file, target))
                && self.users_of(&file, target).await?.is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A warning for each retired object that is still in use.
    pub async fn warnings(&self) -> Result<Vec<Warning>, Error> {
        let ((file, retired), mut warnings) = (self.config.with_retired().await?, Vec::new());
        for target in retired.iter() {
            let users = self.users_of(&file, target).await?;
            warnings.extend((!users.is_empty()).then(|| warning(target, users)));
        }
        Ok(warnings)
    }

    /// Removes every retired object that nothing uses any more. One that stays costs nothing but
    /// its lines, so a failure here is only a warning.
    pub async fn sweep(&self, operation: &mut Operation, ticket: &Ticket<'_>) {
        // What has gone may have held the last use of another.
        while let Ok(unused) = self.take_unused(ticket).await
            && !unused.is_empty()
        {
            let removals = unused.iter().map(|target| self.remove(operation, target));
            let results = join_all(removals).await;
            let has_come_further = results.iter().any(Result::is_ok);
            for (target, result) in unused.iter().zip(results) {
                match result {
                    Ok(()) => {}
                    Err(_) if has_come_further => drop(lock(self.swept).remove(target)),
                    Err(error) => operation.warn(Some(Warning::NotSwept {
                        what: target.to_string(),
                        cause: error.to_string(),
                    })),
                }
            }
        }
    }

    /// The removals of rules, and those of map entries, that a sweep would make now.
    pub async fn due_routes(
        &self,
        ticket: &Ticket<'_>,
    ) -> Result<(Vec<Change>, Vec<(StoredFile, StorageChange)>), Error> {
        let (file, retired) = self.config.with_retired().await?;
        let (mut rules, mut entries) = (Vec::new(), Vec::new());
        let may_go = |it: &&Retired| ticket.may_sweep(&retired::keepers(&file, it));
        for target in retired.iter().filter(may_go) {
            match target {
                Retired::Lines(place) if matches!(place.extent, Extent::RuleGroup(_)) => {
                    rules.extend(Key::at(place).map(|it| it.change(Action::Sweep)))
                }
                Retired::Entry(record) => entries.extend(self.deletion_of(record).await?),
                Retired::Lines(_) | Retired::File(_) => {}
            }
        }
        Ok((rules, entries))
    }

    /// The change that deletes a retired entry, if its map still has it.
    async fn deletion_of(
        &self,
        record: &RetiredEntry,
    ) -> Result<Option<(StoredFile, StorageChange)>, Error> {
        let map = StoredFile::new(StorageKind::Maps, &record.map);
        let key = self
            .storage
            .map(&map)
            .await?
            .and_then(|it| key_of(record, &it));
        Ok(key.map(|key| (map, StorageChange::DeleteEntry { key })))
    }

    /// The retired objects that nothing uses, and that this run has not yet tried to remove.
    async fn take_unused(&self, ticket: &Ticket<'_>) -> Result<Vec<Retired>, Error> {
        let ((file, retired), mut unused) = (self.config.with_retired().await?, Vec::new());
        for target in retired.iter() {
            if !goes_with_section(&file, target)
                && !lock(self.swept).contains(target)
                && ticket.may_sweep(&retired::keepers(&file, target))
                && self.users_of(&file, target).await?.is_empty()
            {
                unused.push(target.clone());
            }
        }
        let mut turns: HashMap<String, Turn> = HashMap::new();
        let of_entries = |map: &String| match guards::must_outlast_rules(&file, map) {
            true => Turn::EntriesThatRulesNeed,
            false => Turn::Entries,
        };
        let mut turn_of = |target: &Retired| match target {
            Retired::Entry(it) => *turns.entry(it.map.clone()).or_insert_with_key(of_entries),
            Retired::Lines(_) | Retired::File(_) => Turn::LinesAndFiles,
        };
        let first = unused.iter().map(&mut turn_of).min();
        unused.retain(|it| Some(turn_of(it)) == first && lock(self.swept).insert(it.clone()));
        Ok(unused)
    }

    async fn remove(&self, operation: &Operation, target: &Retired) -> Result<(), StorageError> {
        let mut changes = Vec::new();
        match target {
            Retired::Lines(place) => changes.push(Key::of_any_kind(place).change(Action::Sweep)),
            Retired::Entry(record) => {
                // The removal is live at once, so the rules that replace the entry must be too.
                operation.await_live().await?;
                if let Some((map, delete)) = self.deletion_of(record).await? {
                    let receipt = &mut StorageReceipt::default();
                    self.storage
                        .store(operation, &map, &delete, receipt)
                        .await?;
                }
                changes.push(mark_in_global(record, false));
            }
            Retired::File(record) => {
                if let Some(file) = file_of(record) {
                    let delete = StorageChange::Delete { previous: None };
                    let receipt = &mut StorageReceipt::default();
                    self.storage
                        .store(operation, &file, &delete, receipt)
                        .await?;
                    changes.push(file_mark(&file, false));
                }
            }
        }
        // A server's removal through the runtime socket only takes its weight away.
        if operation
            .commit(changes, Urgency::Eventually)
            .await?
            .removes_server()
        {
            operation.require_reload();
        }
        Ok(())
    }
}
