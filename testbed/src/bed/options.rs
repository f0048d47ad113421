//! What a test may choose about its bed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::setup::Setup;
use crate::api::{PASSWORD, USER};
use crate::paths::{FROZEN_FILE, MANAGED_FILE, SECOND_FILE, UNCHECKED_FILE};

/// One path that, for the programs of each bed, leads to that bed's own scratch directory.
pub const COMMON_DIR: &str = "/proc/self/cwd";

const BASE: &str = "\
global
  stats socket {dir}/s.sock level admin expose-fd listeners
  maxconn 2000

defaults base
  mode http
  timeout connect 2s
  timeout client 30s
  timeout server 30s
";

/// How to set up a bed.
#[derive(Clone, Debug)]
pub struct Options {
    /// A whole haproxy.cfg. `{dir}` stands for the scratch directory, and `{port}`, `{port2}`...
    /// for free ports.
    pub config: String,
    /// Seconds between the API's own reloads. The default, 600, means that only a forced reload
    /// happens.
    pub reload_delay: u32,
    /// When false, the API gets no master socket and `config` loses its `stats socket` lines.
    /// Reloads still work, but after each good one the real API spends 15 s looking for a socket
    /// before it answers.
    pub runtime_socket: bool,
    /// The API reloads with this command, in place of one that works. Needs the real API.
    pub reload_command: Option<&'static str>,
    /// Serve `Bed::url` over https, with a private CA. Needs the real API.
    pub tls: bool,
    /// With `tls`, the API demands a certificate from `Bed::sign_client`. The API then checks no
    /// password. Needs API 3.4: 2.9.27 and 3.2.15 answer every request with 401 instead.
    pub client_certificates: bool,
    /// Serve `Bed::url` on a unix socket. Needs the real API.
    pub unix_socket: bool,
    /// Listen on `::1` in place of 127.0.0.1. Needs the real API.
    pub ipv6: bool,
    /// Keep the storage under [`COMMON_DIR`], as machines that are set up alike would. Needs Linux.
    pub common_paths: bool,
    /// The API's program on the native bed, in place of the usual one.
    pub api_program: Option<PathBuf>,
    /// When false, the API's check accepts any file. HAProxy then loads a copy of `config` at each
    /// reload, so reloads happen and succeed whatever the managed file says. Needs the real API.
    pub validates: bool,
    /// The text of `{dir}/second.cfg`, which HAProxy and the API's check both load after the
    /// managed file. It takes the same placeholders as `config`. Needs the real API.
    pub second_file: Option<String>,
    /// When false, the API has `disable_inotify` and misses hand edits. Needs the real API.
    pub watches_file: bool,
    /// Makes `{dir}/etc` a link to the folder that holds `maps`, `ssl` and `general`, so that a
    /// configuration can spell a stored file's path in another way than the API does.
    pub storage_behind_link: bool,
    /// Puts the API's only user in a `userlist controller` at the end of `config`, and none in
    /// the API's settings. Needs the real API.
    pub users_in_file: bool,
    /// The API reloads with the bed's command even where it could use the master socket, which
    /// `Bed::fail_next_reloads` requires. Needs the real API.
    pub own_reload_command: bool,
    /// Sections that HAProxy loads last, and that the API's check never sees.
    pub unchecked_sections: String,
    /// The ways in which the node differs from the plain bed. Those that `HAPROXY_TEST_SETUP`
    /// names are added when the bed starts.
    pub setups: Vec<Setup>,
}

impl Options {
    /// A `global` section and `defaults base`, followed by `sections`.
    pub fn with(sections: &str) -> Self {
        Self {
            config: format!("{BASE}\n{sections}\n"),
            reload_delay: 600,
            runtime_socket: true,
            reload_command: None,
            tls: false,
            client_certificates: false,
            unix_socket: false,
            ipv6: false,
            common_paths: false,
            api_program: None,
            validates: true,
            second_file: None,
            watches_file: true,
            storage_behind_link: false,
            users_in_file: false,
            own_reload_command: false,
            unchecked_sections: String::new(),
            setups: Vec::new(),
        }
    }

    /// The same options under these set-ups.
    pub fn under(mut self, setups: &[Setup]) -> Self {
        let new = setups.iter().filter(|it| !self.setups.contains(it));
        self.setups.extend(Vec::from_iter(new));
        self
    }

    /// Adds `line` to each section that has this keyword.
    pub(super) fn add_to(&mut self, keyword: &str, line: &str) {
        let extended = |old: &str| match old.split(' ').next() == Some(keyword) {
            true => format!("{old}\n  {line}\n"),
            false => format!("{old}\n"),
        };
        self.config = self.config.lines().map(extended).collect();
    }

    /// Makes these the options of node number `at` of several, counted from 0. Every second one
    /// runs `DATAPLANEAPI_OTHER_BIN`, if that is set.
    pub fn as_node(self, at: usize) -> Self {
        let other = std::env::var_os("DATAPLANEAPI_OTHER_BIN").filter(|_| at % 2 == 1);
        Self {
            common_paths: true,
            api_program: other.map(PathBuf::from),
            ..self
        }
    }

    /// Whether the stand-in lacks something that these options ask for.
    pub(super) fn need_real_api(&self) -> bool {
        self.tls
            || self.unix_socket
            || self.ipv6
            || !self.validates
            || self.second_file.is_some()
            || !self.watches_file
            || self.users_in_file
            || self.own_reload_command
            || !self.setups.is_empty()
    }

    /// Writes the files that HAProxy starts with, and returns the text of the managed one.
    /// `port(n)` gives the port for the nth placeholder.
    pub(super) fn write_files(
        &self,
        dir: &Path,
        mut port: impl FnMut(usize) -> u16,
    ) -> Result<String> {
        let dir_name = dir
            .to_str()
            .context("the temporary directory's name is not UTF-8")?;
        let mut config = self.render(&self.config, dir_name, &mut port);
        if self.users_in_file {
            config +=
                &format!("\nuserlist controller\n  user {USER} insecure-password {PASSWORD}\n");
        }
        std::fs::write(dir.join(MANAGED_FILE), &config)?;
        if !self.validates {
            std::fs::write(dir.join(FROZEN_FILE), &config)?;
        }
        if let Some(template) = &self.second_file {
            let text = self.render(template, dir_name, &mut port);
            std::fs::write(dir.join(SECOND_FILE), text)?;
        }
        if !self.unchecked_sections.is_empty() {
            let text = self.render(&self.unchecked_sections, dir_name, &mut port);
            std::fs::write(dir.join(UNCHECKED_FILE), text)?;
        }
        if self.storage_behind_link {
            std::os::unix::fs::symlink(".", dir.join("etc"))?;
        }
        Ok(config)
    }

    fn render(&self, template: &str, dir: &str, mut port: impl FnMut(usize) -> u16) -> String {
        let is_socket = |line: &str| line.split_whitespace().take(2).eq(["stats", "socket"]);
        let lines = template
            .lines()
            .filter(|line| self.runtime_socket || !is_socket(line));
        let mut text: String = lines.flat_map(|line| [line, "\n"]).collect();
        text = text.replace("{dir}", dir).replace("{port}", "{port1}");
        let numbers: Vec<usize> = text
            .split("{port")
            .skip(1)
            .filter_map(|rest| rest.split_once('}')?.0.parse().ok())
            .collect();
        for n in numbers {
            text = text.replace(&format!("{{port{n}}}"), &port(n).to_string());
        }
        text
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::with("")
    }
}
