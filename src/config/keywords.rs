//! What HAProxy does with each keyword, as far as the order and the repetition of lines go.
//!
//! The facts come from the manuals and parsers of HAProxy 2.6 to 3.4. A line writes some subjects
//! and reads others. Two lines are independent if neither writes a subject that the other touches.
//! A keyword that is not known here depends on every line, so nothing passes as harmless unseen.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::directive::directive_of;
use super::words;
use crate::catalog::{Field, OBJECTS};

/// What a line does to the subjects that it writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// It replaces whatever earlier lines wrote.
    LastWins,
    /// HAProxy ignores it if an earlier line wrote the same subject.
    FirstWins,
    /// It adds its words to those of earlier lines.
    AddsWords,
    /// It adds a step to a list, where both its place and any repetition count.
    AddsStep,
    /// It adds a member to a set, where neither does.
    AddsMember,
}

/// The part that one line plays in its section.
#[derive(Debug)]
pub struct Role {
    pub effect: Effect,
    pub writes: Vec<String>,
    /// The subjects whose value, at this line's place in the file, decides what the line means.
    pub reads: Vec<String>,
}

/// Every line reads this subject, and the lines with unknown keywords write it.
pub const ANYTHING: &str = "anything";

const ENVIRONMENT_RESET: &str = "resetenv";
const LUA: &str = "lua";
const SERVER_DEFAULTS: &str = "default-server";
const TLS_DEFAULTS: &str = "ssl defaults";

/// The status codes that can have an error page.
const ERROR_CODES: &str =
    "200 400 401 403 404 405 407 408 410 413 414 421 422 425 429 431 500 501 502 503 504";

/// The settings of frontends, backends and defaults that stand alone, and whose last line wins.
/// Those that the catalog has are added to them, here and in the next list.
const PROXY_SETTINGS: &str = "backlog, balance, bind-process, clitcpka-cnt, clitcpka-idle, clitcpka-intvl, \
    compression direction, compression minsize-req, compression minsize-res, compression offload, default_backend, \
    description, dispatch, dynamic-cookie-key, email-alert from, email-alert level, email-alert mailers, \
    email-alert myhostname, email-alert to, error-log-format, external-check command, external-check path, fullconn, \
    grace, guid, hash-balance-factor, hash-preserve-affinity, hash-type, http-reuse, http-send-name-header, id, \
    load-server-state-from-file, log-format-sd, log-tag, max-keep-alive-queue, max-session-srv-conns, maxconn, mode, \
    monitor-uri, option abortonclose, option allbackups, option checkcache, option clitcpka, option contstats, \
    option disable-h2-upgrade, option dontlog-normal, option dontlognull, option forwarded, option forwardfor, \
    option h1-case-adjust-bogus-client, option h1-case-adjust-bogus-server, option http-buffer-request, \
    option http-drop-request-trailers, option http-drop-response-trailers, option http-ignore-probes, \
    option http-no-delay, option http-pretend-keepalive, option http-restrict-req-hdr-names, option http-use-htx, \
    option http-use-proxy-header, option idle-close-on-response, option independent-streams, \
    option log-health-checks, option log-separate-errors, option logasap, option nolinger, option originalto, \
    option persist, option prefer-last-server, option redispatch, option socket-stats, option splice-auto, \
    option splice-request, option splice-response, option srvtcpka, option tcp-smart-accept, \
    option tcp-smart-connect, option transparent, option use-small-buffers, persist, rate-limit, retries, retry-on, \
    server-state-file-name, source, srvtcpka-cnt, srvtcpka-idle, srvtcpka-intvl, stats enable, stats realm, \
    stats refresh, stats show-desc, stats show-legends, stats show-modules, stats show-node, stats uri, stick-table, \
    unique-id-format, unique-id-header, use-fcgi-app";

/// The same for `global`, apart from the families in [`GLOBAL_FAMILIES`].
const GLOBAL_SETTINGS: &str = "anonkey, busy-polling, cpu-affinity, cpu-policy, daemon, description, \
    dns-accept-family, expose-deprecated-directives, expose-experimental-directives, external-check, \
    force-cfg-parser-pause, grace, h1-accept-payload-with-any-method, h1-case-adjust-file, \
    h1-do-not-close-on-insecure-transfer-encoding, h2-workaround-bogus-websocket-clients, hard-stop-after, \
    close-spread-time, insecure-fork-wanted, insecure-setuid-wanted, limited-quic, localpeer, log-tag, master-worker, \
    max-spread-checks, max-threads-per-group, maxcompcpuusage, maxcomprate, maxsslconn, maxzlibmem, \
    mworker-max-reloads, nbproc, nbthread, no-memory-trimming, no-quic, node, noepoll, noevports, nogetaddrinfo, \
    nokqueue, noktls, nopoll, noreuseport, nosplice, numa-cpu-mapping, pp2-never-send-local, prealloc-fd, quiet, \
    set-dumpable, shm-stats-file, shm-stats-file-max-objects, ssl-dh-param-file, ssl-mode-async, ssl-server-verify, \
    stats calculate-max-counters, stats maxconn, stats timeout, strict-limits, thread-groups, thread-hard-limit, \
    warn-blocked-traffic-after, zero-warning";

/// Every global keyword that starts with one of these is a setting that stands alone.
const GLOBAL_FAMILIES: &[&str] = &[
    "51degrees-",
    "acme.",
    "debug.",
    "deviceatlas-",
    "harden.",
    "httpclient.",
    "jwt.",
    "ocsp-update.",
    "profiling.",
    "tune.",
    "wurfl-",
];

/// HAProxy answers a second line of these with "already specified", and goes on with the first.
const FIRST_WINS: &str = "chroot cluster-secret fd-hard-limit log-send-hostname maxconn maxconnrate maxpipes \
    maxsessrate maxsslrate pidfile server-state-base server-state-file spread-checks stats-file tune.maxaccept \
    tune.maxpollevents tune.notsent-lowat.client tune.notsent-lowat.server tune.rcvbuf.client tune.rcvbuf.server \
    tune.runqueue-depth tune.sndbuf.client tune.sndbuf.server ulimit-n";

/// The role of a line in a section with this keyword. `None` if the line's keyword is unknown
/// there.
///
/// With `orders_servers`, the section's choice of a server depends on the order of their lines.
pub fn role_of(section: &str, line: &str, orders_servers: bool) -> Option<Role> {
    let written = words::split(line).words;
    let all = written.strip_prefix(&["no"]).unwrap_or(&written);
    let is_negated = all.len() < written.len();
    let own = match section {
        "global" => global_role(all),
        "frontend" | "backend" | "listen" | "defaults" | "healthcheck" => {
            proxy_role(all, is_negated)
        }
        _ => other_role(section, all),
    };
    let directive = directive_of(line);
    let mut role = own
        .or_else(|| common_role(all, is_negated, orders_servers))
        .or_else(|| {
            is_setting(section, &directive).then(|| Role::new(Effect::LastWins, [directive]))
        })?;

    role.reads.push(ANYTHING.into());
    for variable in words::variables(line) {
        role.reads
            .extend([format!("${variable}"), ENVIRONMENT_RESET.into()]);
    }
    Some(role)
}

/// Whether HAProxy is known to take this line in such a section. Comments and conditions count.
pub fn is_known(section: &str, line: &str) -> bool {
    let keyword = words::keyword_of(line);
    matches!(keyword, "" | "server")
        || keyword.starts_with('.')
        || role_of(section, line, false).is_some()
}

impl Role {
    fn new(effect: Effect, writes: impl IntoIterator<Item = impl Into<String>>) -> Role {
        Role {
            effect,
            writes: writes.into_iter().map(Into::into).collect(),
            reads: Vec::new(),
        }
    }

    /// The role of a line whose keyword is unknown.
    pub fn unknown() -> Role {
        Role::new(Effect::AddsStep, [ANYTHING])
    }

    fn member() -> Role {
        Role::new(Effect::AddsMember, [""; 0])
    }

    fn reading(mut self, subject: &str) -> Role {
        self.reads.push(subject.to_owned());
        self
    }

    /// HAProxy applies the global defaults for TLS and for unix sockets as it reads an address
    /// line.
    fn with_address_defaults(self, line: &[&str]) -> Role {
        let has_tls = line
            .iter()
            .any(|word| matches!(*word, "ssl" | "check-ssl" | "crt" | "crt-list" | "ca-file"));
        let is_socket = |word: &&str| word.starts_with('/') || word.starts_with("unix@");
        let has_socket = line.iter().take(3).any(is_socket);
        let role = if has_tls {
            self.reading(TLS_DEFAULTS).reading("default-path")
        } else {
            self
        };
        if has_socket {
            role.reading("unix-bind")
        } else {
            role
        }
    }
}

/// The keywords that mean the same in every section that has them.
fn common_role(line: &[&str], is_negated: bool, orders_servers: bool) -> Option<Role> {
    use Effect::{AddsStep, LastWins};
    let server = |list| {
        Role::new(AddsStep, [list])
            .reading(SERVER_DEFAULTS)
            .with_address_defaults(line)
    };
    Some(match line {
        ["acl", ..] => Role::member(),
        ["bind" | "dgram-bind", ..] => Role::member()
            .reading("default-bind")
            .with_address_defaults(line),
        ["default-bind", ..] => Role::new(AddsStep, ["default-bind"]),
        ["default-server", ..] => {
            Role::new(AddsStep, [SERVER_DEFAULTS]).with_address_defaults(line)
        }
        ["server", ..] => server("server"),
        ["server-template", ..] => server(if orders_servers {
            "server"
        } else {
            "server-template"
        }),
        ["log", ..] if is_negated => Role::new(AddsStep, ["no log"]),
        ["log", ..] => Role::member().reading("no log"),
        ["disabled" | "enabled"] => Role::new(LastWins, ["enabled"]),
        ["timeout", name, ..] => Role::new(LastWins, [format!("timeout {name}")]),
        [
            "errorfile" | "errorloc" | "errorloc302" | "errorloc303",
            code,
            ..,
        ] => Role::new(LastWins, [format!("error {code}")]).reading("default-path"),
        _ => return None,
    })
}

fn proxy_role(line: &[&str], is_negated: bool) -> Option<Role> {
    use Effect::{AddsStep, AddsWords, FirstWins, LastWins};
    const CHECK_STEPS: &str = "check steps";
    let error_page = |code: &str| format!("error {code}");
    Some(match line {
        // Captures are numbered in the order in which any of these lines declares one.
        ["capture", side @ ("request" | "response"), ..] | ["declare", "capture", side, ..] => {
            Role::new(AddsStep, [format!("{side} captures")])
        }
        ["http-request", "capture", _, "len", ..] => {
            Role::new(AddsStep, ["http-request", "request captures"])
        }
        ["tcp-request", "content", "capture", ..] => {
            Role::new(AddsStep, ["tcp-request content", "request captures"])
        }
        ["capture", "cookie", ..] => Role::new(LastWins, ["capture cookie"]),

        [side @ ("tcp-request" | "tcp-response"), "inspect-delay", ..] => {
            Role::new(FirstWins, [format!("{side} inspect-delay")])
        }
        [side @ ("tcp-request" | "tcp-response"), phase, ..] => {
            Role::new(AddsStep, [format!("{side} {phase}")])
        }
        ["stats", list @ ("http-request" | "admin"), ..] => {
            Role::new(AddsStep, [format!("stats {list}")])
        }
        ["force-persist" | "ignore-persist" | "force-be-switch", ..] => {
            Role::new(AddsStep, ["persistence rules"])
        }
        ["crt" | "ssl-f-use", ..] => Role::new(AddsStep, ["ssl-f-use"]).reading(TLS_DEFAULTS),
        ["http-check", flag @ ("disable-on-404" | "send-state")] => Role::new(LastWins, [*flag]),
        ["tcp-check", ..] => Role::new(AddsStep, [CHECK_STEPS]),
        [
            list @ ("filter"
            | "filter-sequence"
            | "http-after-response"
            | "http-check"
            | "http-request"
            | "http-response"
            | "quic-initial"
            | "redirect"
            | "stick"
            | "use-server"
            | "use_backend"),
            ..,
        ] => Role::new(AddsStep, [*list]),
        ["stats", "auth" | "scope", ..] | ["monitor", "fail", ..] => Role::member(),

        // These are from before HAProxy 2.1. Each kind of rule runs in a fixed turn of its own.
        ["clitimeout", ..] => Role::new(LastWins, ["timeout client"]),
        ["contimeout", ..] => Role::new(LastWins, ["timeout connect"]),
        ["srvtimeout", ..] => Role::new(LastWins, ["timeout server"]),
        ["redisp" | "redispatch"] => Role::new(LastWins, ["option redispatch"]),
        [list @ ("block" | "reqadd" | "rspadd"), ..] => Role::new(AddsStep, [*list]),
        [keyword, ..] if is_rewrite(keyword, "req") => Role::new(AddsStep, ["request rewrites"]),
        [keyword, ..] if is_rewrite(keyword, "rsp") => Role::new(AddsStep, ["response rewrites"]),

        ["errorfiles", _] => Role::new(AddsStep, ERROR_CODES.split(' ').map(error_page)),
        ["errorfiles", _, codes @ ..] => Role::new(AddsStep, codes.iter().copied().map(error_page)),
        ["http-error", arguments @ ..] => {
            let code = arguments
                .iter()
                .skip_while(|word| **word != "status")
                .nth(1)?;
            Role::new(LastWins, [error_page(code)])
        }

        ["log-format", ..] | ["option", "httplog" | "httpslog" | "tcplog", ..] => {
            Role::new(LastWins, ["log-format"])
        }
        // `no option httpclose` has an effect only while that mode is the chosen one.
        [
            "option",
            "http-keep-alive" | "http-server-close" | "httpclose" | "http-tunnel" | "forceclose",
        ] => Role::new(
            if is_negated { AddsWords } else { LastWins },
            ["connection mode"],
        ),
        ["option", "httpchk" | "tcp-check" | "external-check", ..] | ["type", ..] => {
            Role::new(LastWins, ["check type"])
        }
        // These bring steps of their own, which replace those of the `tcp-check` lines above them.
        [
            "option",
            "ssl-hello-chk" | "smtpchk" | "mysql-check" | "pgsql-check" | "redis-check"
            | "ldap-check" | "spop-check",
            ..,
        ] => Role::new(LastWins, ["check type"]).reading(CHECK_STEPS),
        ["option", "tcpka"] => Role::new(LastWins, ["option clitcpka", "option srvtcpka"]),
        [
            "option",
            "accept-invalid-http-request" | "accept-unsafe-violations-in-http-request",
        ] => Role::new(LastWins, ["invalid requests"]),
        [
            "option",
            "accept-invalid-http-response" | "accept-unsafe-violations-in-http-response",
        ] => Role::new(LastWins, ["invalid responses"]),
        ["transparent"] => Role::new(LastWins, ["option transparent"]),
        ["stats", "hide-version" | "show-version"] => Role::new(LastWins, ["stats version"]),

        ["compression", "algo" | "algo-res", ..] => Role::new(AddsWords, ["compression algo"]),
        ["compression", "type" | "type-res", ..] => Role::new(AddsWords, ["compression type"]),
        ["compression", list @ ("algo-req" | "type-req"), ..] => Role::new(AddsWords, [*list]),
        ["log-steps", ..] => Role::new(AddsWords, ["log-steps"]),
        // A second `cookie` line starts afresh, but for the domains and the attributes of the
        // first.
        ["cookie", arguments @ ..]
            if arguments
                .iter()
                .any(|word| matches!(*word, "domain" | "attr")) =>
        {
            Role::new(AddsWords, ["cookie"])
        }
        ["cookie", ..] => Role::new(LastWins, ["cookie"]),
        _ => return None,
    })
}

/// Whether the keyword is one such as `reqrep` or `rspidel`, where the `i` ignores case.
fn is_rewrite(keyword: &str, side: &str) -> bool {
    const ACTIONS: [&str; 6] = ["allow", "del", "deny", "pass", "rep", "tarpit"];
    keyword
        .strip_prefix(side)
        .is_some_and(|action| ACTIONS.contains(&action.strip_prefix('i').unwrap_or(action)))
}

fn global_role(line: &[&str]) -> Option<Role> {
    use Effect::{AddsStep, AddsWords, FirstWins, LastWins};
    // A Lua file can read any variable while it loads.
    let environment = |names: &[&str]| {
        let subjects = names
            .iter()
            .map(|name| format!("${}", words::unquote_word(name)));
        Role::new(AddsStep, subjects)
            .reading(ENVIRONMENT_RESET)
            .reading(LUA)
    };
    Some(match line {
        ["setenv" | "presetenv", name, ..] => environment(&[name]),
        ["unsetenv", names @ ..] => environment(names),
        ["resetenv", ..] => Role::new(AddsStep, [ENVIRONMENT_RESET]).reading(LUA),
        ["lua-load" | "lua-load-per-thread", ..] => Role::new(AddsStep, [LUA])
            .reading("default-path")
            .reading("lua path"),
        ["lua-prepend-path", ..] => Role::new(AddsStep, ["lua path"]),
        ["set-var" | "set-var-fmt", ..] => Role::new(AddsStep, ["variables"]),
        [
            list @ ("cpu-map" | "cpu-set" | "default-path" | "setcap" | "thread-group"
            | "unix-bind"),
            ..,
        ] => Role::new(AddsStep, [*list]),
        ["ssl-engine" | "ssl-provider" | "ssl-provider-path", ..] => {
            Role::new(AddsStep, ["ssl providers"])
        }
        ["stats", "socket", ..] => Role::member().with_address_defaults(line),
        [
            "h1-case-adjust" | "http-err-codes" | "http-fail-codes" | "trace",
            ..,
        ] => Role::new(AddsStep, line.first().copied()),
        ["user" | "uid", ..] => Role::new(FirstWins, ["user"]),
        ["group" | "gid", ..] => Role::new(FirstWins, ["group"]),
        [keyword, ..] if FIRST_WINS.split(' ').any(|known| known == *keyword) => {
            Role::new(FirstWins, [*keyword])
        }
        [
            keyword @ ("ssl-default-bind-options"
            | "ssl-default-server-options"
            | "ssl-load-extra-files"),
            ..,
        ] => Role::new(AddsWords, [*keyword]),
        [keyword, ..]
            if is_tls_default(keyword)
                || GLOBAL_FAMILIES
                    .iter()
                    .any(|family| keyword.starts_with(family)) =>
        {
            Role::new(LastWins, [*keyword])
        }
        _ => return None,
    })
}

fn is_tls_default(keyword: &str) -> bool {
    keyword.starts_with("ssl-default-")
        || keyword.starts_with("ssl-load-extra-")
        || matches!(
            keyword,
            "ca-base" | "crt-base" | "key-base" | "issuers-chain-path" | "ssl-skip-self-issued-ca"
        )
}

/// Whether a line that reads `read` is affected by a write to `written`.
///
/// The TLS defaults are independent of each other, so each is a subject of its own, and a line with
/// TLS reads them all.
pub fn affects(written: &str, read: &str) -> bool {
    written == read || (read == TLS_DEFAULTS && is_tls_default(written))
}

fn other_role(section: &str, line: &[&str]) -> Option<Role> {
    use Effect::{AddsStep, LastWins};
    Some(match (section, line) {
        // Of two with one name the first counts, so only those have an order.
        ("userlist", [kind @ ("user" | "group"), name, ..]) => {
            Role::new(AddsStep, [format!("{kind} {name}")])
        }
        ("resolvers", ["nameserver" | "parse-resolv-conf", ..]) | ("peers", ["table", ..]) => {
            Role::member()
        }
        ("namespace_list", ["namespace", ..]) => Role::member(),
        ("resolvers", ["hold", status, ..]) => Role::new(LastWins, [format!("hold {status}")]),
        ("peers", ["peer", ..]) => Role::member()
            .reading(SERVER_DEFAULTS)
            .reading("default-bind"),
        ("crt-store", [base @ ("crt-base" | "key-base"), ..]) => Role::new(AddsStep, [*base]),
        ("crt-store", ["load", ..]) => Role::member().reading(TLS_DEFAULTS),
        ("log-profile", ["on", step, ..]) => Role::new(LastWins, [format!("on {step}")]),
        ("fcgi-app", [list @ ("set-param" | "pass-header" | "log-stderr"), ..])
        | ("mailers", [list @ "mailer", ..])
        | ("traces", [list @ "trace", ..]) => Role::new(AddsStep, [*list]),
        _ => return None,
    })
}

/// Whether `directive` is a setting of such a section that depends on no other line.
fn is_setting(section: &str, directive: &str) -> bool {
    static PROXY: LazyLock<HashSet<&str>> = LazyLock::new(|| PROXY_SETTINGS.split(", ").collect());
    static GLOBAL: LazyLock<HashSet<&str>> =
        LazyLock::new(|| GLOBAL_SETTINGS.split(", ").collect());
    let (listed, kinds): (bool, &[&str]) = match section {
        "global" => (GLOBAL.contains(directive), &["global"]),
        "frontend" | "backend" | "listen" | "defaults" => {
            (PROXY.contains(directive), &["frontend", "backend"])
        }
        _ => (false, &[section]),
    };
    let mut kinds = OBJECTS.iter().filter(|kind| kinds.contains(&kind.keyword));
    listed || kinds.any(|kind| has_directive(kind.fields(), directive))
}

/// The fields inside one that has a keyword are the arguments of its line, and no directives.
fn has_directive(fields: &[Field], directive: &str) -> bool {
    fields.iter().any(|field| match &field.keyword {
        Some(keyword) => [Some(keyword), field.off.as_ref()]
            .into_iter()
            .flatten()
            .any(|it| directive_of(it) == directive),
        None => has_directive(&field.fields, directive),
    })
}
