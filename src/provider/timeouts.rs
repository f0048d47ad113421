//! The provider's own waits, which are not HAProxy settings.

use std::time::Duration;

use crate::fleet::Waits;
use crate::plugin::{Attribute, Diagnostics, Path, Type, Usage, Value};

const LONGEST: Duration = Duration::from_secs(24 * 3600);
const DRAIN: &str = "drain_timeout";

/// The default of `drain_timeout`.
pub const DEFAULT_DRAIN: Duration = Duration::from_secs(30);
const HEALTH: &str = "wait_for_healthy_timeout";

/// The duration in `config`'s attribute `name`, or `default` if there is none yet.
pub fn read(config: &Value, name: &str, default: Duration, report: &mut Diagnostics) -> Duration {
    let Some(text) = config.get(name).as_str() else {
        return default;
    };
    humantime::parse_duration(text).ok().filter(|duration| *duration <= LONGEST).unwrap_or_else(|| {
        let detail =
            format!("`{name}` is {text:?}. Write a duration of at most 24h with its unit, such as \"30s\" or \"2m\".");
        report.error(Path::to(name), "Invalid duration", detail);
        default
    })
}

/// The two waits of a server or a pool.
pub fn attributes() -> [Attribute; 2] {
    let drain = "How long a server that is removed or moved may take to finish its requests. Default `\"30s\"`; `\"0s\"` does not wait.";
    let health = "How long a new or changed server may take to pass a health check. If it does not, the change is undone \
                  and the apply fails. By default nothing is waited for.";
    [
        Attribute::new(DRAIN, Type::String, Usage::Optional, drain),
        Attribute::new(HEALTH, Type::String, Usage::Optional, health),
    ]
}

/// The waits that the `config` of a server or a pool asks for.
pub fn waits(config: &Value, report: &mut Diagnostics) -> Waits {
    Waits {
        drain: read(config, DRAIN, DEFAULT_DRAIN, report),
        health: read(config, HEALTH, Duration::ZERO, report),
    }
}
