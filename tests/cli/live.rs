//! Data sources about the node as it runs now.

use crate::support::*;

#[test]
fn a_check_block_sees_health_and_sessions() -> Result<()> {
    real_api_only!();
    cli_with!(CheckBlocks);
    let machine = Machine::start("m")?;
    let site = Site::start(&format!(
        "{SHOP}  default-server check inter 100\n  server up 127.0.0.1:{}\n  server down 127.0.0.1:1\n",
        machine.port()
    ))?;
    wait_until("both are checked", || {
        site.stat("down", "status").unwrap() == "DOWN"
            && site.stat("up", "check_status").unwrap().ends_with("OK")
    });
    site.visit()?;
    let output = site.apply(
        r#"data "haproxy_backend_status" "shop" { name = "shop" }
           data "haproxy_info" "it" {}
           data "haproxy_configuration" "it" {}
           check "redundant" {
             assert {
               condition     = data.haproxy_backend_status.shop.healthy_count >= 2
               error_message = "Too few: ${data.haproxy_backend_status.shop.servers.down.last_check}"
             }
           }"#,
    )?;
    assert_contains(&output, &["Too few: DOWN, L4CON"]);
    let state = site.tf.state()?;
    let up = &state["data.haproxy_backend_status.shop"]["servers"]["up"];
    assert_eq!(
        [&up["healthy"], &up["total_sessions"], &up["sessions"]],
        [&json!(true), &json!(1), &json!(0)]
    );
    for (name, (major, minor)) in [
        ("api_version", site.bed.api_version()),
        ("haproxy_version", site.bed.haproxy_version()),
    ] {
        assert!(
            state["data.haproxy_info.it"][name]
                .as_str()
                .unwrap()
                .starts_with(&format!("{major}.{minor}"))
        );
    }
    assert_eq!(
        state["data.haproxy_configuration.it"]["raw"],
        site.bed.file()?
    );
    assert_contains(
        &site.refused("data \"haproxy_backend_status\" \"x\" { name = \"shpo\" }")?,
        &["not found", "\"shop\""],
    );
    Ok(())
}
