//! The CLI driver, tried on the built-in `terraform_data` and a script in the provider's place.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use testbed::{Cli, Workspace};

#[test]
fn the_provider_is_found_before_and_after_init() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (provider, mark) = (dir.path().join("provider"), dir.path().join("started"));
    std::fs::write(
        &provider,
        format!("#!/bin/sh\necho \"$HAPROXY_ENDPOINT\" > {mark:?}\n"),
    )?;
    std::fs::set_permissions(&provider, PermissionsExt::from_mode(0o755))?;
    let workspace = Workspace::new(Cli::from_env(), &provider)?;
    workspace.write(r#"resource "haproxy_backend" "shop" {}"#)?;

    let error = workspace.connect("before").plan().unwrap_err().to_string();
    assert!(
        error.contains("Unrecognized remote plugin message"),
        "{error}"
    );
    assert_eq!(std::fs::read_to_string(&mark)?, "before\n");
    workspace.init()?;
    assert!(workspace.connect("after").apply().is_err());
    assert_eq!(std::fs::read_to_string(&mark)?, "after\n");
    Ok(())
}

#[test]
fn plans_and_state_are_read_by_address() -> Result<()> {
    if testbed::needs_cli_with(testbed::Feature::TerraformData) {
        return Ok(());
    }
    let workspace = Workspace::new(Cli::from_env(), &std::env::current_exe()?)?;
    // Requiring no provider keeps the CLI from starting this test binary as one.
    let source = tempfile::tempdir()?;
    std::fs::write(
        source.path().join("versions.tf"),
        "terraform {\n  required_providers {}\n}\n",
    )?;
    workspace.copy_from(source.path())?;
    workspace.write(
        "resource \"terraform_data\" \"a\" {\n  for_each = { x = 1 }\n  input = each.value\n}\n",
    )?;

    let address = r#"terraform_data.a["x"]"#;
    assert_eq!(workspace.plan()?[address], "create");
    assert!(
        workspace
            .apply()?
            .text
            .contains("Apply complete! Resources: 1 added")
    );
    assert_eq!(workspace.state()?[address]["output"]["value"], 1);
    assert!(workspace.plan()?.is_empty());
    workspace.destroy()?;
    assert!(workspace.state()?.is_empty());
    Ok(())
}
