//! Backends and the routes to them, for the tests in which requests change backends.

use super::support::*;

pub const UNHEALTHY: Option<&str> = Some("no healthy server");

/// A backend with a checked pool for each of these names and machines.
pub fn services(all: &[(&str, &Machine)], more: &str) -> String {
    let port = |(name, machine): &(&str, &Machine)| format!("{name} = {}, ", machine.port());
    format!(
        r#"locals {{
             services = {{ {} }}
           }}
           resource "haproxy_backend" "app" {{
             for_each = local.services
             name     = each.key
           }}
           resource "haproxy_servers" "web" {{
             for_each      = local.services
             parent_name   = haproxy_backend.app[each.key].name
             options       = {{ check = true, inter = 200 }}
             servers       = {{ web = {{ address = "127.0.0.1", port = each.value }} }}
             drain_timeout = "1s"
             {more}
           }}
           "#,
        String::from_iter(all.iter().map(port))
    )
}

/// A group of its own for each backend, with the beginnings of the paths that lead there.
pub fn groups(routes: &str) -> String {
    format!(
        r#"resource "haproxy_rules" "route" {{
             for_each    = {{ {routes} }}
             name        = each.key
             parent_name = "www"
             text        = "use_backend ${{haproxy_backend.app[each.key].name}} if {{ path_beg ${{each.value}} }}"
           }}"#
    )
}

/// The same as entries of a map. The backends' names begin with `prefix`, which the values lack.
pub fn entries(prefix: &str, routes: &str) -> String {
    format!(
        r#"resource "haproxy_map" "paths" {{
             name = "paths.map"
           }}
           resource "haproxy_rules" "route" {{
             name        = "route"
             parent_name = "www"
             use_backend = [{{ name = "{prefix}%[path,map_beg(${{haproxy_map.paths.path}})]" }}]
           }}
           resource "haproxy_map_entry" "route" {{
             for_each = {{ {routes} }}
             map      = haproxy_map.paths.name
             key      = each.value
             value    = trimprefix(haproxy_backend.app["{prefix}${{each.key}}"].name, "{prefix}")
           }}"#
    )
}

/// The machines `old` and `new`, and one that has stopped.
pub fn machines() -> Result<[Machine; 3]> {
    let dead = Machine::start("dead").inspect(Machine::stop)?;
    Ok([Machine::start("old")?, Machine::start("new")?, dead])
}

/// A site whose default is the service `site`, with more lines in its frontend.
pub fn site_with_default(machine: &Machine, lines: &str) -> Result<Site> {
    let backend = format!("backend site\n  server a 127.0.0.1:{}\n", machine.port());
    let edge = EDGE.replace(
        "default_backend nothing",
        &format!("{lines}default_backend site"),
    );
    Site::start(&format!("{edge}{backend}"))
}

pub fn text_group(name: &str, parent: &str, text: &str, after: &str) -> String {
    format!(
        "resource \"haproxy_rules\" \"{name}\" {{\n name = \"{name}\"\n {parent}\n text = \"{text}\"\n depends_on = [{after}]\n}}\n"
    )
}

pub fn in_www(name: &str, text: &str, after: &str) -> String {
    text_group(name, "parent_name = \"www\"", text, after)
}

/// A text with a `listen` section of this name on the site's first port, whose server is `machine`.
pub fn listen_text(
    site: &Site,
    (name, machine): (&str, &Machine),
    lines: &str,
    more: &str,
) -> String {
    let (port, machine) = (site.bed.port(1), machine.port());
    let text =
        format!("listen {name}\n bind 127.0.0.1:{port}\n server a 127.0.0.1:{machine}\n{lines}");
    crate::configuration::configuration(&text, more)
}
