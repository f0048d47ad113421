//! A text's routes never lead to a backend that still lacks other resources' servers or guards.

use super::support::*;

const TWO_APPLIES: Option<&str> = Some("change the routes in the next apply");

/// A text with these `routes` in its frontend, and an empty backend for each name, which a pool
/// fills and a group guards.
fn edge(site: &Site, routes: &str, all: &[(&str, &Machine)]) -> String {
    let port = |(name, machine): &(&str, &Machine)| format!("{name} = {}, ", machine.port());
    format!(
        r#"locals {{
             services = {{ {} }}
           }}
           resource "haproxy_configuration" "edge" {{
             name = "edge"
             text = <<-EOT
               frontend shop
                 bind 127.0.0.1:{}
                 {routes}
               %{{ for name, _ in local.services }}
               backend ${{name}}
               %{{ endfor }}
             EOT
           }}
           resource "haproxy_servers" "web" {{
             for_each      = local.services
             parent_name   = each.key
             options       = {{ check = true, inter = 200 }}
             servers       = {{ web = {{ address = "127.0.0.1", port = each.value }} }}
             drain_timeout = "1s"
             depends_on    = [haproxy_configuration.edge]
           }}
           resource "haproxy_rules" "guard" {{
             for_each    = local.services
             name        = "guard"
             parent_type = "backend"
             parent_name = each.key
             text        = "http-request deny if {{ path_end /admin }}"
             depends_on  = [haproxy_configuration.edge, haproxy_servers.web]
           }}"#,
        String::from_iter(all.iter().map(port)),
        site.bed.port(1)
    )
}

fn site() -> Result<Site> {
    Site::start(&EDGE.replace("{port}", "{port2}"))
}

#[test]
fn a_text_turns_to_a_backend_only_after_an_apply_has_filled_it() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, old, new) = (site()?, Machine::start("old")?, Machine::start("new")?);
    let both = [("blue", &old), ("green", &new)];
    let hcl = |live, all| edge(&site, &format!("default_backend {live}"), all);
    site.apply(hcl("blue", &both[..1]))?;
    let steps = [
        (hcl("green", &both), TWO_APPLIES),
        (hcl("blue", &both), None),
        (hcl("green", &both), None),
        (hcl("green", &both[1..]), None),
    ];
    assert_turns_to_new(&site, "/", &steps)
}

#[test]
fn a_new_backend_of_a_text_is_closed_until_it_has_its_guard() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, shop, blog) = (site()?, Machine::start("shop")?, Machine::start("blog")?);
    let both = [("shop_app", &shop), ("blog", &blog)];
    let to_shop = "use_backend shop_app if { path_beg /shop }";
    site.apply(edge(&site, to_shop, &both[..1]))?;
    let routes = format!("{to_shop}\nuse_backend blog if {{ path_beg /blog }}");
    let answers = answers_during(site.bed.port(1), &["/blog/admin"], || {
        without_loss(&site, "/shop", || site.apply(edge(&site, &routes, &both))).map(drop)
    })?;
    assert!(!answers.contains(&"/blog/admin blog".into()), "{answers:?}");
    let statuses = ["/blog", "/blog/admin"].map(|it| status(&site, it));
    assert_eq!(statuses, [200, 403]);
    assert_converged(&site);

    // The plan must not take the pool and the guard, which go too, for another owner's.
    site.tf.write(edge(&site, to_shop, &both[..1]))?;
    let plan = site.tf.run(&["plan"])?.text;
    assert!(
        plan.contains("2 to destroy") && !plan.contains("Warning"),
        "{plan}"
    );
    without_loss(&site, "/shop", || apply_with(&site, &[]))?;
    assert!(!site.bed.file()?.contains("blog"));
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_backend_resource_goes_in_the_apply_that_takes_its_route_out_of_a_text() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, machine) = (site()?, Machine::start("m")?);
    let hcl = |names: &str| {
        format!(
            r#"resource "haproxy_backend" "app" {{
                 for_each = toset([{names}])
                 name     = each.key
               }}
               resource "haproxy_servers" "web" {{
                 for_each    = haproxy_backend.app
                 parent_name = each.value.name
                 servers     = {{ web = {{ address = "127.0.0.1", port = {} }} }}
                 drain_timeout = "1s"
               }}
               resource "haproxy_configuration" "edge" {{
                 name = "edge"
                 text = <<-EOT
                   frontend edge
                     bind 127.0.0.1:{}
                   %{{ for it in haproxy_backend.app }}
                     use_backend ${{it.name}} if {{ path_beg /${{it.name}} }}
                   %{{ endfor }}
                 EOT
               }}"#,
            machine.port(),
            site.bed.port(1)
        )
    };
    site.apply(hcl(r#""blog", "shop""#))?;
    assert_eq!(status(&site, "/blog"), 200);
    without_loss(&site, "/shop", || site.apply(hcl(r#""shop""#)))?;
    assert!(!site.bed.file()?.contains("blog"));
    assert_converged(&site);
    Ok(())
}
