//! One case for each resource that stands for lines of the file.

use std::ops::Range;

/// In its texts, `{port}` stands for a free port and `{dir}` for the bed's folder.
pub struct Case {
    /// The type, without `haproxy_`.
    pub kind: &'static str,
    /// The oldest API and HAProxy that have it.
    pub since: (u32, u32),
    /// The first that do not have it any more.
    pub until: (u32, u32),
    /// The stand-in can run it.
    pub basic: bool,
    /// Sections that it needs.
    pub parents: &'static str,
    /// The arguments that name it, as a data source takes them too.
    pub identity: &'static str,
    /// Its other required arguments.
    pub required: &'static str,
    pub import_id: &'static str,
    /// The start of its first line in the file. One that is not indented starts a section.
    pub line: &'static str,
    /// An attribute or a block with two values, and what each puts in the file.
    pub updates: &'static [(&'static str, [(&'static str, &'static str); 2])],
    /// A runtime command, and what it prints while the object exists.
    pub probe: Option<(&'static str, &'static str)>,
}

/// The versions of a kind that every API and HAProxy has.
pub const ALWAYS: Range<(u32, u32)> = (2, 6)..(99, 0);

const SECTION: Case = Case {
    kind: "",
    since: ALWAYS.start,
    until: ALWAYS.end,
    basic: false,
    parents: "",
    identity: "name = \"it\"",
    required: "",
    import_id: "it",
    line: "",
    updates: &[],
    probe: None,
};

pub const CASES: &[Case] = &[
    Case {
        kind: "server",
        basic: true,
        parents: "backend shop\n",
        identity: "name = \"it\"\nparent_name = \"shop\"",
        required: "address = \"127.0.0.1\"",
        import_id: "backend/shop/it",
        line: "  server it ",
        updates: &[
            ("port =", [("81", ":81"), ("82", ":82")]),
            ("weight =", [("0", "weight 0"), ("20", "weight 20")]),
            (
                "inter =",
                [("\"1500ms\"", "inter 1500ms"), ("\"3s\"", "inter 3s")],
            ),
            (
                "options =",
                [
                    ("{ pool_max_conn = 20 }", "pool-max-conn 20"),
                    ("{ redir = \"/a#b\" }", "redir '/a#b'"),
                ],
            ),
        ],
        probe: Some(("show stat", "\nshop,it,")),
        ..SECTION
    },
    Case {
        kind: "bind",
        basic: true,
        parents: "frontend door\n  option socket-stats\n  bind 127.0.0.1:{port2}\n",
        identity: "name = \"it\"\nparent_name = \"door\"",
        required: "address = \"127.0.0.1\"\nport = {port}",
        import_id: "frontend/door/it",
        line: "  bind 127.0.0.1:{port} name it",
        updates: &[
            ("maxconn =", [("10", "maxconn 10"), ("20", "maxconn 20")]),
            (
                "tcp_user_timeout =",
                [("\"5s\"", "tcp-ut 5s"), ("\"6s\"", "tcp-ut 6s")],
            ),
        ],
        probe: Some(("show stat", "\ndoor,it,")),
        ..SECTION
    },
    Case {
        kind: "backend",
        basic: true,
        identity: "name = \"back\"",
        required: "from = \"base\"",
        import_id: "back",
        line: "backend back from base",
        updates: &[
            (
                "mode =",
                [("\"tcp\"", "mode tcp"), ("\"http\"", "mode http")],
            ),
            (
                "description =",
                [
                    ("\"one\"", "description one"),
                    ("\"it's #2\"", "description 'it'\\''s #2'"),
                ],
            ),
            (
                "balance",
                [
                    ("{ algorithm = \"first\" }", "balance first"),
                    ("{ algorithm = \"leastconn\" }", "balance leastconn"),
                ],
            ),
        ],
        probe: Some(("show stat", "\nback,BACKEND,")),
        ..SECTION
    },
    Case {
        kind: "frontend",
        basic: true,
        parents: "backend one\nbackend two\n",
        required: "from = \"base\"",
        line: "frontend it from base",
        updates: &[
            (
                "default_backend =",
                [
                    ("\"one\"", "default_backend one"),
                    ("\"two\"", "default_backend two"),
                ],
            ),
            ("maxconn =", [("11", "maxconn 11"), ("22", "maxconn 22")]),
        ],
        probe: Some(("show stat", "\nit,FRONTEND,")),
        ..SECTION
    },
    Case {
        kind: "rules",
        parents: "frontend routed\n  bind 127.0.0.1:{port3}\n",
        identity: "name = \"it\"\nparent_name = \"routed\"",
        required: "acls = [{ name = \"mine\", criterion = \"path\", value = \"/mine\" }]",
        import_id: "frontend/routed/it",
        line: "  acl mine ",
        updates: &[(
            "http_request =",
            [
                ("[{ type = \"deny\" }]", "http-request deny"),
                ("[{ type = \"allow\" }]", "http-request allow"),
            ],
        )],
        probe: Some(("show acl", "acl 'path' file")),
        ..SECTION
    },
    Case {
        kind: "acl",
        parents: "backend guarded\n",
        identity: "name = \"it\"\nparent_type = \"backend\"\nparent_name = \"guarded\"",
        required: "criterion = \"src\"",
        import_id: "backend/guarded/it",
        line: "  acl it src",
        updates: &[(
            "value =",
            [
                ("\"127.0.0.1\"", "src 127.0.0.1"),
                ("\"127.0.0.2 127.0.0.3\"", "src 127.0.0.2 127.0.0.3"),
            ],
        )],
        probe: Some(("show acl", "acl 'src' file")),
        ..SECTION
    },
    Case {
        kind: "defaults",
        identity: "name = \"common\"",
        import_id: "common",
        line: "defaults common",
        updates: &[
            (
                "connect_timeout =",
                [
                    ("\"1s\"", "timeout connect 1"),
                    ("\"2s\"", "timeout connect 2"),
                ],
            ),
            (
                "log_targets =",
                [
                    ("[{ global = true }]", "log global"),
                    (
                        "[{ address = \"stdout\", facility = \"local0\" }]",
                        "log stdout local0",
                    ),
                ],
            ),
        ],
        ..SECTION
    },
    Case {
        kind: "acme",
        since: (3, 2),
        required: "directory = \"https://127.0.0.1:1/directory\"\naccount_key = \"{dir}/key.pem\"",
        line: "acme it",
        updates: &[(
            "contact =",
            [
                ("\"a@example.test\"", "contact a@"),
                ("\"b@example.test\"", "contact b@"),
            ],
        )],
        ..SECTION
    },
    Case {
        kind: "cache",
        required: "total_max_size = 1",
        line: "cache it",
        updates: &[(
            "max_age =",
            [("\"10s\"", "max-age 10"), ("\"1m\"", "max-age 60")],
        )],
        probe: Some(("show cache", ": it ")),
        ..SECTION
    },
    Case {
        kind: "crt_store",
        since: (3, 0),
        line: "crt-store it",
        updates: &[(
            "crt_base =",
            [("\"/a\"", "crt-base /a"), ("\"/b\"", "crt-base /b")],
        )],
        ..SECTION
    },
    Case {
        kind: "crt_load",
        since: (3, 2),
        parents: "crt-store store\n  crt-base {dir}\n  key-base {dir}\n",
        identity: "certificate = \"site.pem\"\nparent_name = \"store\"",
        import_id: "crt_store/store/site.pem",
        line: "  load crt site.pem",
        updates: &[(
            "alias =",
            [("\"one\"", "alias one"), ("\"two\"", "alias two")],
        )],
        probe: Some(("show ssl cert", "@store/")),
        ..SECTION
    },
    Case {
        kind: "fcgi_app",
        required: "docroot = \"/srv\"",
        line: "fcgi-app it",
        updates: &[(
            "index =",
            [("\"a.php\"", "index a.php"), ("\"b.php\"", "index b.php")],
        )],
        ..SECTION
    },
    Case {
        kind: "healthcheck",
        since: (3, 4),
        required: "type = \"httpchk\"\nhttpchk_params = { method = \"GET\", uri = \"/\" }",
        line: "healthcheck it",
        updates: &[(
            "http_checks =",
            [
                ("[{ type = \"send\", uri = \"/a\" }]", "uri /a"),
                ("[{ type = \"send\", uri = \"/b\" }]", "uri /b"),
            ],
        )],
        ..SECTION
    },
    Case {
        kind: "http_errors",
        required: "error_files = [{ code = 503, file = \"{dir}/503.http\" }]",
        line: "http-errors it",
        ..SECTION
    },
    Case {
        kind: "log_forward",
        identity: "name = \"forward\"",
        import_id: "forward",
        line: "log-forward forward",
        updates: &[("maxconn =", [("5", "maxconn 5"), ("6", "maxconn 6")])],
        ..SECTION
    },
    Case {
        kind: "dgram_bind",
        parents: "log-forward relay\n  log stdout local0\n",
        identity: "name = \"it\"\nparent_name = \"relay\"",
        required: "address = \"127.0.0.1\"\nport = {port}",
        import_id: "log_forward/relay/it",
        line: "  dgram-bind ",
        ..SECTION
    },
    Case {
        kind: "log_profile",
        since: (3, 1),
        line: "log-profile it",
        updates: &[(
            "log_tag =",
            [("\"a\"", "log-tag a"), ("\"b\"", "log-tag b")],
        )],
        ..SECTION
    },
    Case {
        kind: "mailers",
        line: "mailers it",
        updates: &[(
            "timeout =",
            [("\"1s\"", "timeout mail 1"), ("\"2s\"", "timeout mail 2")],
        )],
        ..SECTION
    },
    Case {
        kind: "mailer",
        parents: "mailers post\n",
        identity: "name = \"it\"\nparent_name = \"post\"",
        required: "address = \"127.0.0.1\"\nport = 25",
        import_id: "mailers/post/it",
        line: "  mailer it 127.0.0.1:25",
        ..SECTION
    },
    Case {
        kind: "peers",
        identity: "name = \"group\"",
        import_id: "group",
        line: "peers group",
        updates: &[(
            "default_server =",
            [
                ("{ maxconn = 5 }", "maxconn 5"),
                ("{ maxconn = 6 }", "maxconn 6"),
            ],
        )],
        ..SECTION
    },
    Case {
        kind: "peer",
        parents: "peers pair\n  peer here 127.0.0.1:{port4}\n  table kept type ip size 1k\n",
        identity: "name = \"it\"\nparent_name = \"pair\"",
        required: "address = \"127.0.0.1\"\nport = 9",
        import_id: "peers/pair/it",
        line: "  peer it 127.0.0.1:9",
        probe: Some(("show peers pair", "id=it(")),
        ..SECTION
    },
    Case {
        kind: "table",
        identity: "name = \"it\"\nparent_name = \"pair\"",
        required: "type = \"ip\"\nsize = \"1k\"",
        import_id: "peers/pair/it",
        line: "  table it ",
        updates: &[(
            "store =",
            [
                ("\"gpc0\"", "store gpc0"),
                ("\"conn_cur\"", "store conn_cur"),
            ],
        )],
        probe: Some(("show table", "pair/it,")),
        ..SECTION
    },
    Case {
        kind: "program",
        until: (3, 3),
        // HAProxy exits when a program does, so this one is never started.
        required: "command = \"true\"\nstart_on_reload = false",
        line: "program it",

        ..SECTION
    },
    Case {
        kind: "resolvers",
        identity: "name = \"names\"",
        import_id: "names",
        line: "resolvers names",
        updates: &[(
            "hold_valid =",
            [("\"1s\"", "hold valid 1"), ("\"2s\"", "hold valid 2")],
        )],
        probe: Some(("show resolvers", "section names\n")),
        ..SECTION
    },
    Case {
        kind: "nameserver",
        parents: "resolvers dns\n",
        identity: "name = \"it\"\nresolver = \"dns\"",
        required: "address = \"127.0.0.1\"\nport = {port}",
        import_id: "resolvers/dns/it",
        line: "  nameserver it ",
        probe: Some(("show resolvers", "nameserver it:")),
        ..SECTION
    },
    Case {
        kind: "ring",
        identity: "name = \"buffer\"",
        import_id: "buffer",
        line: "ring buffer",
        updates: &[("maxlen =", [("500", "maxlen 500"), ("600", "maxlen 600")])],
        probe: Some(("show events", " buffer ")),
        ..SECTION
    },
    Case {
        kind: "server_template",
        parents: "backend found\n",
        identity: "prefix = \"it\"\nbackend = \"found\"",
        required: "fqdn = \"127.0.0.1\"\nnum_or_range = \"2\"\nport = 9",
        import_id: "backend/found/it",
        line: "  server-template it 2 ",
        updates: &[("weight =", [("3", "weight 3"), ("4", "weight 4")])],
        probe: Some(("show stat", "\nfound,it2,")),
        ..SECTION
    },
    Case {
        kind: "traces",
        since: (3, 1),
        identity: "",
        required: "entries = [{ trace = \"h1 sink buf0\" }]",
        import_id: "traces",
        line: "traces",
        ..SECTION
    },
    Case {
        kind: "userlist",
        line: "userlist it",
        ..SECTION
    },
    Case {
        kind: "user",
        parents: "userlist staff\n  group one\n  group two\n  user ann insecure-password x\n  user bob insecure-password x\n",
        identity: "username = \"it\"\nuserlist = \"staff\"",
        required: "password = \"open sesame\"",
        import_id: "userlist/staff/it",
        line: "  user it insecure-password 'open sesame'",
        updates: &[(
            "groups =",
            [("\"one\"", "groups one"), ("\"one,two\"", "groups one,two")],
        )],
        ..SECTION
    },
    Case {
        kind: "group",
        identity: "name = \"it\"\nuserlist = \"staff\"",
        import_id: "userlist/staff/it",
        line: "  group it",
        updates: &[(
            "users =",
            [("\"ann\"", "users ann"), ("\"ann,bob\"", "users ann,bob")],
        )],
        ..SECTION
    },
];
