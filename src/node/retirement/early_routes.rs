//! Takes out the routes that the plan removes from a backend, ahead of their own resources.
//!
//! Terraform may change a route only after it has destroyed the backend's servers. Its requests would
//! get 503 meanwhile, although a later route or the default is there to answer them. If the apply
//! then fails, the next plan shows what is missing as drift.

use futures_util::future::join_all;

use super::item::Item;
use super::retirer::Retirer;
use crate::agenda::{Effect, ItemId, Ticket};
use crate::config::edit::{Action, Key};
use crate::config::{Place, SectionId, audience, rules, uses, words};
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
        let goes = |section: &SectionId, line: &str| match rules::group_of(line) {
            Some(group) => {
                let owner = ItemId::from(&Place::rules(section, &group));
                ticket.has_effect(&Effect::closed_route(&owner, backend))
            }
            None => ticket.has_effect(&Effect::dropped_line(section, line)),
        };
        let mut changes = Vec::new();
        for section in file.sections() {
            let routes = section
                .lines()
                .filter(|it| words::has_keyword(it, "use_backend"));
            let routes = routes.filter(|it| audience::target_of(it) == Some(backend));
            let lines =
                Vec::from_iter(routes.filter(|it| goes(&section.id, it)).map(str::to_owned));
            if !lines.is_empty() {
                changes.push(Key::rules(&section.id, "").change(Action::Unroute(lines)));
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
