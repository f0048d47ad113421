//! Random files, with the lines that typed resources cannot hold among them, come back from an
//! export. `HAPROXY_EXPORT_SEED` and `HAPROXY_EXPORT_FILES` ask for a longer run.

use anyhow::Context;
use fastrand::Rng;

use super::round_trip::round_trip;
use crate::support::*;

/// Each entry is one or more lines. `TEXT` stands for a word full of signs, and `OTHER` for a
/// backend.
const SETTINGS: &[&str] = &[
    "timeout http-request 7000",
    "timeout http-keep-alive 2s\ntimeout http-keep-alive 3s",
    "option forwardfor except 127.0.0.0/8",
    "option http-keep-alive\noption httpclose",
    "no option http-buffer-request",
    "log 127.0.0.1:9 len 2048 local0 notice",
    "log-tag \"${NOWHERE-edge}\"",
    "description TEXT",
    "compression algo gzip\ncompression type text/html\ncompression type text/css",
    "errorloc302 503 /a\nerrorloc302 504 /b",
    "stats uri /s\nstats scope .",
    "stats uri /s\nstats auth ops:example-only",
    "stick-table type ip size 1k expire 1m store conn_cur,http_req_rate(10s)",
    "# EOT ${not} %{ a template }",
];
const FRONTEND_LINES: &[&str] = &[
    "option httplog\nlog-format TEXT",
    "capture request header Host len 32",
    "acl dead nbsrv(OTHER) eq 0\nmonitor-uri /up\nmonitor fail if dead",
    "use_backend OTHER if { path_beg /other }",
    "default_backend OTHER",
    "tcp-request connection reject if { src 127.0.0.9 } # one client",
];
const BACKEND_LINES: &[&str] = &[
    "balance source",
    "balance leastconn",
    "cookie SRV insert indirect nocache",
    "option httpchk\nhttp-check send meth GET uri /up\nhttp-check expect status 200",
    "default-server inter 1h rise 3",
    "retry-on conn-failure 503",
];
const RULES: &[&str] = &[
    "http-request set-header X-Text TEXT",
    "http-request deny status 429 if { path /busy }",
    "http-request auth realm \"Staff only\" unless { http_auth(staff) }",
    "acl a path TEXT\nhttp-request allow if a",
    "http-request redirect prefix /new drop-query if { path /old }",
    "http-request set-var(txn.up) nbsrv(OTHER)",
    "http-response set-header X-Text TEXT",
    "redirect location /moved if { path /here }",
    ".if defined(NEVER)\nhttp-request deny\n.else\nhttp-request del-header X\n.endif",
];
const SERVER_OPTIONS: &[&str] = &[
    "",
    "",
    "backup",
    "weight 7",
    "maxconn 5 # rack 2",
    "disabled",
];

fn word(random: &mut Rng) -> String {
    let pieces = [
        "${", "$${", "$$${", "%%{", "$", "}", "\"", "\\", "#", " ", "é", "EOT",
    ];
    let text: String = (0..random.usize(1..5))
        .map(|_| random.choice(pieces).unwrap())
        .collect();
    format!("'x{text}x'")
}

/// Up to `most` entries from each pool, in a random order.
fn lines(random: &mut Rng, pools: &[&[&str]], most: usize) -> String {
    let mut chosen: Vec<&&str> = Vec::new();
    for pool in pools {
        let count = random.usize(..=most);
        chosen.extend(random.choose_multiple(pool.iter(), count));
    }
    random.shuffle(&mut chosen);
    let mut filled = |line: &str| {
        let other = format!("b{}", random.usize(..4));
        format!(
            "  {}\n",
            line.replace("OTHER", &other).replace("TEXT", &word(random))
        )
    };
    chosen
        .iter()
        .flat_map(|entry| entry.lines())
        .map(&mut filled)
        .collect()
}

fn servers(random: &mut Rng) -> String {
    let mut names = ["a", "b", "s10", "s9"];
    random.shuffle(&mut names);
    let count = random.usize(1..4);
    let line = |name: &&str| {
        format!(
            "  server {name} 127.0.0.1:9 {}\n",
            random.choice(SERVER_OPTIONS).unwrap()
        )
    };
    names[..count].iter().map(line).collect()
}

fn file(random: &mut Rng) -> String {
    const DEFAULTS: &str =
        "defaults\n  mode http\n  timeout connect 2s\n  timeout client 9s\n  timeout server 9s\n";
    let mut sections = Vec::new();
    for at in 0..4 {
        let body = lines(random, &[SETTINGS, BACKEND_LINES, RULES], 2);
        sections.push(format!("backend b{at}\n{body}{}", servers(random)));
    }
    for (at, keyword) in [(1, "frontend"), (2, "frontend"), (3, "listen")] {
        let body = lines(random, &[SETTINGS, FRONTEND_LINES, RULES], 2);
        sections.push(format!(
            "{keyword} f{at}\n  bind 127.0.0.1:{{port{at}}}\n{body}"
        ));
    }
    sections.push("userlist staff\n  user ops insecure-password example-only\n".into());
    sections.extend(
        random
            .bool()
            .then(|| format!("{DEFAULTS}  maxconn 77\n  balance first\n")),
    );
    random.shuffle(&mut sections);
    format!(
        "global\n  stats socket {{dir}}/s.sock level admin\n  maxconn 500\n{DEFAULTS}{}",
        sections.concat()
    )
}

#[test]
fn generated_files_come_back_with_their_meaning() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let first = setting("HAPROXY_EXPORT_SEED", 0)?;
    for seed in first..first + setting("HAPROXY_EXPORT_FILES", 2)? {
        println!("seed {seed}");
        let config = file(&mut Rng::with_seed(seed));
        round_trip(config.clone(), |_| Ok(Vec::new())).context(config)?;
    }
    Ok(())
}
