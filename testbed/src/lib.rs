//! A real HAProxy with a Data Plane API in front, and the Terraform CLI to drive it.
//!
//! The tests, the demo and the benchmark share this harness. Everything listens on loopback, any
//! number of beds can run side by side, and whatever a value started stops when that value is
//! dropped.

mod api;
mod bed;
mod cli;
mod closer;
mod docker;
pub mod example;
mod forward_proxy;
mod http;
mod kind;
mod load;
mod machine;
mod mock;
mod mutex;
mod native;
mod paths;
mod port;
mod process;
mod proxy;
mod server;
mod skip;
mod sockets;
mod standin;
pub mod usage;
mod version;
mod wait;
mod workspace;

pub use api::{Api, PASSWORD, Reply, USER};
pub use bed::{Bed, COMMON_DIR, Options, SETUP_VARIABLE, Setup};
pub use cli::{Cli, Feature};
pub use closer::{Closer, Farewell};
pub use forward_proxy::{ForwardProxy, NOT_LOOPBACK};
pub use http::http_get;
pub use kind::Kind;
pub use load::{Load, LoadReport};
pub use machine::Machine;
pub use mock::Mock;
pub use native::haproxy as haproxy_program;
pub use paths::repository;
pub use process::tool_prefix;
pub use proxy::{Fault, Proxy, Seen};
pub use skip::{SKIP_LOG_VARIABLE, needs_cli_with, needs_real_api, skip};
pub use workspace::{Output, Workspace};
