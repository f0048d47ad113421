//! Terraform's plugin protocol 6 behind the [`Provider`] trait. Knows nothing of HAProxy.

mod diagnostic;
mod discovery;
mod grpc;
mod logging;
mod msgpack;
mod schema;
mod serve;
mod tls;
mod value;

pub use diagnostic::{Diagnostic, Diagnostics, Path, Severity};
pub use discovery::{Discovery, Found, Identities, IdentitySchema, Query};
pub use schema::{Attribute, Lazy, Nesting, Schema, Schemas, Type, Usage, lazy};
pub use serve::{serve, started_by_terraform};
pub use value::{Object, Value};

#[allow(missing_docs, clippy::all, clippy::unwrap_used)]
mod proto {
    tonic::include_proto!("tfplugin6");

    pub mod controller {
        tonic::include_proto!("plugin");
    }
}

/// A resource's state, and the bytes that Terraform stores beside it for the provider alone.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// The attributes, or null for a resource that does not exist.
    pub state: Value,
    /// Never shown to the user.
    pub private: Vec<u8>,
}

/// The answer to a plan call.
#[derive(Debug, Default)]
pub struct Plan {
    /// What the apply will return. Unknown where it cannot be told yet.
    pub state: Value,
    /// The attributes whose change replaces the resource.
    pub replace: Vec<Path>,
}

/// What a provider does. An object that it returns may leave out null attributes.
///
/// Plan and apply run in different processes, and validation runs before `configure`.
pub trait Provider: Send + Sync + 'static {
    /// The schemas of the provider block and of every type.
    fn schemas(&self) -> &Schemas;

    /// Checks the provider block, with no I/O.
    fn validate_provider(&self, config: &Value, report: &mut Diagnostics);

    /// Takes the provider block, any part of which may be unknown.
    fn configure(&self, config: &Value, report: &mut Diagnostics);

    /// Checks a resource's configuration, with no I/O.
    fn validate_resource(&self, name: &str, config: &Value, report: &mut Diagnostics);

    /// Checks a data source's configuration, with no I/O.
    fn validate_data_source(&self, name: &str, config: &Value, report: &mut Diagnostics);

    /// Refreshes a resource. A null state removes it.
    fn read(
        &self,
        name: &str,
        prior: Instance,
        report: &mut Diagnostics,
    ) -> impl Future<Output = Instance> + Send;

    /// Plans a create or an update.
    fn plan(
        &self,
        name: &str,
        prior: &Instance,
        config: &Value,
        proposed: Value,
        report: &mut Diagnostics,
    ) -> impl Future<Output = Plan> + Send;

    /// Creates, updates or destroys, and returns what is true afterwards, after an error too.
    fn apply(
        &self,
        name: &str,
        prior: Instance,
        planned: Value,
        report: &mut Diagnostics,
    ) -> impl Future<Output = Instance> + Send;

    /// Adopts the object that `id` names.
    fn import(
        &self,
        name: &str,
        id: &str,
        report: &mut Diagnostics,
    ) -> impl Future<Output = Instance> + Send;

    /// Reads a data source.
    fn read_data_source(
        &self,
        name: &str,
        config: Value,
        report: &mut Diagnostics,
    ) -> impl Future<Output = Value> + Send;

    /// The user pressed Ctrl-C. Calls in flight should end soon, and their results are still recorded.
    fn stop(&self);
}
