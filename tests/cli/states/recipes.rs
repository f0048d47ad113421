//! What each fixture of the next release holds.

use std::ops::Range;

use super::fixture::Terms;
use crate::lifecycle::cases::{ALWAYS, CASES, Case};
use crate::storage::authority::{Authority, Issued};
use crate::support::*;

pub struct Recipe {
    pub terms: Terms,
    pub cases: Vec<&'static Case>,
    /// Sections that it needs, besides those of the cases.
    pub sections: &'static str,
    pub configuration: String,
    /// Replacements in the file of a second node, after the apply. With none there is only one
    /// node.
    pub deviations: &'static [(&'static str, &'static str)],
}

/// Each case goes to the first of these throughout which it exists.
const GROUPS: [Range<(u32, u32)>; 4] = [
    ALWAYS,
    ALWAYS.start..(3, 3),
    (3, 2)..ALWAYS.end,
    (3, 4)..ALWAYS.end,
];

impl Recipe {
    fn new(versions: Range<(u32, u32)>) -> Recipe {
        let terms = Terms {
            versions,
            write_only: false,
            repairs: Vec::new(),
            probes: Vec::new(),
            lines: Vec::new(),
        };
        Recipe {
            terms,
            cases: Vec::new(),
            sections: "",
            configuration: String::new(),
            deviations: &[],
        }
    }

    /// The lifecycle cases of one of `GROUPS`, with all their attributes set.
    fn of_cases(group: usize) -> Recipe {
        let group_of = |case: &Case| {
            GROUPS
                .iter()
                .position(|it| case.since <= it.start && it.end <= case.until)
        };
        let mut recipe = Recipe::new(GROUPS[group].clone());
        // The cases' sections take the ports up to 4, and `SECURE` takes the first.
        let mut port = 4;
        for case in CASES.iter().filter(|case| group_of(case) == Some(group)) {
            port += usize::from(case.required.contains("{port}"));
            let numbered = |text: &str| text.replace("{port}", &format!("{{port{port}}}"));
            recipe.add(
                &numbered(&case.resource(2 * case.updates.len())),
                case.probe.as_slice(),
            );
            recipe.terms.lines.push(numbered(case.line));
            recipe.cases.push(case);
        }
        recipe
    }

    fn add(&mut self, hcl: &str, probes: &[(&str, &str)]) {
        self.configuration += hcl;
        self.terms.probes.extend(
            probes
                .iter()
                .map(|(command, sign)| (command.to_string(), sign.to_string())),
        );
    }

    /// Serves `haproxy_certificate.it`, so that the running HAProxy holds it.
    fn add_certificate(&mut self, hcl: impl Fn(&Issued) -> String) -> Result<()> {
        let issued = Authority::new()?.issue("throwaway.example.test", 2090)?;
        self.add(
            &format!(
                "# A throwaway key, which protects nothing.\n{}",
                hcl(&issued)
            ),
            &[],
        );
        self.add(SECURE, &[("show ssl cert", "/ssl/throwaway.pem")]);
        Ok(())
    }
}

const SECURE: &str = r#"resource "haproxy_frontend" "secure" {
  name = "secure"
  from = "base"
}
resource "haproxy_bind" "secure" {
  name = "secure"
  parent_name = haproxy_frontend.secure.name
  address = "127.0.0.1"
  port = {port1}
  ssl = true
  ssl_certificate = haproxy_certificate.it.path
}
"#;

/// The types that the lifecycle table lacks. The rules make HAProxy load the stored files.
const OTHER_TYPES: &str = r#"resource "haproxy_global" "it" {
  maxconn = 777
}
resource "haproxy_servers" "it" {
  parent_name = "pooled"
  servers = {
    one = { address = "127.0.0.1", port = 9 }
    two = { address = "127.0.0.1", port = 9, weight = 2 }
  }
}
resource "haproxy_file" "it" {
  name = "blocked.txt"
  content = "/blocked\n"
}
resource "haproxy_map" "it" {
  name = "own.map"
  entries = { "/a" = "two words" }
}
resource "haproxy_map" "ordered" {
  name = "ordered.map"
  ordered_entries = [{ key = "/b", value = "first" }, { key = "/a", value = "second" }]
}
resource "haproxy_map" "shared" {
  name = "shared.map"
}
resource "haproxy_map_entry" "it" {
  map = haproxy_map.shared.name
  key = "/c"
  value = "mine"
}
resource "haproxy_rules" "stored" {
  name = "stored"
  parent_name = haproxy_frontend.secure.name
  acls = [{ name = "blocked", criterion = "url", value = "-f ${haproxy_file.it.path}" }]
  http_request = [
    for map in [haproxy_map.it, haproxy_map.ordered, haproxy_map.shared] :
    { type = "add-header", hdr_name = "X-Found", hdr_format = "%[path,map(${map.path})]" }
  ]
}
"#;

pub fn any_version() -> Result<Recipe> {
    let mut recipe = Recipe {
        sections: "backend pooled\n",
        ..Recipe::of_cases(0)
    };
    recipe.add_certificate(|issued| issued.resource("it", "throwaway.pem"))?;
    let probes = [
        ("show stat", "\npooled,two,"),
        ("show acl", "/general/blocked.txt"),
        ("show map {dir}/maps/own.map", " /a two words\n"),
        ("show map {dir}/maps/ordered.map", " /b first\n"),
        ("show map {dir}/maps/shared.map", " /c mine\n"),
    ];
    recipe.add(OTHER_TYPES, &probes);
    Ok(recipe)
}

pub fn before_3_3() -> Result<Recipe> {
    Ok(Recipe::of_cases(1))
}

pub fn from_3_2() -> Result<Recipe> {
    Ok(Recipe::of_cases(2))
}

pub fn from_3_4() -> Result<Recipe> {
    Ok(Recipe::of_cases(3))
}

const USER: &str = r#"resource "haproxy_user" "it" {
  username = "ops"
  userlist = "staff"
  password_wo = "throwaway password"
  password_wo_version = 1
}
"#;

pub fn write_only() -> Result<Recipe> {
    let mut recipe = Recipe {
        sections: "userlist staff\n",
        ..Recipe::new(ALWAYS)
    };
    recipe.terms.write_only = true;
    recipe.add_certificate(|issued| {
        format!(
            "resource \"haproxy_certificate\" \"it\" {{\nname = \"throwaway.pem\"\ncertificate = {:?}\n\
             private_key_wo = {:?}\nprivate_key_wo_version = 1\n}}\n",
            issued.chain(),
            issued.key
        )
    })?;
    recipe.add(USER, &[]);
    recipe.terms.lines.push("  user ops ".to_owned());
    Ok(recipe)
}

const TEXT: &str = r#"resource "haproxy_configuration" "as_text" {
  name = "as_text"
  text = "backend written\n  stats scope .\n  server one 127.0.0.1:9\n"
}
resource "haproxy_configuration" "as_map" {
  name = "as_map"
  sections = { "listen mapped" = ".if 1\nserver two 127.0.0.1:9\n.endif" }
}
"#;

pub fn text() -> Result<Recipe> {
    let mut recipe = Recipe::new(ALWAYS);
    let probes = [
        ("show stat", "\nwritten,one,"),
        ("show stat", "\nmapped,two,"),
    ];
    recipe.add(TEXT, &probes);
    Ok(recipe)
}

const SLOTS: &str = r#"resource "haproxy_servers" "slotted" {
  parent_name = "shop"
  slots = 3
  servers = { one = { address = "127.0.0.1", port = 9 } }
}
resource "haproxy_rules" "written" {
  name = "written"
  parent_type = "backend"
  parent_name = "shop"
  priority = 10
  text = "acl mine path /mine\nhttp-request deny if mine"
}
resource "haproxy_backend" "extended" {
  name = "extended"
  extra_lines = ["stats scope ."]
}
"#;

/// Slots, and the two other attributes that are HAProxy's own language.
pub fn slots_and_lines() -> Result<Recipe> {
    let mut recipe = Recipe {
        sections: "backend shop\n",
        ..Recipe::new(ALWAYS)
    };
    let probes = [
        ("show stat", "\nshop,slot3,"),
        ("show stat", "\nextended,BACKEND,"),
        ("show acl", "acl 'path' file"),
    ];
    recipe.add(SLOTS, &probes);
    Ok(recipe)
}

const TWO_NODES: &str = r#"provider "haproxy" {
  urls = ["{url1}", "{url2}"]
}
resource "haproxy_rules" "other_value" {
  name = "guard"
  parent_type = "backend"
  parent_name = "shop"
  acls = [{ name = "mine", criterion = "path", value = "/mine" }]
}
"#;

pub fn two_nodes() -> Result<Recipe> {
    let deviations = &[
        ("server lacking 127.0.0.1:9", ""),
        ("weight 10", "weight 3"),
        ("acl mine path ", "acl mine url "),
    ];
    let mut recipe = Recipe {
        sections: "backend shop\n",
        deviations,
        ..Recipe::new(ALWAYS)
    };
    recipe.add(TWO_NODES, &[("show acl", "acl 'path' file")]);
    recipe.add(
        &server("alike", 9, "weight = 1"),
        &[("show stat", "\nshop,alike,")],
    );
    recipe.add(
        &server("lacking", 9, ""),
        &[("show stat", "\nshop,lacking,")],
    );
    recipe.add(
        &server("other_value", 9, "weight = 10"),
        &[("get weight shop/other_value", "10 (initial")],
    );
    let repairs = [
        "haproxy_rules.other_value",
        "haproxy_server.lacking",
        "haproxy_server.other_value",
    ];
    recipe.terms.repairs = repairs.map(str::to_owned).into();
    Ok(recipe)
}
