//! A test that cannot run is either counted as skipped or fails. It never just passes.

use std::process::Command;

use anyhow::Result;
use testbed::SKIP_LOG_VARIABLE;

const NAME: &str = "a_skip_fails_unless_it_is_recorded";
/// The test runs itself with this variable set, to see what the harness makes of a skip.
const IS_CHILD: &str = "HAPROXY_TESTBED_SKIP_CHILD";

#[test]
fn a_skip_fails_unless_it_is_recorded() -> Result<()> {
    if std::env::var_os(IS_CHILD).is_some() {
        testbed::skip("needs a unicorn");
        return Ok(());
    }
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--exact", NAME]).env(IS_CHILD, "1");

    let plain = child.env_remove(SKIP_LOG_VARIABLE).output()?;
    let printed = String::from_utf8([plain.stdout, plain.stderr].concat())?;
    assert!(printed.contains("0 passed; 1 failed"), "{printed}");
    assert!(printed.contains("needs a unicorn") && printed.contains("cargo xtask test"));

    let log = tempfile::NamedTempFile::new()?;
    let counted = child.env(SKIP_LOG_VARIABLE, log.path()).output()?;
    assert!(counted.status.success());
    assert_eq!(
        std::fs::read_to_string(log.path())?,
        format!("{NAME}\tneeds a unicorn\n")
    );
    Ok(())
}
