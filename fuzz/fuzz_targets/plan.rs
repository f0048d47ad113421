//! The input is what `preview` reads from stdin: the JSON of a plan.
//!
//! A plan that can be read is also previewed, as far as that goes with no node to answer.

#![no_main]

use std::sync::LazyLock;

use terraform_provider_haproxy::plugin::{Diagnostics, Provider, Value};
use terraform_provider_haproxy::provider::HaproxyProvider;
use terraform_provider_haproxy::provider::preview::SavedPlan;
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

async fn preview(plan: &SavedPlan) {
    let (provider, mut report) = (HaproxyProvider::default(), Diagnostics::default());
    let block = [
        ("url", "unix:///dev/null/no-api"),
        ("username", "u"),
        ("password", "p"),
    ];
    let block: Value = block.into_iter().map(|(k, v)| (k, v.into())).collect();
    provider.configure(&block, &mut report);
    assert!(!report.has_errors());
    let preview = provider.preview(plan, "", &mut report).await;
    // Without a node there is no verdict, so the preview must not pass.
    assert!(preview.map_or(report.has_errors(), |it| it.has_errors()));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match SavedPlan::parse(input) {
    Ok(plan) => RUNTIME.block_on(preview(&plan)),
    // A plan holds secrets, so no message may quote it.
    Err(error) => assert!(!error.to_string().contains('"')),
});
