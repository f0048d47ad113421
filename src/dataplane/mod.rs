//! The HTTP client of the Data Plane API, in its v2 and v3 dialects. The only user of reqwest.

mod client;
mod configuration;
mod connection;
mod endpoint;
mod error;
mod failure;
mod http;
mod limit;
mod objects;
mod proxy;
mod runtime;
pub mod storage;
mod tls;
mod transport;

pub use client::Client;
pub use configuration::{RawFile, Reload, Transaction};
pub use connection::{Connection, SetupError};
pub use endpoint::Endpoint;
pub use error::Error;
pub use http::Http;
pub use objects::Collection;
pub use runtime::{
    AdminState, ReloadTimer, Removal, RunningServer, RuntimeAction, RuntimeSetting, ServerStats,
    Statistics, WorkerInfo,
};
pub use transport::{Reply, Request, Transport, Upload};

pub use crate::catalog::Fields;
