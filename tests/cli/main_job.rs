//! Modules add servers to a backend that another tool owns.

use testbed::example;

use crate::support::*;

#[test]
fn the_example_serves_the_moment_apply_returns() -> Result<()> {
    cli_with!(TerraformData);
    let bed = Bed::start(example::options())?;
    for environment in example::ENVIRONMENTS {
        let deployment = environment.prepare(&bed, Cli::from_env(), provider_binary())?;
        deployment.workspace.apply()?;
        let mut answers = Vec::new();
        for _ in environment.machines {
            answers.push(http_get(deployment.port, "/")?.1.trim().to_owned());
        }
        answers.sort();
        assert_eq!(answers, environment.machines);
        let checked = || {
            bed.servers(environment.backend)
                .unwrap()
                .values()
                .all(|server| server["check_status"].ends_with("OK"))
        };
        wait_until("every check passes", checked);
        assert!(deployment.workspace.plan()?.is_empty());
    }
    Ok(())
}

#[test]
fn an_empty_plan_of_500_servers_sends_a_few_gets() -> Result<()> {
    let site = Site::start(SHOP)?;
    let lookup = "data \"haproxy_backend\" \"shop\" {\n count = 20\n name = \"shop\"\n}\n";
    let reloads = site.reloads_for(servers("s", 500, "") + lookup)?;
    assert!((1..=2).contains(&reloads), "{reloads} reloads");
    assert!(site.commits() <= 125, "{} commits", site.commits());
    assert_eq!(site.running("shop")?.len(), 500);

    site.proxy.clear();
    site.assert_plan(&[]);
    let requests = site.proxy.requests();
    assert!(
        requests.len() <= 4 && requests.iter().all(|seen| seen.method == "GET"),
        "{requests:?}"
    );
    Ok(())
}

#[test]
fn two_aliases_at_high_parallelism_lose_nothing() -> Result<()> {
    let site = Site::start(SHOP)?;
    let providers =
        "provider \"haproxy\" { alias = \"a\" }\nprovider \"haproxy\" { alias = \"b\" }\n";
    site.tf.write(format!(
        "{providers}{}{}",
        servers("a", 100, "provider = haproxy.a"),
        servers("b", 100, "provider = haproxy.b")
    ))?;
    let output = site
        .tf
        .run(&["apply", "-auto-approve", "-parallelism=64"])?;
    assert_eq!(output.code, 0, "{}", output.text);
    assert_eq!(site.running("shop")?.len(), 200);
    site.assert_settled();
    Ok(())
}

#[test]
fn hand_edits_show_and_other_owners_are_left_alone() -> Result<()> {
    let site = Site::start(&format!(
        "{SHOP}  server theirs 127.0.0.1:9 weight 7 # keep me\n"
    ))?;
    site.apply(server("a", 1001, "weight = 5") + &server("b", 1002, "") + &server("c", 1003, ""))?;
    site.replace_in_file("weight 5", "weight 6")?;
    site.replace_in_file("  server b 127.0.0.1:1002\n", "")?;
    site.replace_in_file(":1003", ":1003 maxconn 9")?;
    site.assert_plan(&[
        ("haproxy_server.a", "update"),
        ("haproxy_server.b", "create"),
    ]);

    site.tf.apply()?;
    assert_eq!(
        (site.stat("a", "weight")?, site.stat("c", "slim")?),
        ("5".into(), "9".into())
    );
    site.tf.destroy()?;
    assert_eq!(site.running("shop")?, ["theirs".to_owned()].into());
    assert_contains(
        &site.bed.file()?,
        &["  server theirs 127.0.0.1:9 weight 7 # keep me\n"],
    );
    Ok(())
}

#[test]
fn lists_give_names_and_settings() -> Result<()> {
    let site = Site::start(&format!(
        "{SHOP}  server z 127.0.0.1:9 check inter 3000\n  server a 127.0.0.1:9 pool-max-conn 4\nbackend api\n  mode tcp\n"
    ))?;
    site.apply(
        r#"data "haproxy_backends" "all" {}
           data "haproxy_frontends" "all" {}
           data "haproxy_servers" "shop" { parent_name = "shop" }
           output "usable" { value = data.haproxy_backends.all.backends }"#,
    )?;
    let state = site.tf.state()?;
    let (backends, servers) = (
        &state["data.haproxy_backends.all"],
        &state["data.haproxy_servers.shop"],
    );
    assert_eq!(
        (&backends["names"], &backends["backends"]["api"]["mode"]),
        (&json!(["api", "shop"]), &json!("tcp"))
    );
    assert_eq!(
        state["data.haproxy_frontends.all"]["frontends"]["www"]["default_backend"],
        "shop"
    );
    assert_eq!(
        (&servers["names"], &servers["servers"]["z"]["inter"]),
        (&json!(["z", "a"]), &json!("3s"))
    );
    assert_eq!(
        servers["servers"]["a"]["options"],
        json!({"pool_max_conn": "4"})
    );
    Ok(())
}

#[test]
fn logs_show_requests_and_no_password() -> Result<()> {
    let site = Site::start(SHOP)?;
    site.tf.env("TF_LOG_PROVIDER", "trace");
    let output = site.apply(server("a", 9, ""))?;
    assert_contains(
        &output,
        &[
            "[INFO] provider.terraform-provider-haproxy",
            "committing",
            "GET /v",
        ],
    );
    assert!(!output.contains(testbed::PASSWORD) && !output.contains("Basic "));
    Ok(())
}
