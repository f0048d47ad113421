//! A file is exported both ways, imported with no change, and built again on an empty node.

use terraform_provider_haproxy::config::{Document, meaning, verbatim, words};

use super::{Exported, SECRETS, TEMPLATE, export};
use crate::hand_written::{AS_SAVED, FILES, on_free_ports, running};
use crate::support::*;

/// A node that has nothing but what the API needs.
const EMPTY: &str = "global\n  stats socket {dir}/s.sock level admin\n";

/// A file without the differences that mean nothing, and that the file check does not know of: the
/// name that a bind gets from its address, and the order of servers that are chosen in turn.
fn comparable(text: &str) -> Document {
    let file = Document::parse(text);
    let mut plain = String::new();
    for section in file.sections() {
        let lines = verbatim::read(section).into_iter();
        let mut lines = Vec::from_iter(lines.map(|line| words::split(line).words));
        lines.retain(|line| !line.is_empty());
        for line in lines
            .iter_mut()
            .filter(|line| line.first() == Some(&"bind"))
        {
            if let Some(at) = line.windows(2).position(|pair| pair == ["name", line[1]]) {
                line.drain(at..at + 2);
            }
        }
        let inherited = file
            .defaults_of(section)
            .into_iter()
            .flat_map(|it| it.lines());
        let goes_by_position = inherited.chain(section.lines()).any(|line| {
            let is_in_turn = ["roundrobin", "leastconn", "random"]
                .iter()
                .any(|it| line.contains(it));
            words::has_keyword(line, "balance") && !is_in_turn
        });
        let is_server = |line: &Vec<&str>| line.first() == Some(&"server");
        for run in lines.chunk_by_mut(|one, next| is_server(one) && is_server(next)) {
            run.sort_by_key(|line| {
                (!goes_by_position && !line.contains(&"backup")).then(|| line.join(" "))
            });
        }
        plain.extend(lines.iter().map(|line| line.join(" ") + "\n"));
    }
    Document::parse(&plain)
}

/// Applies an export of `original`, without its `import` blocks, to a new node.
fn rebuild(exported: &Exported, original: &Bed) -> Result<Site> {
    let site = Site::with(Options {
        config: EMPTY.to_owned(),
        ..Options::default()
    })?;
    let [old_dir, new_dir] = [original, &site.bed].map(|bed| bed.dir().to_str().unwrap());
    for name in ["main.tf", SECRETS, TEMPLATE] {
        if let Ok(text) = std::fs::read_to_string(exported.tf.dir().join(name)) {
            let resources = text.split("\nimport {\n").next().unwrap();
            std::fs::write(
                site.tf.dir().join(name),
                resources.replace(old_dir, new_dir),
            )?;
        }
    }
    let context = |error: anyhow::Error| error.context(exported.hcl.clone());
    site.tf.apply().map_err(context)?;
    assert_eq!(site.tf.plan()?, [].into(), "{}", exported.hcl);

    let [before, after] = [original.file()?.replace(old_dir, new_dir), site.bed.file()?];
    let hazards = meaning::hazards(&comparable(&before), &comparable(&after));
    assert!(
        hazards.is_empty(),
        "{hazards:#?}\n{before}\n{}\n{after}",
        exported.hcl
    );
    Ok(site)
}

/// `observe` is asked of the original node and of each new one, which has the same ports, and must
/// get the same from all. It is given the original bed, for those ports. Gives the typed export.
///
/// `config` needs a `maxconn` in `global`, since HAProxy works out another one after a reload.
pub fn round_trip(config: String, observe: impl Fn(&Bed) -> Result<Vec<String>>) -> Result<String> {
    let site = Site::with(Options {
        config,
        ..Options::default()
    })?;
    let (file, expected) = (site.bed.file()?, (running(&site.bed)?, observe(&site.bed)?));
    let exports = [export(&site, &[])?, export(&site, &["--format", "text"])?];
    for exported in &exports {
        assert_eq!(exported.left_out(), [""; 0], "{}", exported.stderr);
        let template = std::fs::read_to_string(exported.tf.dir().join(TEMPLATE));
        assert!(!(template.unwrap_or_default() + &exported.hcl).contains("example-only"));
        exported.assert_imports_only();
    }
    assert_eq!(exports[1].hcl.matches("resource \"").count(), 1);
    assert_eq!(site.bed.file()?, file);

    site.bed.stop_haproxy()?;
    for exported in &exports {
        let rebuilt = rebuild(exported, &site.bed)?;
        assert_eq!(
            (running(&rebuilt.bed)?, observe(&site.bed)?),
            expected,
            "{}",
            exported.hcl
        );
    }
    let [typed, _] = exports;
    Ok(typed.hcl)
}

#[test]
fn hand_written_files_come_back_with_their_meaning() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    for ((file, _, _), save) in FILES.into_iter().zip(AS_SAVED.into_iter().cycle()) {
        let typed = round_trip(save(&on_free_ports(&format!("{file}\n"))), |_| {
            Ok(Vec::new())
        })?;
        assert_contains(&typed, &["resource \"haproxy_defaults\""]);
    }
    Ok(())
}

#[test]
fn what_typed_resources_would_change_comes_back_too() -> Result<()> {
    real_api_only!();
    cli_with!(ImportBlocks);
    let (zebra, ant) = (Machine::start("zebra")?, Machine::start("ant")?);
    let servers = |more: &str| {
        let line = |name, machine: &Machine| {
            format!("  server {name} 127.0.0.1:{} {more}\n", machine.port())
        };
        line("zebra", &zebra) + &line("ant", &ant)
    };
    let config = format!(
        r#"{EMPTY}  maxconn 500
  setenv GREETING "EOT ${{NOWHERE-%{{x}}}}"
defaults
  mode http
  timeout connect 2s
  timeout client 30s
  timeout server 30s
frontend www
  bind 127.0.0.1:{{port}}
  http-request track-sc0 src table zz_counts
  http-request deny if {{ path /staff }} !{{ http_auth(zz_staff) }}
  http-request return status 200 content-type text/plain string "${{GREETING}}" if {{ path /greeting }}
  use_backend %[path,word(1,/)]
frontend logged
  bind 127.0.0.1:{{port2}}
  option httplog
  log-format "%ci %{{+Q}}r"
frontend admin
  bind 127.0.0.1:{{port3}}
  acl local src 127.0.0.1
  stats uri /
  stats admin if local
backend guarded
  .if defined(NEVER)
  http-request deny
  .endif
  http-request return status 204
backend page
  stats uri /page
  stats auth ops:example-only:right
backend backups
{}backend first
  balance first
{}backend hashed
  balance uri
{}backend follower
  http-request cache-use zz_cache
  http-response cache-store zz_cache
  server a 127.0.0.1:9 track zz_checked/z
backend zz_checked
  server z 127.0.0.1:{} check
backend zz_counts
  stick-table type ip size 1k store http_req_cnt
cache zz_cache
  total-max-size 1
userlist zz_staff
  group admins
  user ops insecure-password example-only groups admins
"#,
        servers("backup"),
        servers("maxconn 9"),
        servers(""),
        zebra.port(),
    );
    // This is `ops:example-only:right`.
    let login = "Authorization: Basic b3BzOmV4YW1wbGUtb25seTpyaWdodA==\r\n";
    let typed = round_trip(config, |bed| {
        let paths = "/guarded /backups /first /hashed/1 /hashed/2 /hashed/3 /staff /greeting";
        let answer = |path| Ok(format!("{path} {:?}", http_get(bed.port(1), path)?));
        let answers: Vec<String> = paths.split(' ').map(answer).collect::<Result<_>>()?;
        assert_contains(
            &answers.concat(),
            &["/guarded (204", "/backups (200, \"zebra", "EOT %{x}"],
        );
        assert_contains(&exchange(bed.port(1), "/page", login)?, &["HTTP/1.1 200"]);
        Ok(answers)
    })?;
    for name in [
        "logged", "admin", "guarded", "page", "backups", "first", "hashed",
    ] {
        assert_contains(
            &typed,
            &[&format!("resource \"haproxy_configuration\" \"{name}\"")],
        );
    }
    assert_contains(
        &typed,
        &[
            "\"haproxy_frontend\" \"www\"",
            "\"haproxy_backend\" \"follower\"",
        ],
    );
    Ok(())
}
