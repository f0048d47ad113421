//! Tells a preview whether a change to storage would cost a reload, without making it.

use super::change::{Content, StorageChange};
use super::context::Context;
use super::maps::Maps;
use super::running_list::patterns;
use super::running_map::{self, MOST_EDITS};
use crate::catalog::ApiLine;
use crate::dataplane::storage::{MapEdit, StorageKind, StoredFile};
use crate::node::error::Error;

/// Gives `None` if no reload comes, and otherwise whether it is certain.
pub async fn reload(
    context: &Context,
    maps: &Maps,
    file: &StoredFile,
    change: &StorageChange,
) -> Result<Option<bool>, Error> {
    let certain_if = |is_needed: bool| is_needed.then_some(true);
    if file.kind() == StorageKind::Certificates {
        let is_trusted = !context.loaded.trusted_namesakes(file).await?.is_empty();
        let loads_directory = context
            .loaded
            .directories()
            .await?
            .is_none_or(|it| !it.is_empty());
        return Ok(match change {
            _ if context.api.client.line().await? < ApiLine(3, 2) => Some(true),
            StorageChange::Replace { .. } => certain_if(is_trusted),
            StorageChange::Create(_) => certain_if(loads_directory),
            _ => loads_directory.then_some(false),
        });
    }
    let map = match file.kind() {
        StorageKind::Maps => maps.read(file).await?,
        _ => None,
    };
    let loaded = map
        .as_ref()
        .and_then(|map| Some((&map.stored, map.running.as_ref()?)));
    let of_entry = |edit: MapEdit| certain_if(loaded.is_some() && !edit.is_possible());
    Ok(match change {
        StorageChange::AddEntry { key, value } => of_entry(MapEdit::Add { key, value }),
        StorageChange::SetEntry { key, value } => of_entry(MapEdit::Set { key, value }),
        StorageChange::DeleteEntry { key } => of_entry(MapEdit::Delete { key }),
        StorageChange::Replace {
            content: Content::Map(new),
            ..
        } => {
            let texts = context.checker.configurations().await?;
            let ordered = new.ordered
                || texts
                    .iter()
                    .any(|it| it.depends_on_order(file, &new.entries));
            certain_if(match loaded {
                Some((old, running)) => {
                    running_map::edits(&running.entries, &old.entries, &new.entries, ordered)
                        .is_none()
                        || context.has_other_copy(file).await
                }
                None => context.may_be_loaded(file, &texts).await,
            })
        }
        StorageChange::Replace { content, .. } => {
            certain_if(!is_short_change_to_list(context, file, &content.bytes()).await?)
        }
        StorageChange::Delete { .. } if file.kind() == StorageKind::General => {
            // Only a reload shows whether a file that the check cannot see needs it.
            let texts = context.checker.configurations().await?;
            let is_unseen = context.api.client.line().await? < ApiLine(3, 0)
                || context.loaded.may_have_other_file(&texts).await?;
            certain_if(is_unseen)
        }
        StorageChange::Create(_) | StorageChange::Delete { .. } => None,
    })
}

/// Whether the file is an ACL's list and nothing else, and few enough of its patterns change.
async fn is_short_change_to_list(
    context: &Context,
    file: &StoredFile,
    new: &[u8],
) -> Result<bool, Error> {
    let texts = context.checker.configurations().await?;
    let path = context.disk.current_path(file).await?;
    let is_loaded_once = context.loaded.namesakes(file).await? == path.map(|it| vec![it]);
    if !is_loaded_once || !texts.iter().all(|it| it.uses_only_as_patterns(file)) {
        return Ok(false);
    }
    let old = context
        .api
        .client
        .stored_content(file)
        .await?
        .unwrap_or_default();
    let lists = patterns(&old).zip(patterns(new));
    Ok(lists.is_some_and(|(old, new)| old.symmetric_difference(&new).count() <= MOST_EDITS))
}
