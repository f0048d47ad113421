//! Takes out the routes that the plan removes from a backend, ahead of their own resources.
//!
//! Terraform may change a route only after it has destroyed the backend's servers. Its requests would
//! get 503 meanwhile, although a later route or the default is there to answer them. If the apply
//! then fails, the next plan shows what is missing as drift.

use futures_util::future::join_all;

use super::item::Item;
use super::retirer::Retirer;
use crate::agenda::{Effect, Ticket};
use crate::config::edit::{Action, Key};
use crate::config::{Place, audience, rules, uses, words};
use crate::node::operation::{Operation, Urgency};
use crate::node::storage::{StorageChange, StorageError, StorageKind, StorageReceipt, StoredFile};

impl Retirer<'_> {
    /// Takes out the rules and map entries that lead to `backend`, and that the plan removes.
    pub async fn unroute(
        &self,
        operation: &Operation,
        ticket: &Ticket<'_>,
        backend: &str,
    ) -> Result<(), StorageError> {
        let file = self.config.document().await?;
        let through_variables = uses::dynamic_routes(&file).filter(|it| it.reads_variable);
        let values = Vec::from_iter(through_variables.filter_map(|it| it.value_for(backend)));
        let leads_there = |line: &str, name: &str| match words::keyword_of(line) {
            "use_backend" => name == backend,
            "default_backend" => false,
            _ => values.contains(&name),
        };
        let mut changes = Vec::new();
        for section in file.sections() {
            let (id, mut of_texts, mut of_groups) = (&section.id, Vec::new(), Vec::new());
            for line in section.lines() {
                let route = audience::route_of(line);
                let Some((name, test)) = route.filter(|(name, _)| leads_there(line, name)) else {
                    continue;
                };
                // An imported group's lines bear no mark until its first change. A line with a twin
                // may be somebody else's.
                let is_twin = |it: &&str| audience::route_of(it) == Some((name, test.clone()));
                let of_group = match rules::group_of(line) {
                    Some(group) => Effect::closed_route(&(&Place::rules(id, &group)).into(), name),
                    None if ticket.has_effect(&Effect::dropped_line(id, line)) => {
                        of_texts.push(line.to_owned());
                        continue;
                    }
                    None if section.lines().filter(is_twin).count() > 1 => continue,
                    None => Effect::dropped_rule(id, name, &test),
                };
                of_groups.extend(ticket.has_effect(&of_group).then(|| line.to_owned()));
            }
            if !of_texts.is_empty() || !of_groups.is_empty() {
                changes.push(Key::rules(id, "").change(Action::Unroute {
                    of_texts,
                    of_groups,
                }));
            }
        }
        operation.commit(changes, Urgency::Eventually).await?;

        let mut entries = Vec::new();
        for route in uses::dynamic_routes(&file) {
            let Some(value) = route.value_for(backend) else {
                continue;
            };
            let closes = |owner: Item| ticket.has_effect(&Effect::closed_route(&owner.id(), value));
            for (path, _) in &route.maps {
                let map = StoredFile::new(StorageKind::Maps, uses::file_name(path));
                let view = self.storage.map(&map).await?;
                for (key, its_value) in view.iter().flat_map(|it| &it.stored.entries) {
                    if its_value == value
                        && (closes(Item::File(map.clone()))
                            || closes(Item::Entry(map.clone(), key.clone())))
                    {
                        entries
                            .push((map.clone(), StorageChange::DeleteEntry { key: key.clone() }));
                    }
                }
            }
        }
        let deletions = entries.iter().map(async |(map, deletion)| {
            let receipt = &mut StorageReceipt::default();
            self.storage.store(operation, map, deletion, receipt).await
        });
        join_all(deletions).await.into_iter().collect()
    }
}
