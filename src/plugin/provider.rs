//! The trait through which Terraform's calls reach a provider.

use super::{Diagnostics, Function, Path, Schemas, Value};

/// A resource's state, and the bytes that Terraform stores beside it for the provider alone.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// The attributes, or null for a resource that does not exist.
    pub state: Value,
    /// The provider's own data, which Terraform never shows to the user.
    pub private: Vec<u8>,
}

/// The answer to a plan call.
#[derive(Debug, Default)]
pub struct Plan {
    /// The state that the apply will return, with unknowns for what cannot be told yet. It is null
    /// for a destroy.
    pub state: Value,
    /// The attributes whose change replaces the resource.
    pub replace: Vec<Path>,
    /// The private data that `apply` receives in place of the prior one. `None` keeps the prior
    /// one. Terraform also stores it if that apply fails and returns its instance unchanged.
    pub private: Option<Vec<u8>>,
}

/// What a provider does. An object that it returns may leave out null attributes.
///
/// Plan and apply run in different processes, and validation runs before `configure`.
pub trait Provider: Send + Sync + 'static {
    /// The schemas of the provider block and of every type.
    fn schemas(&self) -> &Schemas;

    /// The functions that configurations can call. By default there are none.
    fn functions(&self) -> &[Function] {
        &[]
    }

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

    /// Plans a create, an update or a destroy. For a destroy, `config` and `proposed` are null.
    ///
    /// Terraform before 1.3 plans no destroy, and no version plans the one inside a replacement
    /// that destroys first. So `apply` must not count on this call before a destroy.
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

    /// Turns a state of the type `source` into one of the type `target`, for a `moved` block. The
    /// provider may not be configured.
    fn move_state(
        &self,
        source: &str,
        target: &str,
        _state: &Value,
        report: &mut Diagnostics,
    ) -> Instance {
        let detail = format!("A {source} cannot become a {target}.");
        report.error(Path::default(), "The resource cannot be moved", detail);
        Instance::default()
    }

    /// Tells the provider that Terraform has finished with it. A Terraform that is killed never
    /// does.
    fn close(&self) {}

    /// Lets the provider give back what it holds elsewhere, once Terraform has been killed.
    fn tidy_up(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Tells the provider that the user pressed Ctrl-C. Calls in flight should end soon, and
    /// Terraform still records their results.
    fn stop(&self);
}
