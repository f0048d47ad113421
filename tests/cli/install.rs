//! The `install` command, and the program as a person starts it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::*;

fn at_home<'a>(command: &'a mut Command, home: &Path) -> &'a mut Command {
    command
        .env_remove("TF_CLI_CONFIG_FILE")
        .env_remove("XDG_DATA_HOME")
        .env("HOME", home);
    command.env("XDG_CONFIG_HOME", home.join(".config"))
}

/// Returns the path that the command reports.
fn install(program: &Path, home: &Path) -> Result<PathBuf> {
    let output = at_home(Command::new(program).arg("install"), home).output()?;
    let said = String::from_utf8(output.stderr)?;
    assert!(output.status.success(), "{said}");
    Ok(said
        .lines()
        .find_map(|line| line.strip_prefix("Installed "))
        .expect("a path")
        .into())
}

fn assert_applies(home: &Path) -> Result<()> {
    let site = Site::start(SHOP)?;
    fs::remove_dir_all(site.tf.dir().join(".terraform"))?;
    fs::remove_file(site.tf.dir().join(".terraform.lock.hcl"))?;
    site.tf.write(server("a", 9, ""))?;
    for args in [&["init"][..], &["apply", "-auto-approve"]] {
        let output = at_home(&mut site.tf.command(args), home).output()?;
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    assert_eq!(site.running("shop")?.len(), 1);
    Ok(())
}

#[test]
fn after_install_the_cli_needs_no_configuration_file() -> Result<()> {
    let home = tempfile::tempdir()?;
    assert!(
        install(provider_binary(), home.path())?
            .starts_with(home.path().join(".terraform.d/plugins"))
    );
    assert_applies(home.path())
}

#[test]
#[cfg(target_os = "linux")]
fn install_does_not_hide_the_xdg_settings_of_opentofu() -> Result<()> {
    let home = tempfile::tempdir()?;
    fs::create_dir_all(home.path().join(".config/opentofu"))?;
    install(provider_binary(), home.path())?;
    assert!(!home.path().join(".terraform.d").exists());
    assert_applies(home.path())
}

#[test]
fn install_replaces_an_old_copy_and_a_running_one() -> Result<()> {
    let home = tempfile::tempdir()?;
    let installed = install(provider_binary(), home.path())?;
    fs::write(&installed, "an earlier build")?;
    install(provider_binary(), home.path())?;
    // The installed program is running while it replaces itself.
    assert_eq!(install(&installed, home.path())?, installed);
    assert!(fs::read(&installed)? == fs::read(provider_binary())?);
    assert_eq!(
        fs::read_dir(installed.parent().expect("a folder"))?.count(),
        1
    );
    Ok(())
}

#[test]
fn started_by_hand_it_prints_its_help() -> Result<()> {
    let output = Command::new(provider_binary())
        .stdin(Stdio::null())
        .output()?;
    assert!(output.status.success());
    assert_contains(
        &String::from_utf8(output.stdout)?,
        &["Usage:", "export", "install"],
    );
    Ok(())
}
