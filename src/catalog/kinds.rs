//! The table of kinds.

use super::Layout::{Child, Line, Ordered, Section, Singleton};
use super::{ApiLine, Kind};

const V2: ApiLine = ApiLine::OLDEST;
const V3: ApiLine = ApiLine(3, 0);
const V3_1: ApiLine = ApiLine(3, 1);
const V3_2: ApiLine = ApiLine(3, 2);
const V3_4: ApiLine = ApiLine(3, 4);

/// Every kind that has a resource and a data source of its own.
pub static OBJECTS: &[&Kind] = &[
    &ACME,
    &BACKEND,
    &BIND,
    &CACHE,
    &CRT_LOAD,
    &CRT_STORE,
    &DEFAULTS,
    &DGRAM_BIND,
    &FCGI_APP,
    &FRONTEND,
    &GLOBAL,
    &GROUP,
    &HEALTHCHECK,
    &HTTP_ERRORS,
    &LOG_FORWARD,
    &LOG_PROFILE,
    &MAILER,
    &MAILERS,
    &NAMESERVER,
    &PEER,
    &PEERS,
    &PROGRAM,
    &RESOLVERS,
    &RING,
    &SERVER,
    &SERVER_TEMPLATE,
    &TABLE,
    &TRACES,
    &USER,
    &USERLIST,
];

/// The lists of `haproxy_rules`, by attribute, in the order in which HAProxy runs them.
pub static RULE_LISTS: &[(&str, &Kind)] = &[
    ("acls", &ACL),
    ("tcp_request", &TCP_REQUEST),
    ("quic_initial", &QUIC_INITIAL),
    ("http_request", &HTTP_REQUEST),
    ("use_backend", &USE_BACKEND),
    ("use_server", &USE_SERVER),
    ("stick", &STICK),
    ("tcp_response", &TCP_RESPONSE),
    ("http_response", &HTTP_RESPONSE),
    ("http_after_response", &HTTP_AFTER_RESPONSE),
];

// Sections.

/// `global`.
pub static GLOBAL: Kind = Kind::new(Singleton, "global", "global", "The process's own settings. Only what is configured is changed, the stats sockets never are, and a destroy leaves everything in place.").at(&[(V2, "global")]).with_lists(&[("log_targets", &LOG_TARGET)]).always_existing().risky();

static TRACES: Kind = Kind::new(
    Singleton,
    "traces",
    "traces",
    "What HAProxy traces for debugging.",
)
.at(&[(V3_1, "traces")]);

/// `defaults`.
pub static DEFAULTS: Kind = Kind::new(
    Section,
    "defaults",
    "defaults",
    "A named set of settings that frontends and backends inherit with `from`.",
)
.at(&[(V2, "named_defaults"), (V3, "defaults")])
.with_lists(&[
    ("http_checks", &HTTP_CHECK),
    ("tcp_checks", &TCP_CHECK),
    ("log_targets", &LOG_TARGET),
    ("http_error_rules", &HTTP_ERROR),
])
.with_words("proxy")
.inherited()
.created_by_put_on(Some(V3..V3_2));

/// `backend`.
pub static BACKEND: Kind = Kind::new(
    Section,
    "backend",
    "backend",
    "A backend's own settings. Its servers and rules are not part of it.",
)
.at(&[(V2, "backends")])
.with_lists(&[
    ("http_checks", &HTTP_CHECK),
    ("tcp_checks", &TCP_CHECK),
    ("log_targets", &LOG_TARGET),
    ("filters", &FILTER),
    ("http_error_rules", &HTTP_ERROR),
])
.with_words("proxy")
.inheriting();

/// `frontend`.
pub static FRONTEND: Kind = Kind::new(
    Section,
    "frontend",
    "frontend",
    "A frontend's own settings. Its binds and rules are not part of it.",
)
.at(&[(V2, "frontends")])
.with_lists(&[
    ("log_targets", &LOG_TARGET),
    ("filters", &FILTER),
    ("captures", &CAPTURE),
    ("http_error_rules", &HTTP_ERROR),
    ("ssl_front_uses", &SSL_FRONT_USE),
    ("force_be_switches", &FORCE_BE_SWITCH),
])
.with_words("proxy")
.inheriting();

static ACME: Kind = Kind::new(
    Section,
    "acme",
    "acme",
    "An ACME directory that HAProxy gets certificates from.",
)
.at(&[(V3_2, "acme")]);

/// `cache`.
pub static CACHE: Kind = Kind::new(
    Section,
    "cache",
    "cache",
    "A cache for small HTTP responses.",
)
.at(&[(V2, "caches")]);

static CRT_STORE: Kind = Kind::new(
    Section,
    "crt_store",
    "crt-store",
    "A store of certificates. `haproxy_crt_load` fills it.",
)
.at(&[(V3, "crt_stores")]);

static FCGI_APP: Kind =
    Kind::new(Section, "fcgi_app", "fcgi-app", "A FastCGI application.").at(&[(V2, "fcgi_apps")]);

static HEALTHCHECK: Kind = Kind::new(
    Section,
    "healthcheck",
    "healthcheck",
    "A health check that servers can share.",
)
.at(&[(V3_4, "healthchecks")])
.with_lists(&[("http_checks", &HTTP_CHECK), ("tcp_checks", &TCP_CHECK)])
.with_words("check");

static HTTP_ERRORS: Kind = Kind::new(
    Section,
    "http_errors",
    "http-errors",
    "A named set of error pages.",
)
.at(&[(V2, "http_errors_sections")]);

static LOG_FORWARD: Kind = Kind::new(
    Section,
    "log_forward",
    "log-forward",
    "Receives log messages and passes them on.",
)
.at(&[(V2, "log_forwards")])
.with_lists(&[("log_targets", &LOG_TARGET)]);

static LOG_PROFILE: Kind = Kind::new(
    Section,
    "log_profile",
    "log-profile",
    "Log formats for the steps of a request.",
)
.at(&[(V3_1, "log_profiles")]);

static MAILERS: Kind = Kind::new(
    Section,
    "mailers",
    "mailers",
    "The mail servers for alerts. `haproxy_mailer` adds one.",
)
.at(&[(V2, "mailers_section")]);

static PEERS: Kind = Kind::new(
    Section,
    "peers",
    "peers",
    "Balancers that share stick tables. `haproxy_peer` adds one.",
)
.at(&[(V2, "peer_section")])
.with_lists(&[("log_targets", &LOG_TARGET)])
.without_put()
.risky();

static PROGRAM: Kind = Kind::new(
    Section,
    "program",
    "program",
    "A program that the master process runs. HAProxy 3.3 dropped these.",
)
.at(&[(V2, "programs"), (V3_4, "")])
.risky();

/// `resolvers`.
pub static RESOLVERS: Kind = Kind::new(
    Section,
    "resolvers",
    "resolvers",
    "How server names are looked up in DNS. `haproxy_nameserver` adds a server to ask.",
)
.at(&[(V2, "resolvers")]);

static RING: Kind =
    Kind::new(Section, "ring", "ring", "A buffer for log messages.").at(&[(V2, "rings")]);

static USERLIST: Kind = Kind::new(
    Section,
    "userlist",
    "userlist",
    "A list of users and groups for HTTP authentication.",
)
.at(&[(V2, "userlists")])
.without_put();

// Named lines.

/// `server`.
pub static SERVER: Kind = Kind::new(
    Line,
    "server",
    "server",
    "One server. Its parent may belong to someone else: no other line of the section is touched.",
)
.inside(&["backend", "listen", "peers", "ring"])
.taking_traffic()
.with_options_map();

/// `bind`.
pub static BIND: Kind = Kind::new(Line, "bind", "bind", "One address that HAProxy listens on.")
    .inside(&["frontend", "listen", "log_forward", "peers"])
    .accepting_clients()
    .named_by_location()
    .risky();

static CRT_LOAD: Kind = Kind::new(Child, "crt_load", "load", "One certificate of a store.")
    .at(&[
        (V3, "crt_loads?crt_store={parent}"),
        (V3_2, "crt_stores/{parent}/crt_loads"),
    ])
    .inside(&["crt_store"])
    .named_by("certificate")
    .named_by_location();

static DGRAM_BIND: Kind = Kind::new(
    Child,
    "dgram_bind",
    "dgram-bind",
    "One address at which log datagrams are received.",
)
.at(&[
    (V2, "dgram_binds?log_forward={parent}"),
    (V3, "log_forwards/{parent}/dgram_binds"),
])
.inside(&["log_forward"])
.named_by_location()
.with_words("bind")
.risky();

/// `group`. The API accepts a PUT of one, and changes nothing.
pub static GROUP: Kind = Kind::new(Child, "group", "group", "One group of a user list.")
    .at(&[(V2, "groups?userlist={parent}")])
    .inside(&["userlist"])
    .parent_in("userlist")
    .without_put();

static MAILER: Kind = Kind::new(Child, "mailer", "mailer", "One mail server.")
    .at(&[(V2, "mailer_entries?mailers_section={parent}")])
    .inside(&["mailers"]);

/// `nameserver`.
pub static NAMESERVER: Kind = Kind::new(Child, "nameserver", "nameserver", "One DNS server.")
    .at(&[(V2, "nameservers?resolver={parent}")])
    .inside(&["resolvers"])
    .parent_in("resolver");

static PEER: Kind = Kind::new(Child, "peer", "peer", "One balancer of a peers section.")
    .at(&[(V2, "peer_entries?peer_section={parent}")])
    .inside(&["peers"])
    .risky();

static SERVER_TEMPLATE: Kind = Kind::new(
    Child,
    "server_template",
    "server-template",
    "A number of servers whose addresses come from DNS.",
)
.at(&[
    (V2, "server_templates?backend={parent}"),
    (V3, "backends/{parent}/server_templates"),
])
.inside(&["backend"])
.parent_in("backend")
.named_by("prefix")
.with_words("server");

static TABLE: Kind = Kind::new(
    Child,
    "table",
    "table",
    "One stick table of a peers section.",
)
.at(&[
    (V2, "tables?peer_section={parent}"),
    (V3, "peers/{parent}/tables"),
])
.inside(&["peers"]);

/// `user`.
pub static USER: Kind = Kind::new(Child, "user", "user", "One user of a user list.")
    .at(&[(V2, "users?userlist={parent}")])
    .inside(&["userlist"])
    .parent_in("userlist")
    .named_by("username")
    .with_password();

// A section's own lists.

static CAPTURE: Kind =
    Kind::new(Ordered, "capture", "declare", "Slots for captured headers.").at(&[
        (V2, "captures?frontend={parent}"),
        (V3, "{parents}/{parent}/captures"),
    ]);

static FILTER: Kind = Kind::new(
    Ordered,
    "filter",
    "filter",
    "Filters that traffic passes through, in order.",
)
.at(&[
    (V2, "filters?parent_type={type}&parent_name={parent}"),
    (V3, "{parents}/{parent}/filters"),
]);

static FORCE_BE_SWITCH: Kind = Kind::new(
    Ordered,
    "force_be_switch",
    "force-be-switch",
    "Conditions under which a disabled backend may still be chosen.",
)
.at(&[(V3_4, "{parents}/{parent}/force_be_switches")])
.with_words("rule")
.without_put();

static HTTP_CHECK: Kind = Kind::new(
    Ordered,
    "http_check",
    "http-check",
    "The steps of the HTTP health check, in order.",
)
.at(&[
    (V2, "http_checks?parent_type={type}&parent_name={parent}"),
    (V3, "{parents}/{parent}/http_checks"),
])
.with_words("check");

static HTTP_ERROR: Kind = Kind::new(
    Ordered,
    "http_error",
    "http-error",
    "Answers that replace HAProxy's own error pages.",
)
.at(&[
    (
        V2,
        "http_error_rules?parent_type={type}&parent_name={parent}",
    ),
    (V3, "{parents}/{parent}/http_error_rules"),
])
.with_words("rule");

static LOG_TARGET: Kind = Kind::new(Ordered, "log_target", "log", "Where log messages go.").at(&[
    (V2, "log_targets?parent_type={type}&parent_name={parent}"),
    (V3, "{parents}/{parent}/log_targets"),
]);

static SSL_FRONT_USE: Kind = Kind::new(
    Ordered,
    "ssl_front_use",
    "ssl-f-use",
    "Certificates that the frontend serves, each with its own TLS settings.",
)
.at(&[(V3_2, "{parents}/{parent}/ssl_front_uses")])
.with_words("bind")
.without_put();

static TCP_CHECK: Kind = Kind::new(
    Ordered,
    "tcp_check",
    "tcp-check",
    "The steps of the TCP health check, in order.",
)
.at(&[
    (V2, "tcp_checks?parent_type={type}&parent_name={parent}"),
    (V3, "{parents}/{parent}/tcp_checks"),
])
.with_words("check");

// The lists of `haproxy_rules`.

/// `acl`.
pub static ACL: Kind = Kind::new(Ordered, "acl", "acl", "Named conditions.").at(&[
    (V2, "acls?parent_type={type}&parent_name={parent}"),
    (V3, "{parents}/{parent}/acls"),
]);

static HTTP_AFTER_RESPONSE: Kind = Kind::new(
    Ordered,
    "http_after_response",
    "http-after-response",
    "Rules for every HTTP response, HAProxy's own too.",
)
.at(&[
    (
        V2,
        "http_after_response_rules?parent_type={type}&parent_name={parent}",
    ),
    (V3, "{parents}/{parent}/http_after_response_rules"),
])
.with_words("rule");

static HTTP_REQUEST: Kind = Kind::new(
    Ordered,
    "http_request",
    "http-request",
    "Rules for each HTTP request.",
)
.at(&[
    (
        V2,
        "http_request_rules?parent_type={type}&parent_name={parent}",
    ),
    (V3, "{parents}/{parent}/http_request_rules"),
])
.with_words("rule");

static HTTP_RESPONSE: Kind = Kind::new(
    Ordered,
    "http_response",
    "http-response",
    "Rules for each HTTP response from a server.",
)
.at(&[
    (
        V2,
        "http_response_rules?parent_type={type}&parent_name={parent}",
    ),
    (V3, "{parents}/{parent}/http_response_rules"),
])
.with_words("rule");

static QUIC_INITIAL: Kind = Kind::new(
    Ordered,
    "quic_initial",
    "quic-initial",
    "Rules for the first packet of a QUIC connection.",
)
.at(&[(V3_1, "{parents}/{parent}/quic_initial_rules")])
.with_words("rule")
.inside(&["frontend"]);

static STICK: Kind = Kind::new(
    Ordered,
    "stick",
    "stick",
    "Rules that send a client back to the same server.",
)
.at(&[
    (V2, "stick_rules?backend={parent}"),
    (V3, "{parents}/{parent}/stick_rules"),
])
.with_words("rule")
.inside(&["backend"]);

static TCP_REQUEST: Kind = Kind::new(
    Ordered,
    "tcp_request",
    "tcp-request",
    "Rules for connections, sessions and the first bytes of a request.",
)
.at(&[
    (
        V2,
        "tcp_request_rules?parent_type={type}&parent_name={parent}",
    ),
    (V3, "{parents}/{parent}/tcp_request_rules"),
])
.with_words("rule");

static TCP_RESPONSE: Kind = Kind::new(
    Ordered,
    "tcp_response",
    "tcp-response",
    "Rules for the first bytes of a server's response.",
)
.at(&[
    (V2, "tcp_response_rules?backend={parent}"),
    (V3, "{parents}/{parent}/tcp_response_rules"),
])
.with_words("rule")
.inside(&["backend"]);

static USE_BACKEND: Kind = Kind::new(
    Ordered,
    "use_backend",
    "use_backend",
    "Rules that choose a backend.",
)
.at(&[
    (V2, "backend_switching_rules?frontend={parent}"),
    (V3, "{parents}/{parent}/backend_switching_rules"),
])
.with_words("rule")
.inside(&["frontend"]);

static USE_SERVER: Kind = Kind::new(
    Ordered,
    "use_server",
    "use-server",
    "Rules that choose a server.",
)
.at(&[
    (V2, "server_switching_rules?backend={parent}"),
    (V3, "{parents}/{parent}/server_switching_rules"),
])
.with_words("rule")
.inside(&["backend"]);
