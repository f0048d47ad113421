//! The serial baseline: a provider that spends one transaction on each server or backend, reads
//! included, one at a time.
//!
//! It makes the requests that SepehrImanian/haproxy makes, on API v3 too. Unlike that provider it
//! checks every reply, so that a broken run is never timed.

mod api;
mod provider;

use std::error::Error;

use terraform_provider_haproxy::plugin;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    if !plugin::started_by_terraform() {
        return Err("this plugin is the benchmark's baseline: run `cargo xtask bench`".into());
    }
    plugin::serve(provider::Serial::new(api::Api::from_env()?)).await
}
