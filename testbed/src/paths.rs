//! The repository's root, and the names of the configuration files in a bed's directory.

use std::path::Path;

/// The file that the API manages. `docker/start.sh` knows this name and the next three.
pub const MANAGED_FILE: &str = "haproxy.cfg";
/// If this file exists, HAProxy loads it in place of the managed one.
pub const FROZEN_FILE: &str = "frozen.cfg";
/// If this file exists, HAProxy loads it after the managed one.
pub const SECOND_FILE: &str = "second.cfg";
/// If this file exists, HAProxy loads it last. The API's check never does.
pub const UNCHECKED_FILE: &str = "unchecked.cfg";

/// The root of the repository that this crate was built from.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the crate is a workspace member")
}
