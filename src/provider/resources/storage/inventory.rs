//! Finds the files and map entries that can be imported from the API's storage.

use std::collections::BTreeSet;

use async_trait::async_trait;

use crate::fleet::storage::StorageKind;
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Type, Usage, Value};
use crate::provider::resources::inventory::{ExportRole, Importable, Inventory};

/// The files of one kind.
pub struct StoredFiles(pub StorageKind);

/// The entries of the maps that several owners can share.
pub struct MapEntries;

fn required(name: &str, description: &str) -> Attribute {
    Attribute::new(name, Type::String, Usage::Required, description)
}

fn importable<const N: usize>(identity: [(&str, &str); N]) -> Importable {
    Importable {
        identity: Value::from_iter(identity.map(|(name, text)| (name, text.into()))),
        lines: Vec::new(),
    }
}

#[async_trait]
impl Inventory for StoredFiles {
    fn export_role(&self) -> ExportRole {
        ExportRole::Mentioned
    }

    fn identity_attributes(&self) -> Vec<Attribute> {
        vec![required("name", "The file's name.")]
    }

    fn import_id(&self, identity: &Value) -> String {
        identity.get("name").as_str().unwrap_or_default().to_owned()
    }

    async fn in_storage(&self, node: &Node) -> Result<Vec<Importable>, Error> {
        let files = node.storage().stored_files(self.0).await?;
        Ok(files
            .iter()
            .map(|file| importable([("name", file.name())]))
            .collect())
    }
}

#[async_trait]
impl Inventory for MapEntries {
    fn export_role(&self) -> ExportRole {
        ExportRole::Skipped
    }

    fn identity_attributes(&self) -> Vec<Attribute> {
        vec![
            required("map", "The map's name."),
            required("key", "The key."),
        ]
    }

    fn import_id(&self, identity: &Value) -> String {
        ["map", "key"]
            .map(|name| identity.get(name).as_str().unwrap_or_default())
            .join("/")
    }

    async fn in_storage(&self, node: &Node) -> Result<Vec<Importable>, Error> {
        let mut found = Vec::new();
        for file in node.storage().stored_files(StorageKind::Maps).await? {
            let (name, map) = (file.name(), node.storage().map(&file).await?);
            let shareable = map.iter().filter(|map| !map.stored.ordered);
            let entries = shareable.flat_map(|map| &map.stored.entries);
            let keys: BTreeSet<_> = entries.map(|(key, _)| key).collect();
            found.extend(
                keys.into_iter()
                    .map(|key| importable([("map", name), ("key", key)])),
            );
        }
        Ok(found)
    }
}
