//! A scratch root module, and the CLI run in it.

mod alarms;
mod install;
mod report;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

pub use self::report::Output;
use crate::mutex::lock;
use crate::{Cli, PASSWORD, USER};

const REQUIREMENTS: &str = "testbed_versions.tf";
const CHECK_AT_PLAN: &str = "HAPROXY_CHECK_AT_PLAN";
const SETTINGS: &str = "cli.tfrc";

/// A root module that finds the provider `terraform.local/local/haproxy` offline. Only modules need
/// `init`.
pub struct Workspace {
    cli: Cli,
    program: PathBuf,
    root: PathBuf,
    env: Mutex<BTreeMap<OsString, OsString>>,
    home: TempDir,
}

impl Workspace {
    /// Makes a root module that holds only its `required_providers`.
    pub fn new(cli: Cli, provider_binary: &Path) -> Result<Self> {
        let home = tempfile::Builder::new().prefix("tf").tempdir()?;
        let root = home.path().join("root");
        install::write_mirror(home.path(), &home.path().join(SETTINGS), provider_binary)?;
        install::preinstall(&root, provider_binary)?;
        fs::write(root.join(REQUIREMENTS), install::required_providers())?;
        Ok(Self {
            cli,
            program: cli.program()?,
            root,
            env: Mutex::default(),
            home,
        })
    }

    /// Points the provider at an API through its variables, with the bed's login.
    pub fn connect(&self, url: impl AsRef<str>) -> &Self {
        self.env("HAPROXY_ENDPOINT", url.as_ref())
            .env("HAPROXY_USER", USER)
            .env("HAPROXY_PASSWORD", PASSWORD)
    }

    /// Sets a variable for every later run.
    pub fn env(&self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &Self {
        lock(&self.env).insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Replaces main.tf.
    pub fn write(&self, hcl: impl AsRef<str>) -> Result<()> {
        Ok(fs::write(self.root.join("main.tf"), hcl.as_ref())?)
    }

    /// The root module's directory.
    pub fn dir(&self) -> &Path {
        &self.root
    }

    /// Copies a configuration in, leaving behind its state and hidden files. Its
    /// `required_providers` replaces ours.
    pub fn copy_from(&self, dir: impl AsRef<Path>) -> Result<()> {
        let dir = dir.as_ref();
        copy_tree(dir, &self.root).with_context(|| format!("cannot copy {}", dir.display()))?;
        let declares = |path: PathBuf| {
            path.extension().is_some_and(|extension| extension == "tf")
                && fs::read_to_string(path).is_ok_and(|text| text.contains("required_providers"))
        };
        if fs::read_dir(dir)?
            .flatten()
            .any(|entry| declares(entry.path()))
        {
            fs::write(self.root.join(REQUIREMENTS), "")?;
        }
        Ok(())
    }

    /// Makes a subdirectory the root module. It then needs `init`.
    pub(crate) fn enter(&mut self, subdirectory: &str) {
        self.root.push(subdirectory);
    }

    /// The CLI with these arguments, for a test that must spawn or signal it itself.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HAPROXY_", "TF_", "TOFU_"]
                .iter()
                .any(|prefix| upper.starts_with(prefix))
                || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command
            .args(args)
            .current_dir(&self.root)
            .stdin(Stdio::null())
            .env("TF_CLI_CONFIG_FILE", self.home.path().join(SETTINGS))
            .envs([
                ("CHECKPOINT_DISABLE", "1"),
                ("TF_CLI_ARGS", "-no-color"),
                ("TF_INPUT", "0"),
                ("TF_IN_AUTOMATION", "1"),
            ])
            .envs(&*lock(&self.env));
        command
    }

    /// Runs the CLI to its end. The result is `Ok` whatever the exit code is, unless an apply
    /// succeeds after the check at plan time has raised a false alarm.
    pub fn run(&self, args: &[&str]) -> Result<Output> {
        let output = self.finish(&mut self.command(args))?;
        if args.first() == Some(&"apply")
            && output.code == 0
            && let Some(warning) = alarms::first_false(&output.text)
        {
            bail!("the apply succeeded, so this was a false alarm: {warning}");
        }
        Ok(output)
    }

    /// Runs the CLI without the provider's check at plan time, so that a fault reaches the apply.
    pub fn run_unchecked(&self, args: &[&str]) -> Result<Output> {
        self.finish(self.command(args).env(CHECK_AT_PLAN, "false"))
    }

    fn finish(&self, command: &mut Command) -> Result<Output> {
        let cannot_run = || format!("cannot run {}", self.program.display());
        Ok(command.output().with_context(cannot_run)?.into())
    }

    /// Turns the provider's check at plan time off, for a test of what only an apply does.
    pub fn skip_plan_check(&self) -> &Self {
        self.env(CHECK_AT_PLAN, "false")
    }

    /// Runs `init`, which must succeed.
    pub fn init(&self) -> Result<Output> {
        self.succeed(&["init"])
    }

    /// Runs `apply`, which must succeed.
    pub fn apply(&self) -> Result<Output> {
        self.succeed(&["apply", "-auto-approve"])
    }

    /// Runs `destroy`, which must succeed.
    pub fn destroy(&self) -> Result<Output> {
        self.succeed(&["destroy", "-auto-approve"])
    }

    /// What an apply would do to each address: `create`, `update`, `delete`, `replace` or `import`.
    pub fn plan(&self) -> Result<BTreeMap<String, String>> {
        self.plan_with(&[])
    }

    /// Does what `plan` does, with more options for the CLI.
    pub fn plan_with(&self, options: &[&str]) -> Result<BTreeMap<String, String>> {
        let output = self.run(&[&["plan", "-json"], options].concat())?;
        ensure!(
            output.code == 0,
            "{} plan exited with {}: {}",
            self.cli,
            output.code,
            report::diagnostics(&output)
        );
        Ok(report::planned_changes(&output.stdout))
    }

    /// The attributes in state, by address, such as `data.haproxy_backend.shop` or
    /// `haproxy_server.web["a"]`.
    pub fn state(&self) -> Result<BTreeMap<String, Value>> {
        match fs::read(self.root.join("terraform.tfstate")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            Ok(bytes) if bytes.is_empty() => Ok(BTreeMap::new()),
            bytes => Ok(report::instances(&serde_json::from_slice(&bytes?)?)),
        }
    }

    fn succeed(&self, args: &[&str]) -> Result<Output> {
        let output = self.run(args)?;
        // What comes before the first error is the plan, which can be very long.
        let errors = output
            .text
            .find("Error:")
            .and_then(|at| output.text.get(at..))
            .unwrap_or(&output.text);
        ensure!(
            output.code == 0,
            "{} {} exited with {}: {errors}",
            self.cli,
            args[0],
            output.code
        );
        Ok(output)
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if [".", "terraform.tfstate"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            continue;
        }
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(name))?;
        } else {
            fs::copy(entry.path(), to.join(name))?;
        }
    }
    Ok(())
}
