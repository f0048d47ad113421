//! The `install` command.

use std::process::Command;

use crate::support::*;

#[test]
fn after_install_the_cli_needs_no_configuration_file() -> Result<()> {
    let (site, home) = (Site::start(SHOP)?, tempfile::tempdir()?);
    assert!(Command::new(provider_binary()).arg("install").env("HOME", home.path()).output()?.status.success());
    std::fs::remove_dir_all(site.tf.dir().join(".terraform"))?;
    site.tf.write(server("a", 9, ""))?;
    for args in [&["init"][..], &["apply", "-auto-approve"]] {
        let output = site.tf.command(args).env_remove("TF_CLI_CONFIG_FILE").env("HOME", home.path()).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(site.running("shop")?.len(), 1);
    Ok(())
}
