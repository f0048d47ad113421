//! The bed that the generated samples are written to, and what is left out on its API.

use std::ops::RangeInclusive;

use terraform_provider_haproxy::catalog::ApiLine;

use super::samples::Generator;
use crate::support::*;

/// The values that get no sample, each with the API lines for which that holds.
const LEFT_OUT: &[(&str, RangeInclusive<ApiLine>)] = &[
    // Only API 2.8 has this misspelling.
    ("normalizer=percent-to-upercase", ApiLine(2, 9)..=LAST),
    // The catalog knows the API lines of each field, but not those of each value. An API that lacks
    // a value refuses it with a clear message.
    ("timeout_type=connect", ApiLine::OLDEST..=ApiLine(3, 3)),
    ("timeout_type=queue", ApiLine::OLDEST..=ApiLine(3, 3)),
    ("timeout_type=tarpit", ApiLine::OLDEST..=ApiLine(3, 3)),
    ("challenge=dns-persist-01", ApiLine::OLDEST..=ApiLine(3, 3)),
    ("quic_cc_algo=bbr", ApiLine::OLDEST..=ApiLine(3, 0)),
    ("quic_cc_algo=nocc", ApiLine::OLDEST..=ApiLine(3, 0)),
    // API 2.x ignores the section's name here, and uses the last `defaults` that it has parsed.
    ("defaults.log_targets", ApiLine::OLDEST..=ApiLine(2, 9)),
    // It is the one directive that takes no `set`, and `global` gets only one value of each field.
    ("cpu_sets.directive=reset", ApiLine::OLDEST..=LAST),
];
const LAST: ApiLine = ApiLine(u32::MAX, 0);

/// The sections that the samples of lines and rules go into. This bed loads none of the samples, so
/// the backend is disabled, and its servers are not looked for in the worker.
const PARENTS: &str = "\
frontend parent
  bind 127.0.0.1:{port}
backend parent_backend
  disabled
peers parent_peers
";

pub fn start() -> Result<(Site, Generator)> {
    let site = Site::with(Options {
        validates: false,
        ..Options::with(PARENTS)
    })?;
    let (major, minor) = site.bed.api_version();
    let api = ApiLine(major, minor);
    let left_out = LEFT_OUT.iter().filter(|(_, lines)| lines.contains(&api));
    let generator = Generator {
        api,
        every_value: true,
        left_out: left_out.map(|(path, _)| *path).collect(),
        last_number: 60_001,
    };
    Ok((site, generator))
}

/// The name of a section of this type, and the expression that gives it.
pub fn parent_of_type(parent_type: &str) -> (String, String) {
    match parent_type {
        "frontend" => ("parent".into(), "parent".into()),
        "backend" => ("parent_backend".into(), "parent_backend".into()),
        // The API writes every `peer` above `default-server`, so the two are refused in one
        // section.
        "peers" => ("parent_peers".into(), "parent_peers".into()),
        other => (
            format!("{other}_0"),
            format!("${{haproxy_{other}.{other}_0.name}}"),
        ),
    }
}
