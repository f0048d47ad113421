//! What `testbed::example` says about the example is true. Applying it is a test of the provider.

use anyhow::Result;
use testbed::example::{self, ENVIRONMENTS};
use testbed::{Bed, Cli, http_get};

#[test]
fn each_environment_initialises_and_has_an_empty_backend() -> Result<()> {
    let bed = Bed::start(example::options())?;
    // `init` installs the provider without starting it.
    let provider = tempfile::NamedTempFile::new()?;
    std::fs::set_permissions(
        &provider,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )?;
    for environment in ENVIRONMENTS {
        let deployment = environment.prepare(&bed, Cli::from_env(), provider.path())?;
        assert_eq!(http_get(deployment.port, "/")?.0, 503);
        assert_eq!(
            bed.api()
                .get(&format!("configuration/frontends/{}", environment.name))?["default_backend"],
            environment.backend
        );
        let root = std::fs::read_to_string(deployment.workspace.dir().join("main.tf"))?;
        for (name, n) in environment.machines.iter().zip(1..) {
            assert!(
                root.contains(&format!("{name} = {{ address = \"127.0.0.{n}\" }}")),
                "{root}"
            );
        }
    }
    Ok(())
}
