//! This layer serves Terraform's plugin protocol 6 for any [`Provider`], and knows nothing of
//! HAProxy.

mod diagnostic;
mod discovery;
mod function;
mod grpc;
mod logging;
mod msgpack;
mod proto;
mod provider;
mod schema;
mod serve;
pub mod signals;
mod tls;
mod value;

pub use diagnostic::{Diagnostic, Diagnostics, Path, Severity};
pub use discovery::{Discovery, Found, Identities, IdentitySchema, Query};
pub use function::{BadArgument, Function, Parameter};
pub use provider::{Instance, Plan, Provider};
pub use schema::{Attribute, Lazy, Nesting, Schema, Schemas, Type, Usage, lazy};
pub use serve::{serve, started_by_terraform};
pub use value::{Object, Value};
