//! Reads maps, and replaces a whole one: first its file, then the running map's differences.

use std::sync::Arc;

use super::change::PendingId;
use super::context::Context;
use super::disk::FileState;
use super::error::StorageError;
use super::judge::FileChange;
use super::map_text::{MapContent, by_key, first_word};
use super::running_map::RunningMap;
use crate::dataplane::storage::StoredFile;
use crate::node::error::Error;
use crate::node::operation::Operation;
use crate::node::reads::{Freshness, SharedReads};

pub struct Maps {
    context: Arc<Context>,
    views: SharedReads<StoredFile, Option<Arc<MapView>>>,
}

/// A map on disk and in memory.
pub struct MapView {
    /// The file.
    pub stored: MapContent,
    /// The same as it is on disk, with its comments and in its own encoding.
    pub bytes: Vec<u8>,
    /// The running map, where it is loaded. The API lists only a value's first word, so a value
    /// that starts like the file's is given as the file's.
    pub running: Option<MapContent>,
}

impl MapView {
    /// The keys and values of the running map, and then those of the file.
    pub fn all_entries(&self) -> impl Iterator<Item = &(String, String)> {
        let sides = self.running.iter().chain([&self.stored]);
        sides.flat_map(|side| &side.entries)
    }
}

impl Maps {
    pub fn new(context: Arc<Context>) -> Maps {
        Maps {
            context,
            views: SharedReads::default(),
        }
    }

    pub fn forget_reads(&self) {
        self.views.clear();
    }

    /// Reads a map once, however many resources ask for it.
    pub async fn read(&self, file: &StoredFile) -> Result<Option<Arc<MapView>>, Error> {
        let fetch = async {
            let Some(bytes) = self.context.api.client.stored_content(file).await? else {
                return Ok(None);
            };
            let stored = MapContent::parse(&bytes);
            let values = by_key(&stored.entries);
            let in_full = |(key, word): (String, String)| {
                let value = values
                    .get(key.as_str())
                    .filter(|value| first_word(value) == word);
                (key, value.map_or(word, |value| value.to_string()))
            };
            let running = self.context.api.client.running_map(file).await?;
            let running = running.map(|entries| MapContent {
                entries: entries.into_iter().map(in_full).collect(),
                ordered: stored.ordered,
            });
            Ok(Some(Arc::new(MapView {
                stored,
                bytes,
                running,
            })))
        };
        self.views.get(file.clone(), Freshness::Cached, fetch).await
    }

    /// Takes out of the running map what it has of a replacement whose file was put back.
    pub async fn restore_running(&self, change: &FileChange) -> Result<(), Error> {
        if let (FileState::Holds(old), FileState::Holds(new)) = (&change.before, &change.after) {
            let (old, new) = (MapContent::parse(old), MapContent::parse(new));
            let running = RunningMap {
                api: &self.context.api,
                map: &change.file,
            };
            running
                .converge(&new.entries, &old.entries, old.ordered)
                .await?;
        }
        Ok(())
    }

    pub async fn replace(
        &self,
        operation: &Operation,
        map: &StoredFile,
        new: &MapContent,
    ) -> Result<Option<PendingId>, StorageError> {
        let (context, text) = (&self.context, new.text());
        let guard = context.locks.exclusive().await?;
        let (old_file, configurations) = tokio::join!(
            context.disk.content_to_replace(map, text.as_bytes()),
            context.checker.configurations()
        );
        let (old_file, configurations) = (old_file?, configurations?);
        let old = MapContent::parse(&old_file).entries;
        let ordered = new.ordered
            || configurations
                .iter()
                .any(|it| it.depends_on_order(map, &new.entries));
        // The file comes first, so that a reload at any moment brings the new entries.
        context.disk.overwrite(map, text.as_bytes()).await?;
        let change = FileChange {
            file: map.clone(),
            before: FileState::Holds(old_file),
            after: FileState::Holds(text.into_bytes()),
        };

        let running = RunningMap {
            api: &context.api,
            map,
        };
        let result = match running.converge(&old, &new.entries, ordered).await {
            Ok(true) if !context.has_other_copy(map).await => return Ok(None),
            Ok(false) if !context.may_be_loaded(map, &configurations).await => return Ok(None),
            Ok(_) => context.check_and_reload(operation, change, guard).await,
            Err(cause) => Err(change.abandon(&context.disk, cause).await.into()),
        };
        // The entries before the bad one may be live already.
        if result.is_err()
            && !running
                .converge(&new.entries, &old, ordered)
                .await
                .unwrap_or(false)
        {
            operation.require_reload();
        }
        result
    }
}
