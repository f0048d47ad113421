//! `install`: puts this program where Terraform and OpenTofu look for providers that have no registry.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const SOURCE: &str = "terraform.local/local/haproxy";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Copy this program to where Terraform and OpenTofu find it as terraform.local/local/haproxy
#[derive(clap::Args)]
pub struct Arguments {
    /// A filesystem mirror to copy it to [default: the user's plugin folder]
    #[arg(long, value_name = "PATH")]
    mirror: Option<PathBuf>,
}

/// The folder that both CLIs search when they have no configuration file.
fn plugin_folder() -> Option<PathBuf> {
    if cfg!(windows) {
        Some(PathBuf::from(env::var_os("APPDATA")?).join("terraform.d/plugins"))
    } else {
        Some(env::home_dir()?.join(".terraform.d/plugins"))
    }
}

/// Copies the program, and says where to.
pub fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mirror = arguments.mirror.or_else(plugin_folder).ok_or("There is no home folder. Give --mirror.")?;
    // The CLIs name platforms as Go does.
    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let folder = mirror.join(SOURCE).join(VERSION).join(format!("{os}_{arch}"));
    let target = folder.join(format!("{}_v{VERSION}{}", env!("CARGO_PKG_NAME"), env::consts::EXE_SUFFIX));
    let copy = || {
        fs::create_dir_all(&folder)?;
        // Through a second file, since the old program may be running, or be this very one.
        let fresh = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
        fs::copy(env::current_exe()?, &fresh)?;
        fresh.persist(&target).map_err(std::io::Error::from)
    };
    copy().map_err(|error| format!("Cannot write {}: {error}", target.display()))?;
    eprintln!(
        "Installed {}\nUse source = \"{SOURCE}\". After a new build, remove it from .terraform.lock.hcl and run init again.",
        target.display()
    );
    Ok(())
}
