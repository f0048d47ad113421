//! A refresh reads the running servers as well as the file.

use super::*;

#[test]
fn a_wrong_address_and_a_missing_server_are_drift_in_small_and_large_files() -> Result<()> {
    real_api_only!();
    for others in [0, 300] {
        let lines = (0..others).map(|n| format!("  server o{n} 127.0.0.1:9\n"));
        let sections = format!("{SHOP}\nbackend others\n{}", String::from_iter(lines));
        let (site, machine) = (Site::start(&sections)?, Machine::start("m")?);
        let hcl = ["a", "b", "c"]
            .map(|name| server(name, machine.port(), ""))
            .concat();
        site.apply(&hcl)?;
        site.bed.command("set server shop/a addr 127.0.0.1 port 9; set server shop/b state maint; del server shop/b; set server shop/c state drain")?;

        site.proxy.clear();
        site.assert_plan(&[
            ("haproxy_server.a", "update"),
            ("haproxy_server.b", "update"),
        ]);
        let requests = site.proxy.requests();
        let count = |part| {
            requests
                .iter()
                .filter(|it| it.target.contains(part))
                .count()
        };
        assert!(requests.iter().all(|it| it.method == "GET"));
        assert_eq!(
            [count("stats/native"), count("/servers")],
            if others == 0 { [1, 0] } else { [0, 1] }
        );

        assert_eq!(site.reloads_for(&hcl)?, 1);
        assert_eq!(
            site.stat("a", "addr")?,
            format!("127.0.0.1:{}", machine.port())
        );
        assert_eq!(
            [site.stat("b", "status")?, site.stat("c", "status")?],
            ["no check", "DRAIN"]
        );
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn a_reload_that_a_killed_apply_has_put_off_shows_in_any_directory() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}  server theirs 127.0.0.1:9\n"))?;
    site.apply(unrelated("mine"))?;
    site.bed.command("set server shop/theirs state maint")?;
    let other = workspace(&site.proxy.url())?;
    // The last commit brings the reload, so it takes two groups for one to be put off.
    other.write(servers("s", 12, ""))?;
    let (tell, told) = std::sync::mpsc::channel();
    site.proxy.set_fault(move |seen| {
        let is_reload = seen.target.contains("force_reload");
        is_reload
            .then(|| tell.send(()).ok())
            .map(|_| Fault::LoseRequest)
    });
    let apply = spawn(&other, &["apply", "-auto-approve"])?;
    told.recv()?;
    kill(apply)?;
    site.proxy.set_fault(|_| None);

    site.assert_plan(&[("haproxy_backend.mine", "update")]);
    site.tf.apply()?;
    assert_eq!(
        (
            site.running("shop")?.len(),
            site.stat("theirs", "status")?.as_str()
        ),
        (site.bed.file()?.matches("  server ").count(), "MAINT")
    );
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn a_plan_works_while_haproxy_is_stopped() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    site.apply(server("a", 9, ""))?;
    site.bed.stop_haproxy()?;
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn many_backends_need_no_statistics_until_a_server_differs() -> Result<()> {
    real_api_only!();
    let site = Site::start(SHOP)?;
    let text = r#"resource "haproxy_configuration" "all" {
        name = "all"
        text = join("", [for b in range(30) : "backend b${b}\n${join("", [for s in range(10) : "  server s${s} 127.1.${b}.${s}:9\n"])}"])
      }"#;
    let statistics = || {
        let requests = site.proxy.requests().into_iter();
        requests
            .filter(|it| it.target.contains("stats/native"))
            .count()
    };
    site.apply(text)?;
    site.proxy.clear();
    site.assert_plan(&[]);
    assert_eq!(statistics(), 0);

    site.bed
        .command("set server b17/s3 addr 127.0.0.1 port 9")?;
    site.assert_plan(&[("haproxy_configuration.all", "update")]);
    site.tf.apply()?;
    assert_eq!(site.bed.servers("b17")?["s3"]["addr"], "127.1.17.3:9");
    Ok(())
}
