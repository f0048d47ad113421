//! A name that passes from one resource to another never leads requests to the wrong service.

use super::support::*;

const PATHS: &[&str] = &["/a", "/b"];

#[test]
fn a_chain_or_a_swap_of_names_is_refused_and_works_in_two_applies() -> Result<()> {
    real_api_only!();
    let (site, a, b) = (
        Site::start(EDGE)?,
        Machine::start("a")?,
        Machine::start("b")?,
    );
    let hcl = |first: &str, second: &str| {
        service("a", first, a.port()) + &service("b", second, b.port()) + &routes("r", &["a", "b"])
    };
    // With names as text, Terraform starts servers and routes whether or not their backends fail.
    let as_text = |first: &str, second: &str| {
        hcl(first, second)
            .replace("haproxy_backend.a.name", &format!("{first:?}"))
            .replace("haproxy_backend.b.name", &format!("{second:?}"))
    };
    site.apply(hcl("blue", "green"))?;
    let file = site.bed.file()?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        for refused in [
            hcl("green", "old"),
            as_text("green", "old"),
            as_text("green", "blue"),
            hcl("blue", "old") + &service("c", "green", a.port()),
        ] {
            assert_contains(&site.refused(refused)?, &["passes to another resource"]);
            assert_eq!(site.bed.file()?, file);
        }
        site.apply(hcl("blue", "old"))?;
        site.apply(hcl("green", "old")).map(drop)
    })?;
    assert_eq!(answers, ["/a a", "/b b"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_retired_name_is_not_taken_while_its_route_has_yet_to_follow_the_rename() -> Result<()> {
    real_api_only!();
    let (site, a, b) = (
        Site::start(EDGE)?,
        Machine::start("a")?,
        Machine::start("b")?,
    );
    let hcl = |first: &str, second: &str| {
        service("a", first, a.port()) + &service("b", second, b.port()) + &routes("r", &["a", "b"])
    };
    site.apply(hcl("blue", "green"))?;
    site.tf.write(hcl("blue", "old"))?;
    apply_with(&site, &["-target=haproxy_server.b"])?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        assert_contains(&site.refused(hcl("green", "old"))?, &["still leads to"]);
        site.apply(hcl("blue", "old"))?;
        site.apply(hcl("green", "old")).map(drop)
    })?;
    assert_eq!(answers, ["/a a", "/b b"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_chain_of_group_names_never_lifts_a_deny() -> Result<()> {
    real_api_only!();
    let site = Site::start(EDGE)?;
    let group = |label: &str, name: &str| {
        format!(
            r#"resource "haproxy_rules" "{label}" {{
                 name         = "{name}"
                 parent_name  = "www"
                 http_request = [{{ type = "deny", cond_test = "{{ path /{label} }}" }}]
               }}
               "#
        )
    };
    site.apply(group("a", "one") + &group("b", "two"))?;
    site.replace_in_file(
        "  default_backend",
        "  http-request allow\n  default_backend",
    )?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        let chain = group("a", "two") + &group("b", "three");
        assert_contains(&site.refused(chain)?, &["passes to another resource"]);
        Ok(())
    })?;
    assert_eq!(answers, ["/a 403", "/b 403"]);
    Ok(())
}

#[test]
fn a_backend_takes_the_name_of_one_that_is_dropped() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, a, b) = (
        Site::start(EDGE)?,
        Machine::start("a")?,
        Machine::start("b")?,
    );
    let kept = |name: &str| service("a", name, a.port()) + &routes("to_a", &["a"]);
    site.apply(kept("blue") + &service("b", "green", b.port()) + &routes("to_b", &["b"]))?;
    let mut answers = answers_during(site.bed.port(1), PATHS, || {
        site.apply(kept("green")).map(drop)
    })?;
    // The dropped service may answer 503 until its route goes.
    answers.retain(|answer| answer != "/b 503");
    assert_eq!(answers, ["/a a", "/b 404", "/b b"]);
    assert_eq!(Vec::from_iter(site.running("green")?), ["a"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_dropped_backends_name_is_not_taken_while_its_route_waits_for_that() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, a) = (Site::start(EDGE)?, Machine::start("a")?);
    let dropped = "resource \"haproxy_backend\" \"b\" {\n name = \"green\"\n}\n";
    let kept = |name: &str| service("a", name, a.port()) + &routes("r", &["a"]);
    site.apply(service("a", "blue", a.port()) + dropped + &routes("r", &["a", "b"]))?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        assert_contains(&site.refused(kept("green"))?, &["still leads to"]);
        site.apply(kept("blue"))?;
        site.apply(kept("green")).map(drop)
    })?;
    assert_eq!(answers, ["/a a", "/b 404", "/b 503"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn a_dropped_backends_server_of_the_same_name_is_exchanged_after_a_failed_rename() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let (site, a, b) = (
        Site::start(EDGE)?,
        Machine::start("a")?,
        Machine::start("b")?,
    );
    let with_web = |label: &str, name: &str, port| {
        let hcl = service(label, name, port) + &routes(&format!("to_{label}"), &[label]);
        hcl.replace(&format!("name          = {label:?}"), "name = \"web\"")
    };
    site.apply(with_web("a", "blue", a.port()) + &with_web("b", "green", b.port()))?;
    let renamed = with_web("a", "green", a.port());
    let answers = answers_during(site.bed.port(1), &["/a"], || {
        site.refused(renamed.replace("name = \"green\"", "name = \"green\"\n from = \"missing\""))?;
        site.apply(&renamed).map(drop)
    })?;
    assert_eq!(answers, ["/a a"]);
    assert_eq!(Vec::from_iter(site.running("green")?), ["web"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn two_services_swap_their_backends_only_by_way_of_a_third() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(&format!("{EDGE}\nbackend x\n\nbackend y\n\nbackend z\n"))?;
    let (a, b) = (Machine::start("a")?, Machine::start("b")?);
    let part = |label: &str, backend: &str, machine: &Machine| {
        let pool = pool((label, 2), machine.port(), "drain_timeout = \"1s\"");
        let route = routes(label, &[label]);
        pool.replace("\"web\"", &format!("{label:?}"))
            .replace("shop", backend)
            + &route.replace(
                &format!("haproxy_backend.{label}.name"),
                &format!("{backend:?}"),
            )
    };
    let hcl = |first, second| part("a", first, &a) + &part("b", second, &b);
    site.apply(hcl("x", "y"))?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        for refused in [hcl("y", "x"), hcl("y", "z")] {
            assert_contains(
                &site.refused(refused)?,
                &["from one set of servers to another"],
            );
        }
        for step in [hcl("x", "z"), hcl("y", "z"), hcl("y", "x")] {
            site.apply(step)?;
        }
        Ok(())
    })?;
    assert_eq!(answers, ["/a a", "/b b"]);
    assert_converged(&site);
    Ok(())
}

#[test]
fn two_pools_do_not_swap_their_entries_together_with_their_routes() -> Result<()> {
    real_api_only!();
    cli_with!(DestroyPlans);
    let site = Site::start(&format!("{EDGE}\nbackend x\n\nbackend y\n"))?;
    let (a, b) = (Machine::start("a")?, Machine::start("b")?);
    let part = |service: &str, backend: &str, machine: &Machine| {
        let pool = pool((service, 2), machine.port(), "drain_timeout = \"1s\"");
        let name = format!("haproxy_backend.{service}.name");
        pool.replace("\"web\"", &format!("{backend:?}"))
            .replace("shop", backend)
            + &routes(service, &[service]).replace(&name, &format!("{backend:?}"))
    };
    let hcl = |first, second| part("a", first, &a) + &part("b", second, &b);
    site.apply(hcl("x", "y"))?;
    let answers = answers_during(site.bed.port(1), PATHS, || {
        let refusal = site.refused(hcl("y", "x"))?;
        assert_contains(&refusal, &["from one set of servers to another"]);
        site.apply(hcl("x", "y")).map(drop)
    })?;
    assert_eq!(answers, ["/a a", "/b b"]);
    assert_converged(&site);
    Ok(())
}
