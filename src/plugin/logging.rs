//! This module writes `tracing` events as the JSON lines that Terraform reads from a plugin's
//! stderr.

use std::io::Write;

use serde_json::{Map, Value as Json};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// Turns logging on if `TF_LOG_PROVIDER` or `TF_LOG` asks for it.
pub fn start() {
    let variables =
        ["TF_LOG_PROVIDER", "TF_LOG"].map(|name| std::env::var(name).unwrap_or_default());
    let Some(level) = variables.iter().find(|level| !level.is_empty()) else {
        return;
    };
    // Terraform takes any other word, such as JSON, as TRACE.
    let level = level.parse().unwrap_or(LevelFilter::TRACE);
    // Only our own events are logged, because the HTTP libraries' traces can hold credentials.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry()
        .with(JsonLines.with_filter(ours))
        .init();
}

struct JsonLines;

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = Map::new();
        line.insert(
            "@level".into(),
            event.metadata().level().as_str().to_lowercase().into(),
        );
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let name = if field.name() == "message" {
                "@message"
            } else {
                field.name()
            };
            line.insert(name.into(), format!("{value:?}").into());
        });
        // A closed stderr must not fail the call that logs.
        let _ = std::io::stderr().write_all(format!("{}\n", Json::Object(line)).as_bytes());
    }
}
