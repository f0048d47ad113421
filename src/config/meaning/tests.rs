//! Each case is a file and the API's rendering of it, with `;` for a line end.

use expect_test::{Expect, expect};

use super::*;
use crate::config::Document;

fn parse(text: &str) -> Document {
    Document::parse(&text.replace(';', "\n"))
}

fn found(original: &str, rendered: &str) -> String {
    let describe = |hazard: Hazard| format!("{:?}: {}", hazard.problem, hazard.lines.join(" | "));
    hazards(&parse(original), &parse(rendered))
        .into_iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(" & ")
}

fn check(cases: &[(&str, &str)], expected: Expect) {
    let lines: Vec<String> = cases
        .iter()
        .map(|(original, rendered)| found(original, rendered))
        .collect();
    expected.assert_eq(&lines.join("\n"));
}

#[test]
fn what_is_known_to_be_harmless_is_no_hazard() {
    for (original, rendered) in [
        (
            "defaults;\ttimeout connect 5s # first;timeout connect 7000;mode http;backend b;server a h:1 check weight 2",
            "global;defaults unnamed_defaults_1;mode http;timeout connect 7s;\
             backend b from unnamed_defaults_1;server a h:1 weight 2 check",
        ),
        (
            "frontend f;log-format x;option tcplog;option httplog",
            "frontend f;option tcplog;log-format x;option httplog",
        ),
        (
            "frontend f;errorloc302 503 /a;errorloc302 503 /b",
            "frontend f;errorloc302 503 /b",
        ),
        (
            "frontend f;errorfiles e 400;errorfile 503 /a",
            "frontend f;errorfile 503 /a;errorfiles e 400",
        ),
        (
            "global;setenv A 1;presetenv B 2;maxconn 1;maxconn 1",
            "global;presetenv B 2;setenv A 1;maxconn 1",
        ),
        (
            "frontend f;capture request header Host len 9;redirect scheme https;http-request deny;acl a src 1",
            "frontend f;acl a src 1;http-request deny;redirect scheme https;capture request header Host len 9",
        ),
        (
            "backend b;server-template t 2 h;server a h",
            "backend b;server a h;server-template t 2 h",
        ),
        (
            "global;stats socket /s;ssl-default-bind-ciphers A",
            "global;ssl-default-bind-ciphers A;stats socket /s",
        ),
        (
            "backend b;reqirep a b;reqadd c;rspdel d;srvtimeout 5;server a h",
            "backend b;server a h;reqirep a b;reqadd c;rspdel d;srvtimeout 5",
        ),
        ("global;tune.future 1;daemon", "global;daemon;tune.future 1"),
        (
            "frontend f;bind :1;global;daemon",
            "global;daemon;frontend f;bind :1",
        ),
        (
            "backend b;compression algo gzip;compression algo gzip deflate",
            "backend b;compression algo gzip deflate",
        ),
    ] {
        assert_eq!(found(original, rendered), "", "{original}");
    }
}

#[test]
fn a_lost_line_counts_unless_it_is_overridden() {
    check(
        &[
            (
                "frontend f;errorloc302 503 /a;errorloc302 504 /b",
                "frontend f;errorloc302 504 /b",
            ),
            ("global;maxconn 1;maxconn 2", "global;maxconn 2"),
            (
                "backend b;compression algo gzip;compression algo deflate",
                "backend b;compression algo deflate",
            ),
            (
                "backend b;http-request add-header a b;http-request add-header a b",
                "backend b;http-request add-header a b",
            ),
            ("backend b;future 1;future 2", "backend b;future 2"),
            (
                "backend b;server a h;backend b;server c h",
                "backend b;server c h",
            ),
            ("listen l :80;mode tcp", "listen l;mode tcp"),
            ("backend b", "backend b;backend c;mode tcp"),
        ],
        expect![[r#"
            Changed: line 2: errorloc302 503 /a
            FirstIsLost: line 2: maxconn 1 | line 3: maxconn 2
            Changed: line 2: compression algo gzip
            Changed: line 3: http-request add-header a b
            Changed: line 2: future 1
            SectionTwice: line 1: backend b | line 3: backend b
            Changed: line 1: listen l :80 | the API writes: listen l
            OnlyInApi: "#]],
    );
}

#[test]
fn a_moved_line_counts_unless_it_is_independent() {
    check(
        &[
            (
                "frontend f;option httplog;log-format x",
                "frontend f;log-format x;option httplog",
            ),
            (
                "global;setenv A 1;presetenv B \"$A\"",
                "global;presetenv B \"$A\";setenv A 1",
            ),
            (
                "global;node \"${A}\";setenv A 1",
                "global;setenv A 1;node \"${A}\"",
            ),
            (
                "frontend f;capture request header Host len 9;http-request capture path len 9",
                "frontend f;http-request capture path len 9;capture request header Host len 9",
            ),
            (
                "frontend f;errorfiles e;errorfile 503 /a",
                "frontend f;errorfile 503 /a;errorfiles e",
            ),
            (
                "backend b;errorloc 503 /a;errorfile 503 /b",
                "backend b;errorfile 503 /b;errorloc 503 /a",
            ),
            (
                "backend b;server a h;default-server weight 2",
                "backend b;default-server weight 2;server a h",
            ),
            (
                "backend b;http-request odd;http-request deny",
                "backend b;http-request deny;http-request odd",
            ),
            (
                "backend b;ignore-persist if a;force-persist if b",
                "backend b;force-persist if b;ignore-persist if a",
            ),
            (
                "backend b;balance first;server-template t 2 h;server a h",
                "backend b;balance first;server a h;server-template t 2 h",
            ),
            ("backend b;future x;mode tcp", "backend b;mode tcp;future x"),
            (
                "frontend f;bind :1 ssl crt a;global;crt-base /x",
                "global;crt-base /x;frontend f;bind :1 ssl crt a",
            ),
            (
                "backend b;mode tcp;defaults d",
                "defaults d;backend b;mode tcp",
            ),
        ],
        expect![[r#"
            OtherWinner: line 2: option httplog | line 3: log-format x
            Swapped: line 2: setenv A 1 | line 3: presetenv B "$A"
            Swapped: line 2: node "${A}" | line 3: setenv A 1
            Swapped: line 2: capture request header Host len 9 | line 3: http-request capture path len 9
            Swapped: line 2: errorfiles e | line 3: errorfile 503 /a
            OtherWinner: line 2: errorloc 503 /a | line 3: errorfile 503 /b
            LateDefaultServer: line 2: server a h | line 3: default-server weight 2
            Swapped: line 2: http-request odd | line 3: http-request deny
            Swapped: line 2: ignore-persist if a | line 3: force-persist if b
            Swapped: line 3: server-template t 2 h | line 4: server a h
            SwappedWithUnknown: line 2: future x | line 3: mode tcp
            LateGlobal: line 2: bind :1 ssl crt a | line 4: crt-base /x
            OtherDefaults: line 1: backend b | the API writes: backend b"#]],
    );
}

#[test]
fn a_line_must_stay_in_its_branch() {
    let nested = "global;.if A;.if B;daemon;.else;quiet;.endif;.endif";
    assert_eq!(found(nested, nested), "");
    check(
        &[
            (nested, &nested.replace('A', "C")),
            (nested, &nested.replace(".else;quiet", "quiet;.else")),
            (
                "frontend f;.if X;bind :1;.endif",
                "frontend f;bind :1;.if X;.endif",
            ),
            (
                "backend a;.if X;backend c;.endif;backend b",
                "backend a;.if X;backend b;backend c;.endif",
            ),
        ],
        expect![[r#"
            LosesCondition: line 4: daemon | line 6: quiet
            LosesCondition: line 6: quiet
            LosesCondition: line 3: bind :1
            GainsCondition: line 5: backend b"#]],
    );
}

#[test]
fn a_hazard_shows_what_differs_and_no_secret() {
    check(
        &[
            ("acme a;acme-vars a=1,\tb=2 # was b=3", "acme a"),
            (
                "backend b;stats auth u:left:right",
                "backend b;stats auth u:left",
            ),
            (
                "backend b;stats auth u:left",
                "backend b;stats auth u:other",
            ),
        ],
        expect![[r#"
            Changed: line 2: acme-vars (sensitive)
            Changed: line 2: stats auth (sensitive) | the API writes: stats auth (sensitive) | the API cuts the hidden value short at a `:`; use a value without one
            Changed: line 2: stats auth (sensitive) | the API writes: stats auth (sensitive) | the API changes the hidden value; use one of letters and digits"#]],
    );
}
