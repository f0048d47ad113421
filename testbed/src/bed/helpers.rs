//! What runs beside a bed for the sake of its set-ups.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::options::Options;
use super::setup::{STATE_FILE, Setup};
use crate::server::Server;

/// What has to run beside a bed for its set-ups.
#[derive(Default)]
pub struct Helpers {
    agent: Option<Server>,
    slow_file: Option<SlowFile>,
}

impl Helpers {
    /// Starts the helpers, and turns the set-ups of `options` into its other fields.
    pub fn start(options: &mut Options, dir: &Path) -> Result<Helpers> {
        let mut helpers = Helpers::default();
        for setup in options.setups.clone() {
            match setup {
                Setup::Signal => {}
                Setup::SlowReload => {
                    helpers.slow_file = Some(SlowFile::start(dir.join("slow.list"))?);
                    options.reload_delay = 1;
                    options.unchecked_sections +=
                        "defaults slow-to-load\n  acl listed dst -f {dir}/slow.list\n";
                }
                Setup::StateFile => {
                    let path = format!("server-state-file {{dir}}/{STATE_FILE}");
                    options.add_to("global", &path);
                    options.add_to("defaults", "load-server-state-from-file global");
                }
                Setup::Agent => {
                    let agent = Server::on_free_port(|mut it| Ok(it.write_all(b"100%\n")?))?;
                    let port = helpers.agent.insert(agent).port();
                    let line = format!(
                        "default-server agent-check agent-addr 127.0.0.1 agent-port {port} agent-inter 200ms"
                    );
                    options.add_to("defaults", &line);
                }
                Setup::KeepAlive => options.add_to("defaults", "http-reuse always"),
                Setup::SecondFile => {
                    let text =
                        "userlist of-the-second-file\n  user nobody insecure-password none\n";
                    options.second_file.get_or_insert_with(|| text.into());
                }
                Setup::StorageLink => options.storage_behind_link = true,
                Setup::UsersInFile => options.users_in_file = true,
                Setup::NoInotify => options.watches_file = false,
            }
        }
        Ok(helpers)
    }
}

/// A named pipe that keeps each reader waiting for a second. It stands for a large list, and takes
/// no processor time.
struct SlowFile {
    path: PathBuf,
    stopping: Arc<AtomicBool>,
}

impl SlowFile {
    fn start(path: PathBuf) -> Result<SlowFile> {
        ensure!(Command::new("mkfifo").arg(&path).status()?.success());
        let stopping = Arc::new(AtomicBool::new(false));
        let (pipe, is_stopping) = (path.clone(), stopping.clone());
        thread::spawn(move || {
            while !is_stopping.load(Ordering::SeqCst)
                && let Ok(writer) = OpenOptions::new().write(true).open(&pipe)
            {
                thread::sleep(Duration::from_secs(1));
                drop(writer);
                // The reader must see the end of the file before the pipe has a writer again.
                thread::sleep(Duration::from_millis(200));
            }
        });
        Ok(SlowFile { path, stopping })
    }
}

impl Drop for SlowFile {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // The thread waits for a reader. Opened for both, a pipe does not block.
        let _ = OpenOptions::new().read(true).write(true).open(&self.path);
    }
}
