//! The HTTP client of the Data Plane API, in its v2 and v3 dialects. The only user of reqwest.

mod client;
mod configuration;
mod error;
mod http;
mod objects;
mod runtime;
pub mod storage;
mod transport;

pub use client::Client;
pub use configuration::{RawFile, Reload, Transaction};
pub use error::Error;
pub use http::{Connection, Endpoint, Http, SetupError};
pub use objects::Collection;
pub use runtime::{Removal, RunningServer, RuntimeAction, ServerStats, WorkerInfo};
pub use transport::{Reply, Request, Transport};

/// A configuration object in the API's JSON. Its strings are as they stand in the file, quotes included.
pub type Object = serde_json::Map<String, serde_json::Value>;
