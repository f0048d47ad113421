//! The provider block.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use super::session::Session;
use super::timeouts;
use crate::fleet::{Connection, Endpoint, Fleet, SetupError, Timeouts};
use crate::plugin::{Attribute, Diagnostics, Path, Schema, Type, Usage, Value};

/// Each argument, with its environment variable and its description.
const ARGUMENTS: [(&str, Option<&str>, &str); 14] = [
    (
        "url",
        Some("HAPROXY_ENDPOINT"),
        "Where the Data Plane API listens: `http://`, `https://` or `unix://`. A path prefix is kept. The API's version is detected.",
    ),
    (
        "urls",
        None,
        "Several nodes that hold the same configuration, in place of `url`. Every resource applies to each. The first is the canary, and gets each change before the others.",
    ),
    (
        "username",
        Some("HAPROXY_USER"),
        "The API's user. Not needed with a client certificate.",
    ),
    (
        "password",
        Some("HAPROXY_PASSWORD"),
        "The password of `username`.",
    ),
    (
        "ca_certificate",
        Some("HAPROXY_CA_CERTIFICATE"),
        "PEM text of the CAs to trust, in place of the system's.",
    ),
    (
        "client_certificate",
        Some("HAPROXY_CLIENT_CERTIFICATE"),
        "PEM text of a certificate to log in with.",
    ),
    (
        "client_key",
        Some("HAPROXY_CLIENT_KEY"),
        "PEM text of the key of `client_certificate`.",
    ),
    (
        "insecure",
        Some("HAPROXY_INSECURE"),
        "Skips the verification of the API's certificate, with a warning. Default `false`.",
    ),
    (
        "request_timeout",
        None,
        "How long a read may take. A commit, a reload or the statistics get six times as long. Default `\"10s\"`.",
    ),
    (
        "apply_timeout",
        None,
        "How long one change may retry after conflicts and outages. Default `\"5m\"`.",
    ),
    (
        "wait_for_api_timeout",
        None,
        "How long an apply or a data source waits for an API that is not up yet, as on a machine that the same apply creates. Default `\"0s\"`.",
    ),
    (
        "forget_if_unreachable",
        Some("HAPROXY_FORGET_IF_UNREACHABLE"),
        "For a balancer that is gone for good. If no node answers, a refresh keeps the state and a destroy forgets the object, each with a warning. Default `false`.",
    ),
    (
        "check_at_plan",
        Some("HAPROXY_CHECK_AT_PLAN"),
        "Has HAProxy check each change during the plan, which changes nothing on the node. With `false`, a plan sends only GETs. Default `true`.",
    ),
    (
        "check_routes",
        Some("HAPROXY_CHECK_ROUTES"),
        "Refuses a change that may take requests from a backend that serves to one with no healthy server. With `false`, a route is made whatever the health of its backend. Default `true`.",
    ),
];

pub fn schema() -> Schema {
    let attribute = |(name, variable, description): (&str, Option<&str>, &str)| {
        let ty = match name {
            "insecure" | "forget_if_unreachable" | "check_at_plan" | "check_routes" => Type::Bool,
            "urls" => Type::List(Type::String.into()),
            _ => Type::String,
        };
        let variable = variable
            .map(|variable| format!(" Variable: `{variable}`."))
            .unwrap_or_default();
        Attribute {
            sensitive: matches!(name, "password" | "client_key"),
            ..Attribute::new(
                name,
                ty,
                Usage::Optional,
                format!("{description}{variable}"),
            )
        }
    };
    Schema {
        description: "Manages HAProxy through its Data Plane API, 2.8 or later.".into(),
        attributes: ARGUMENTS.map(attribute).into(),
    }
}

/// Checks what is written and known. The variables are read only when the provider is configured.
pub fn validate(config: &Value, report: &mut Diagnostics) {
    if let Some(url) = config.get("url").as_str() {
        endpoint(url, Path::to("url"), report);
    }
    listed_endpoints(config, report);
    waits(config, report);
}

fn endpoint(url: &str, path: Path, report: &mut Diagnostics) -> Option<Endpoint> {
    let variable = if path == Path::to("url") {
        ", or HAPROXY_ENDPOINT,"
    } else {
        ""
    };
    let invalid = |advice| {
        report.error(
            path.clone(),
            "Invalid URL",
            format!("`{path}`{variable} cannot be used. {advice}"),
        )
    };
    Endpoint::parse(url).map_err(invalid).ok()
}

/// Parses the entries of `urls` that are known.
fn listed_endpoints(config: &Value, report: &mut Diagnostics) -> Vec<Endpoint> {
    let (Value::List(urls), mut endpoints) = (config.get("urls"), Vec::<Endpoint>::new()) else {
        return Vec::new();
    };
    if config.get("url").as_str().is_some() {
        report.error(
            Path::to("urls"),
            "Invalid urls",
            "`urls` takes the place of `url`. Set only one of the two.",
        );
    } else if urls.is_empty() {
        report.error(
            Path::to("urls"),
            "Invalid urls",
            "`urls` is empty. List at least one node.",
        );
    }
    for (index, url) in urls.iter().enumerate().filter(|(_, url)| url.is_known()) {
        let path = Path::to("urls").index(index);
        match endpoint(url.as_str().unwrap_or_default(), path.clone(), report) {
            Some(endpoint)
                if endpoints
                    .iter()
                    .any(|other| other.to_string() == endpoint.to_string()) =>
            {
                report.error(
                    path,
                    "Invalid urls",
                    format!("`urls` has {endpoint} twice. List each node once."),
                );
            }
            endpoint => endpoints.extend(endpoint),
        }
    }
    endpoints
}

/// Gives `request_timeout`, and the longer waits.
fn waits(config: &Value, report: &mut Diagnostics) -> (Duration, Timeouts) {
    let request = timeouts::read(config, "request_timeout", Duration::from_secs(10), report);
    if request.is_zero() {
        report.error(
            Path::to("request_timeout"),
            "Invalid duration",
            "No request can finish in no time. Raise `request_timeout`, or leave it out.",
        );
    }
    let apply = timeouts::read(config, "apply_timeout", Duration::from_secs(300), report);
    (
        request,
        Timeouts {
            apply,
            start: timeouts::read(config, "wait_for_api_timeout", Duration::ZERO, report),
        },
    )
}

/// The block, with variables standing in for what it leaves out.
struct Settings<'a> {
    config: &'a Value,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

fn variable_of(name: &str) -> &'static str {
    ARGUMENTS
        .iter()
        .find(|argument| argument.0 == name)
        .and_then(|argument| argument.1)
        .unwrap_or_default()
}

impl Settings<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let text = self
            .config
            .get(name)
            .as_str()
            .map(str::to_owned)
            .or_else(|| (self.variable)(variable_of(name)));
        text.filter(|text| !text.is_empty())
    }

    fn required(&self, name: &str, report: &mut Diagnostics) -> Option<String> {
        self.text(name).or_else(|| {
            let detail = format!(
                "Set `{name}` in the provider block, or the variable {}.",
                variable_of(name)
            );
            report.error(Path::to(name), format!("Missing {name}"), detail);
            None
        })
    }

    /// Reads two arguments that must be set together. Unless `demanded`, both may be left out.
    fn pair(
        &self,
        first: &str,
        second: &str,
        demanded: bool,
        report: &mut Diagnostics,
    ) -> Option<(String, secrecy::SecretString)> {
        if !demanded && self.text(first).or(self.text(second)).is_none() {
            return None;
        }
        self.required(first, report)
            .zip(self.required(second, report).map(Into::into))
    }

    fn flag(&self, name: &str, default: bool, report: &mut Diagnostics) -> bool {
        if let Value::Bool(flag) = self.config.get(name) {
            return *flag;
        }
        match self.text(name).map(|text| text.to_lowercase()).as_deref() {
            Some("true" | "1") => true,
            Some("false" | "0") => false,
            None => default,
            Some(other) => {
                report.error(
                    Path::to(name),
                    "Invalid variable",
                    format!(
                        "{} is {other:?}. Set it to true or false.",
                        variable_of(name)
                    ),
                );
                false
            }
        }
    }
}

/// Makes a session from a block that is wholly known. No request is sent yet.
pub fn connect(
    config: &Value,
    variable: &dyn Fn(&str) -> Option<String>,
    stop: CancellationToken,
    report: &mut Diagnostics,
) -> Option<Session> {
    let settings = Settings { config, variable };
    let endpoints = match config.get("urls").is_null() {
        true => Vec::from_iter(
            settings
                .required("url", report)
                .and_then(|url| endpoint(&url, Path::to("url"), report)),
        ),
        false => listed_endpoints(config, report),
    };
    let identity = settings.pair("client_certificate", "client_key", false, report);
    let login = settings.pair(
        "username",
        "password",
        identity.is_none() && !report.has_errors(),
        report,
    );
    let (request_timeout, timeouts) = waits(config, report);
    let (insecure, forget_if_unreachable) = (
        settings.flag("insecure", false, report),
        settings.flag("forget_if_unreachable", false, report),
    );
    let checks_at_plan = settings.flag("check_at_plan", true, report);
    let checks_routes = settings.flag("check_routes", true, report);
    if insecure {
        let detail = "Anyone between here and the API can read the password and change the configuration. Set `ca_certificate` instead.";
        report.warning(
            Path::to("insecure"),
            "The API's certificate is not verified",
            detail,
        );
    }
    let mut connections = endpoints.into_iter().map(|endpoint| Connection {
        endpoint,
        login: login.clone(),
        ca_certificate: settings.text("ca_certificate"),
        identity: identity.clone(),
        insecure,
        request_timeout,
    });
    let canary = connections.next().filter(|_| !report.has_errors())?;
    let unusable = |error: SetupError| {
        let name = if matches!(error, SetupError::Identity(_)) {
            "client_key"
        } else {
            "ca_certificate"
        };
        report.error(Path::to(name), format!("Invalid {name}"), error.to_string());
    };
    let fleet = Fleet::new(
        canary,
        connections.collect(),
        timeouts,
        checks_routes,
        &stop,
    )
    .map_err(unusable)
    .ok()?;
    let notes = Notes::new(variable, fleet.canary().name());
    let mut session = Session::new(fleet, notes, stop, forget_if_unreachable);
    session.checks_at_plan = checks_at_plan;
    Some(session)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connect_with(
        config: &[(&str, Value)],
        variables: &[(&str, &str)],
    ) -> (Option<Session>, Vec<String>) {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).to_owned())
        };
        let mut report = Diagnostics::default();
        let session = connect(
            &config.iter().cloned().collect(),
            &variable,
            CancellationToken::new(),
            &mut report,
        );
        (
            session,
            report
                .0
                .into_iter()
                .map(|diagnostic| diagnostic.path.to_string())
                .collect(),
        )
    }

    #[tokio::test]
    async fn the_block_wins_over_the_variables() {
        let variables = [
            ("HAPROXY_ENDPOINT", "http://a"),
            ("HAPROXY_USER", "u"),
            ("HAPROXY_PASSWORD", "p"),
            ("HAPROXY_FORGET_IF_UNREACHABLE", "1"),
        ];
        let session = connect_with(&[("url", "http://b/v2".into())], &variables)
            .0
            .unwrap();
        assert_eq!(
            (session.fleet.canary().name(), session.forget_if_unreachable),
            ("http://b", true)
        );
    }

    #[tokio::test]
    async fn every_bad_setting_is_reported_at_once() {
        let (session, paths) = connect_with(
            &[("username", "u".into()), ("apply_timeout", "5".into())],
            &[("HAPROXY_INSECURE", "maybe")],
        );
        assert!(session.is_none());
        assert_eq!(paths, ["url", "password", "apply_timeout", "insecure"]);
    }
}
