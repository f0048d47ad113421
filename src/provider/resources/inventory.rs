//! How the resources of a type are identified and found on a node. Resource identities,
//! `terraform query` and the `export` command are all built from this.

use async_trait::async_trait;

use crate::catalog::Kind;
use crate::config::{Document, Section};
use crate::fleet::{Error, Node};
use crate::plugin::{Attribute, Value};
use crate::provider::mapping::identity::Identity;

/// One thing on a node that can be imported.
pub struct Importable {
    /// The values of its resource identity, with the [`Selector`] if the import needs one.
    pub identity: Value,
    /// Its lines in `haproxy.cfg`.
    pub lines: Vec<String>,
}

/// An optional part of a resource identity, which says which lines an import takes.
#[derive(Clone, Copy)]
pub struct Selector {
    pub name: &'static str,
    pub description: &'static str,
}

/// What the `export` command does with the resources of a type.
#[derive(Clone, Copy, PartialEq)]
pub enum ExportRole {
    /// Each becomes a block, without the attributes that could not be written back.
    Fields(&'static Kind),
    /// One block takes all of a section's lines of this kind, if there are many.
    Pool(&'static Kind),
    /// Each becomes a block that expresses all of its lines, or else is left out.
    WholeLines,
    /// Each is only named among the things that are left out.
    Mentioned,
    /// None is exported, because another type covers the same things.
    Skipped,
}

/// The part of a resource type that finds what can be imported.
///
/// A type that stands in `haproxy.cfg` gives `naming` and `in_section`. Any other gives
/// `identity_attributes`, `import_id` and `in_storage`.
#[async_trait]
pub trait Inventory: Send + Sync {
    fn export_role(&self) -> ExportRole;

    /// How it is named, if it stands in `haproxy.cfg`.
    fn naming(&self) -> Option<Identity> {
        None
    }

    fn selector(&self) -> Option<Selector> {
        None
    }

    /// The attributes of its resource identity, without the selector.
    fn identity_attributes(&self) -> Vec<Attribute> {
        self.naming()
            .map(|naming| naming.attributes("Its name."))
            .unwrap_or_default()
    }

    /// The import id that means the same as `identity`, without the selector.
    fn import_id(&self, identity: &Value) -> String {
        self.naming()
            .map(|naming| naming.import_id(identity))
            .unwrap_or_default()
    }

    /// Those that `section` is or holds.
    async fn in_section(
        &self,
        _node: &Node,
        _file: &Document,
        _section: &Section,
    ) -> Result<Vec<Importable>, Error> {
        Ok(Vec::new())
    }

    /// Those in the API's storage.
    async fn in_storage(&self, _node: &Node) -> Result<Vec<Importable>, Error> {
        Ok(Vec::new())
    }
}

/// `name`, `name_2`, `name_3` and so on.
pub fn numbered(name: &str) -> impl Iterator<Item = String> {
    (1_u32..).map(move |number| match number {
        1 => name.to_owned(),
        _ => format!("{name}_{number}"),
    })
}
