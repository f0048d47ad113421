//! The one list of resource types, the one list of data sources, and the one list of functions.
//!
//! Schemas, resource identities, `terraform query` and the `export` command are all made from these
//! lists. Terraform starts the provider several times for one command, so building an entry must be
//! cheap. Its schema is made only when it is first used.

use std::sync::{Arc, LazyLock, OnceLock};

use super::data_sources::acl::AclLookup;
use super::data_sources::backend_status::BackendStatus;
use super::data_sources::catalog_list::CatalogList;
use super::data_sources::catalog_lookup::CatalogLookup;
use super::data_sources::configuration::Configuration;
use super::data_sources::data_source::DataSource;
use super::data_sources::info::Info;
use super::data_sources::listen::ListenLookup;
use super::data_sources::rules::RulesLookup;
use super::functions::quote::{quote, quote_format};
use super::functions::sections::sections;
use super::legacy;
use super::resources::acl::Acl;
use super::resources::catalog_resource::CatalogResource;
use super::resources::configuration::ConfigurationText;
use super::resources::inventory::Inventory;
use super::resources::resource::Resource;
use super::resources::rules::Rules;
use super::resources::servers::ServerPool;
use super::resources::storage::Stored;
use super::resources::storage::inventory::{MapEntries, StoredFiles};
use super::state::per_node::out_of_sync_attribute;
use crate::catalog::{BACKEND, FRONTEND, Kind, OBJECTS, SERVER};
use crate::fleet::storage::StorageKind;
use crate::plugin::{Function, Schema, Value};

pub static RESOURCE_TYPES: LazyLock<Vec<ResourceType>> = LazyLock::new(|| {
    let others = [
        ResourceType::new("servers", ServerPool),
        ResourceType::new("configuration", ConfigurationText),
        ResourceType::new("rules", Rules),
        ResourceType::new("acl", Acl),
        ResourceType::of_parts(
            "certificate",
            Stored::Certificate,
            StoredFiles(StorageKind::Certificates),
        ),
        ResourceType::of_parts("map", Stored::Map, StoredFiles(StorageKind::Maps)),
        ResourceType::of_parts("map_entry", Stored::MapEntry, MapEntries),
        ResourceType::of_parts("file", Stored::File, StoredFiles(StorageKind::General)),
    ];
    let of_catalog = OBJECTS.iter().copied().map(ResourceType::of_kind);
    of_catalog.chain(others).collect()
});

pub static DATA_SOURCE_TYPES: LazyLock<Vec<DataSourceType>> = LazyLock::new(|| {
    let others = [
        DataSourceType::new("acl", AclLookup),
        DataSourceType::new("backend_status", BackendStatus),
        DataSourceType::new("backends", CatalogList(&BACKEND)),
        DataSourceType::new("configuration", Configuration),
        DataSourceType::new("frontends", CatalogList(&FRONTEND)),
        DataSourceType::new("health", legacy::Health),
        DataSourceType::new("info", Info),
        DataSourceType::new("listen", ListenLookup),
        DataSourceType::new("rules", RulesLookup),
        DataSourceType::new("servers", CatalogList(&SERVER)),
    ];
    let of_catalog = OBJECTS.iter().copied().map(DataSourceType::of_kind);
    of_catalog.chain(others).collect()
});

pub static FUNCTIONS: LazyLock<Vec<Function>> =
    LazyLock::new(|| vec![quote(), quote_format(), sections()]);

/// One entry of [`RESOURCE_TYPES`].
pub struct ResourceType {
    /// The name that configurations use, such as `haproxy_backend`.
    pub name: String,
    pub resource: Arc<dyn Resource>,
    pub inventory: Arc<dyn Inventory>,
    schema: OnceLock<Schema>,
}

impl ResourceType {
    fn new(name: &str, resource: impl Resource + Inventory + 'static) -> ResourceType {
        let resource = Arc::new(resource);
        ResourceType {
            name: format!("haproxy_{name}"),
            resource: resource.clone(),
            inventory: resource,
            schema: OnceLock::new(),
        }
    }

    /// An entry whose two traits are implemented by different types.
    fn of_parts(
        name: &str,
        resource: impl Resource + 'static,
        inventory: impl Inventory + 'static,
    ) -> ResourceType {
        ResourceType {
            name: format!("haproxy_{name}"),
            resource: Arc::new(resource),
            inventory: Arc::new(inventory),
            schema: OnceLock::new(),
        }
    }

    fn of_kind(kind: &'static Kind) -> ResourceType {
        let plain = CatalogResource::new(kind);
        match legacy::resource(kind) {
            Some(translating) => ResourceType::of_parts(kind.name, translating, plain),
            None => ResourceType::new(kind.name, plain),
        }
    }

    pub fn named(name: &str) -> Option<&'static ResourceType> {
        RESOURCE_TYPES.iter().find(|entry| entry.name == name)
    }

    pub fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| {
            let about = "The nodes that differ from the others, lack it, or may not run it. The next apply repairs them in place.";
            let mut schema = self.resource.schema();
            schema.attributes.push(out_of_sync_attribute(about));
            schema
        })
    }

    /// The import id that means the same as a resource identity, with its selector if it has one.
    pub fn import_id(&self, identity: &Value) -> String {
        let id = self.inventory.import_id(identity);
        let selector = self.inventory.selector();
        match selector.and_then(|selector| identity.get(selector.name).as_str()) {
            Some(selection) => format!("{id}/{selection}"),
            None => id,
        }
    }
}

/// One entry of [`DATA_SOURCE_TYPES`].
pub struct DataSourceType {
    /// The name that configurations use, such as `haproxy_backends`.
    pub name: String,
    pub source: Box<dyn DataSource>,
    schema: OnceLock<Schema>,
}

impl DataSourceType {
    fn new(name: &str, source: impl DataSource + 'static) -> DataSourceType {
        DataSourceType {
            name: format!("haproxy_{name}"),
            source: Box::new(source),
            schema: OnceLock::new(),
        }
    }

    fn of_kind(kind: &'static Kind) -> DataSourceType {
        match legacy::data_source(kind) {
            Some(translating) => DataSourceType::new(kind.name, translating),
            None => DataSourceType::new(kind.name, CatalogLookup(kind)),
        }
    }

    pub fn named(name: &str) -> Option<&'static DataSourceType> {
        DATA_SOURCE_TYPES.iter().find(|entry| entry.name == name)
    }

    pub fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| {
            let about = "The nodes that give another answer than this one, or none.";
            let mut schema = self.source.schema();
            schema.attributes.push(out_of_sync_attribute(about));
            schema
        })
    }
}
