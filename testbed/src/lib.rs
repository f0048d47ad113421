//! A real HAProxy with a Data Plane API in front, and the Terraform CLI to drive it.
//!
//! The tests, the demo and the benchmark share this harness. Everything listens on loopback, any number of beds
//! can run side by side, and whatever a value started stops when that value is dropped.

mod api;
mod bed;
mod cli;
mod closer;
pub mod example;
mod forward_proxy;
mod http;
mod kind;
mod load;
mod machine;
mod mock;
mod port;
mod process;
mod proxy;
mod server;
mod skip;
mod standin;
pub mod usage;
mod wait;
mod workspace;

pub use api::{Api, PASSWORD, Reply, USER};
pub use bed::native::haproxy as haproxy_program;
pub use bed::{Bed, COMMON_DIR, Options};
pub use cli::{Cli, Feature};
pub use closer::{Closer, Farewell};
pub use forward_proxy::{ForwardProxy, NOT_LOOPBACK};
pub use http::http_get;
pub use kind::Kind;
pub use load::{Load, LoadReport};
pub use machine::Machine;
pub use mock::Mock;
pub use process::tool_prefix;
pub use proxy::{Fault, Proxy, Seen};
pub use skip::{SKIP_LOG_VARIABLE, needs_cli_with, needs_real_api, skip};
pub use workspace::{Output, Workspace};

/// The root of the repository that this crate was built from.
pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the crate is a workspace member")
}

/// Locks a mutex even if a failed assertion poisoned it, so that cleaning up never panics a second time.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
