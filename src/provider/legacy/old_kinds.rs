//! The kinds that SepehrImanian/haproxy had a resource for, and what it did differently with each.

use crate::catalog::{
    BACKEND, BIND, CACHE, DEFAULTS, FRONTEND, GLOBAL, GROUP, Kind, NAMESERVER, RESOLVERS, SERVER,
    USER,
};

/// A kind as the old provider treated it.
pub struct OldKind {
    pub kind: &'static Kind,
    /// The attributes whose zero it left out of its requests, with spaces between.
    pub zeros_left_out: &'static str,
    /// Spellings that are still accepted in any configuration, whoever made the object.
    pub quirk: Option<Quirk>,
}

/// A way of writing values that only the old provider gave a meaning to.
#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    /// A block can be repeated. See `blocks.rs`.
    RepeatedBlocks,
    /// As `RepeatedBlocks`, and `check_cache` and `balance.algorithm` have defaults.
    RepeatedBlocksAndDefaults,
    /// One attribute can hold several options. See `bind.rs`.
    PackedOptions,
    /// Some attributes have no effect. See `global.rs`.
    InertAttributes,
}

impl OldKind {
    pub fn of(kind: &Kind) -> Option<&'static OldKind> {
        OLD_KINDS.iter().find(|old| old.kind == kind)
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirk == Some(quirk)
    }

    pub fn has_repeated_blocks(&self) -> bool {
        self.has(Quirk::RepeatedBlocks) || self.has(Quirk::RepeatedBlocksAndDefaults)
    }
}

/// The old provider also had `haproxy_userlist` and `haproxy_acl`, which need no translation.
/// A user's `secure_password` is not among the zeros, because the API refused a request without it.
static OLD_KINDS: &[OldKind] = &[
    OldKind {
        kind: &BACKEND,
        zeros_left_out: "mode adv_check http_connection_mode server_timeout check_timeout \
            connect_timeout queue_timeout tunnel_timeout tarpit_timeout \
            check_cache httpchk_params forwardfor",
        quirk: Some(Quirk::RepeatedBlocksAndDefaults),
    },
    OldKind {
        kind: &FRONTEND,
        zeros_left_out: "backend mode http_connection_mode maxconn backlog \
            http_keep_alive_timeout http_request_timeout \
            accept_invalid_http_request http_use_proxy_header httpslog httplog \
            tcplog log_format log_format_sd error_log_format monitor_uri \
            compression forwardfor",
        quirk: Some(Quirk::RepeatedBlocks),
    },
    OldKind {
        kind: &SERVER,
        zeros_left_out: "port check send_proxy inter rise fall",
        quirk: None,
    },
    OldKind {
        kind: &BIND,
        zeros_left_out: "port maxconn user group mode",
        quirk: Some(Quirk::PackedOptions),
    },
    OldKind {
        kind: &DEFAULTS,
        zeros_left_out: "mode backlog maxconn retries httplog tcplog httpslog check_timeout \
            client_timeout connect_timeout http_keep_alive_timeout \
            http_request_timeout queue_timeout server_timeout server_fin_timeout",
        quirk: None,
    },
    OldKind {
        kind: &GLOBAL,
        zeros_left_out: "user group chroot pidfile daemon master_worker maxconn maxpipes \
            maxcompcpuusage maxsslconn nbthread ulimit_n stats_maxconn \
            stats_timeout crt_base ca_base ssl_default_bind_ciphers \
            ssl_default_bind_options",
        quirk: Some(Quirk::InertAttributes),
    },
    OldKind {
        kind: &CACHE,
        zeros_left_out: "max_age max_object_size total_max_size max_secondary_entries \
            process_vary",
        quirk: None,
    },
    OldKind {
        kind: &RESOLVERS,
        zeros_left_out: "accepted_payload_size hold_nx hold_other hold_refused hold_timeout \
            hold_valid timeout_resolve timeout_retry resolve_retries \
            parse_resolv_conf",
        quirk: None,
    },
    OldKind {
        kind: &NAMESERVER,
        zeros_left_out: "port",
        quirk: None,
    },
    OldKind {
        kind: &USER,
        zeros_left_out: "groups",
        quirk: None,
    },
    OldKind {
        kind: &GROUP,
        zeros_left_out: "users",
        quirk: None,
    },
];
