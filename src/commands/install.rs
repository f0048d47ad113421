//! The `install` command, which puts this program where Terraform and OpenTofu look for providers
//! that have no registry.

mod layout;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use layout::{Platform, SOURCE};
use tempfile::NamedTempFile;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Copy this program to where Terraform and OpenTofu find it as terraform.local/local/haproxy
#[derive(clap::Args)]
pub struct Arguments {
    /// A filesystem mirror to copy it to [default: the user's plugin folder]
    #[arg(long, value_name = "PATH")]
    mirror: Option<PathBuf>,
}

/// Copies the program, and says where to.
pub fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mirror = arguments
        .mirror
        .or_else(plugin_folder)
        .ok_or("There is no home folder. Give --mirror.")?;
    let folder = mirror.join(Platform::HOST.folder(VERSION));
    let target = folder.join(Platform::HOST.program(VERSION));
    copy_self(&folder, &target)
        .map_err(|error| format!("Cannot write {}: {error}", target.display()))?;
    eprintln!(
        "Installed {}\nUse source = \"{SOURCE}\".\n\
         Where .terraform.lock.hcl names an earlier build, remove that entry and run init again.",
        target.display()
    );
    Ok(())
}

/// A folder that both CLIs search when they have no configuration file.
fn plugin_folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    if cfg!(windows) {
        return Some(variable("APPDATA")?.join("terraform.d").join("plugins"));
    }
    let home = env::home_dir()?;
    let usual = home.join(".terraform.d");
    // OpenTofu stops reading its XDG folder, and the logins in it, as soon as the usual one exists.
    let tofu_uses_xdg = !usual.exists()
        && variable("XDG_CONFIG_HOME").is_some_and(|xdg| xdg.join("opentofu").exists());
    if cfg!(target_os = "linux") && tofu_uses_xdg {
        return Some(
            variable("XDG_DATA_HOME")
                .unwrap_or_else(|| home.join(".local/share"))
                .join("terraform/plugins"),
        );
    }
    Some(usual.join("plugins"))
}

/// Goes through a second file, since the old program may be running, or be this very one.
fn copy_self(folder: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // Temporary files go one level up, since a leftover in the folder would change the provider's
    // checksum in lock files.
    let scratch = || {
        NamedTempFile::new_in(folder.parent().unwrap_or(folder)).map(NamedTempFile::into_temp_path)
    };
    let fresh = scratch()?;
    fs::copy(env::current_exe()?, &fresh)?;
    // Windows lets a running program be moved, but not replaced.
    if cfg!(windows) && target.exists() {
        fs::rename(target, scratch()?.as_os_str())?;
    }
    Ok(fresh.persist(target)?)
}
