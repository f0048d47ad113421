//! The messages and services that `build.rs` generates from `proto/`.

#![allow(missing_docs, clippy::all, clippy::unwrap_used)]

tonic::include_proto!("tfplugin6");

pub mod controller {
    tonic::include_proto!("plugin");
}
