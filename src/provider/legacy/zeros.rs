//! The old provider left `0`, `""` and `false` out of its requests. On its objects they still mean "unset".

use serde::Deserialize;

use super::blocks;
use crate::catalog::Kind;
use crate::plugin::{Diagnostics, Instance, Path, Value};
use crate::provider::OUR_MARK;

/// By kind, the attributes whose zero was left out. A user's `secure_password` is not one: the API refused that.
const LEFT_OUT: &[(&str, &str)] = &[
    (
        "backend",
        "mode adv_check http_connection_mode server_timeout check_timeout connect_timeout queue_timeout \
         tunnel_timeout tarpit_timeout check_cache httpchk_params forwardfor",
    ),
    (
        "frontend",
        "backend mode http_connection_mode maxconn backlog http_keep_alive_timeout http_request_timeout \
         accept_invalid_http_request http_use_proxy_header httpslog httplog tcplog log_format log_format_sd \
         error_log_format monitor_uri compression forwardfor",
    ),
    ("server", "port check send_proxy inter rise fall"),
    ("bind", "port maxconn user group mode"),
    (
        "defaults",
        "mode backlog maxconn retries httplog tcplog httpslog check_timeout client_timeout connect_timeout \
         http_keep_alive_timeout http_request_timeout queue_timeout server_timeout server_fin_timeout",
    ),
    (
        "global",
        "user group chroot pidfile daemon master_worker maxconn maxpipes maxcompcpuusage maxsslconn nbthread ulimit_n \
         stats_maxconn stats_timeout crt_base ca_base ssl_default_bind_ciphers ssl_default_bind_options",
    ),
    (
        "cache",
        "max_age max_object_size total_max_size max_secondary_entries process_vary",
    ),
    (
        "resolvers",
        "accepted_payload_size hold_nx hold_other hold_refused hold_timeout hold_valid timeout_resolve timeout_retry \
         resolve_retries parse_resolv_conf",
    ),
    ("nameserver", "port"),
    ("user", "groups"),
    ("group", "users"),
];

/// Who wrote an object's state.
#[derive(PartialEq)]
pub enum Origin {
    /// This provider created or imported it.
    Ours,
    /// The old provider did, whose state may have null for a configured zero, and the reverse.
    Untouched,
    /// The old provider created it, and this one has updated it since. These attributes still hold their old zeros.
    Updated(Vec<String>),
}

#[derive(Deserialize)]
struct Record {
    unset: Vec<String>,
}

/// The private state that reads as [`Origin::Updated`].
pub fn record(unset: &[String]) -> Vec<u8> {
    serde_json::json!({ "unset": unset })
        .to_string()
        .into_bytes()
}

/// The attributes of `value` that hold a zero which the old provider would have left out.
fn zeros<'a>(kind: &'a Kind, value: &'a Value) -> impl Iterator<Item = &'static str> + 'a {
    let is_zero = |name: &&str| match value.get(name) {
        // A duration or a size was a number.
        Value::String(text) if text == "0" => kind
            .field(name)
            .is_some_and(|field| field.measure().is_some()),
        Value::String(text) => text.is_empty(),
        Value::List(list) => !list.is_empty() && list.iter().all(blocks::is_blank),
        other => matches!(other, Value::Bool(false) | Value::Int(0)),
    };
    LEFT_OUT
        .iter()
        .filter(|(name, _)| *name == kind.name)
        .flat_map(|(_, names)| names.split(' '))
        .filter(is_zero)
}

impl Origin {
    pub fn of(instance: &Instance) -> Origin {
        if instance.private == OUR_MARK {
            return Origin::Ours;
        }
        serde_json::from_slice(&instance.private)
            .map_or(Origin::Untouched, |Record { unset }| Origin::Updated(unset))
    }

    /// The attributes of `state` whose zero means "unset".
    pub fn unset(&self, kind: &Kind, state: &Value) -> Vec<String> {
        let is_old = |name: &&str| match self {
            Origin::Ours => false,
            Origin::Untouched => true,
            Origin::Updated(unset) => unset.iter().any(|old| old == name),
        };
        zeros(kind, state)
            .filter(is_old)
            .map(str::to_owned)
            .collect()
    }

    /// The same for a plan. A zero that takes the place of another value is the user's own, and is real.
    pub fn still_unset(&self, kind: &Kind, prior: &Value, planned: &Value) -> Vec<String> {
        // A node that lacks the object gets it as the others have it.
        let before = self.unset(kind, if prior.is_null() { planned } else { prior });
        let is_old =
            |name: &&str| before.iter().any(|old| old == name) || self.may_lack(prior, name);
        zeros(kind, planned)
            .filter(is_old)
            .map(str::to_owned)
            .collect()
    }

    /// The old provider planned nothing for a zero that was added later, so its state never got it.
    fn may_lack(&self, prior: &Value, name: &str) -> bool {
        *self == Origin::Untouched && prior.get(name).is_null()
    }

    /// Such a zero may as well have been written today, and meant, so the user is told that it is not sent.
    pub fn warn_of_new_zeros(
        &self,
        kind: &Kind,
        prior: &Value,
        planned: &Value,
        report: &mut Diagnostics,
    ) {
        for name in zeros(kind, planned).filter(|name| self.may_lack(prior, name)) {
            let detail = format!(
                "SepehrImanian/haproxy made this object, and took a zero in `{name}` for \"unset\", so only the state \
                 changes. To have the zero written, apply this, apply once without `{name}`, and then put it back."
            );
            report.warning(Path::to(name), "Zero is not sent", detail);
        }
    }
}
