//! The API rewrites a whole file with its first change. That must not change what the file means.

use crate::support::*;

/// Each file, and a section of it that takes a server.
pub const FILES: [(&str, &str, &str); 6] = [
    (
        include_str!("../hand-written/host-routing.cfg"),
        "backend",
        "shop",
    ),
    (
        include_str!("../hand-written/kube-api.cfg"),
        "backend",
        "kube_masters",
    ),
    (
        include_str!("../hand-written/postgres-listen.cfg"),
        "listen",
        "pg_read",
    ),
    (
        include_str!("../hand-written/rate-limit.cfg"),
        "backend",
        "api",
    ),
    (
        include_str!("../hand-written/small-site.cfg"),
        "backend",
        "app",
    ),
    (
        include_str!("../hand-written/two-defaults.cfg"),
        "listen",
        "amqp",
    ),
];

/// As it is, with CRLF, and with tabs and empty lines.
pub const AS_SAVED: [fn(&str) -> String; 3] = [
    str::to_owned,
    |text| text.replace('\n', "\r\n") + "\r\n",
    |text| text.replace("    ", "\t").replace('\n', "\n\n"),
];

/// Moves the file's own ports, all from 20000 to 21999, to free ones.
pub fn on_free_ports(file: &str) -> String {
    regex_lite::Regex::new(r":(2[01]\d{3})\b")
        .unwrap()
        .replace_all(file, ":{port$1}")
        .into_owned()
}

/// What HAProxy says that each proxy and server is.
pub fn running(bed: &Bed) -> Result<Vec<String>> {
    let stats = bed.command("show stat")?;
    let mut rows = stats
        .lines()
        .filter(|line| !line.is_empty())
        .map(|line| line.trim_start_matches("# ").split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let columns = [
        "pxname",
        "svname",
        "slim",
        "qlimit",
        "addr",
        "cookie",
        "mode",
        "algo",
        "check_rise",
        "check_fall",
        "uweight",
    ];
    let columns = columns.map(|name| header.iter().position(|column| *column == name).unwrap());
    let mut rows: Vec<_> = rows
        .filter(|row| row[1] != "new")
        .map(|row| {
            columns
                .map(|at| {
                    if row[1] == "BACKEND" && header[at] == "uweight" {
                        ""
                    } else {
                        row[at]
                    }
                })
                .join(",")
        })
        .collect();
    rows.sort();
    Ok(rows)
}

#[test]
fn ordinary_files_take_a_server_and_keep_their_effect() -> Result<()> {
    real_api_only!();
    for ((file, parent_type, parent), save) in FILES
        .into_iter()
        .flat_map(|file| AS_SAVED.map(|save| (file, save)))
    {
        let site = Site::with(Options {
            config: save(&on_free_ports(&format!("{file}\n"))),
            ..Options::default()
        })?;
        let before = running(&site.bed)?;
        site.apply(
            server("new", 9, &format!("parent_type = \"{parent_type}\"")).replace("shop", parent),
        )?;
        assert!(site.running(parent)?.contains("new"));
        assert_eq!(running(&site.bed)?, before);
    }
    Ok(())
}

#[test]
fn a_file_whose_meaning_would_change_is_refused_untouched() -> Result<()> {
    real_api_only!();
    let cases: [(&str, &[&str]); 4] = [
        (
            "frontend f\n  bind 127.0.0.1:{port2}\n  option httplog\n  log-format %ci\n",
            &["Keep only the last", ": option httplog", ": log-format %ci"],
        ),
        (
            "frontend f\n  bind 127.0.0.1:{port2}\n  .if defined(NEVER)\n  bind 127.0.0.1:{port3}\n  .endif\n",
            &["would always apply"],
        ),
        (
            "backend b\n  server s 127.0.0.1:9\n  default-server weight 20\n",
            &["In backend \"b\"", ": default-server weight 20"],
        ),
        (
            "frontend f\n  bind 127.0.0.1:{port2}\n  stats auth ops:hunter2:x\n",
            &["drop or change", "stats auth (sensitive)"],
        ),
    ];
    for (sections, phrases) in cases {
        let site = Site::start(&format!("{SHOP}{sections}"))?;
        let before = site.bed.file()?;
        let output = site.refused(server("a", 9, ""))?;
        assert_contains(&output, phrases);
        assert!(!output.contains("hunter2"));
        assert_eq!(
            (site.bed.file()?, site.bed.api().open_transactions()?),
            (before, 0)
        );
    }
    Ok(())
}

#[test]
fn a_listen_section_can_be_looked_up() -> Result<()> {
    real_api_only!();
    let site = Site::start(
        "listen web\n  bind 127.0.0.1:{port} name public\n  server z 127.0.0.1:9\n  server a 127.0.0.1:9\n\
         listen db\n  mode tcp\n  bind 127.0.0.1:{port2}\n",
    )?;
    let lookup = |name| format!("data \"haproxy_listen\" \"{name}\" {{ name = \"{name}\" }}\n");
    site.apply(lookup("web") + &lookup("db"))?;
    let state = site.tf.state()?;
    let web = json!({"id": "web", "name": "web", "mode": "http", "servers": ["z", "a"], "binds": ["public"], "out_of_sync_nodes": []});
    assert_eq!(state["data.haproxy_listen.web"], web);
    assert_eq!(state["data.haproxy_listen.db"]["mode"], "tcp");
    assert_contains(&site.refused(lookup("wbe"))?, &["HAProxy listen not found"]);
    Ok(())
}

#[test]
fn reading_a_ring_adds_no_setting_to_it() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!(
        "ring old\n  maxlen 600\nring bare\n  size 32768\n{SHOP}"
    ))?;
    // The backend's list is written after the new ring has been read back.
    site.apply(
        r#"
        data "haproxy_ring" "old" { name = "old" }
        data "haproxy_ring" "bare" { name = "bare" }
        resource "haproxy_ring" "new" {
          name   = "new"
          maxlen = data.haproxy_ring.old.maxlen
        }
        resource "haproxy_backend" "new" {
          name        = "after-${data.haproxy_ring.old.name}"
          log_targets = [{ nolog = true }]
        }
        "#,
    )?;
    assert_contains(
        &site.bed.command("show events")?,
        &[" old ", " bare ", " new "],
    );
    let file = site.bed.file()?;
    assert_eq!(
        [
            file.matches("maxlen").count(),
            file.matches("  size").count()
        ],
        [2, 1],
        "{file}"
    );
    site.assert_plan(&[]);
    Ok(())
}
