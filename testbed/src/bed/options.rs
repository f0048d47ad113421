//! What a test may choose about its bed.

use std::path::PathBuf;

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
    /// A whole haproxy.cfg. `{dir}` stands for the scratch directory, and `{port}`, `{port2}`... for free ports.
    pub config: String,
    /// Seconds between the API's own reloads. The default, 600, means that only a forced reload happens.
    pub reload_delay: u32,
    /// When false, the API gets no master socket and `config` loses its `stats socket` lines. Reloads still work,
    /// but after each good one the real API spends 15 s looking for a socket before it answers.
    pub runtime_socket: bool,
    /// The API reloads with this command, in place of one that works. Needs the real API.
    pub reload_command: Option<&'static str>,
    /// Serve `Bed::url` over https, with a private CA. Needs the real API.
    pub tls: bool,
    /// With `tls`: demand a certificate from `Bed::sign_client`. The API then checks no password.
    /// Needs API 3.4: 2.9.27 and 3.2.15 answer every request with 401 instead.
    pub client_certificates: bool,
    /// Serve `Bed::url` on a unix socket. Needs the real API.
    pub unix_socket: bool,
    /// Listen on `::1` in place of 127.0.0.1. Needs the real API.
    pub ipv6: bool,
    /// Keep the storage under [`COMMON_DIR`], as machines that are set up alike would. Needs Linux.
    pub common_paths: bool,
    /// The API's program on the native bed, in place of the usual one.
    pub api_program: Option<PathBuf>,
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
        }
    }

    /// As one of several nodes, counted from 0. Every second one runs `DATAPLANEAPI_OTHER_BIN`, if that is set.
    pub fn as_node(self, at: usize) -> Self {
        let other = std::env::var_os("DATAPLANEAPI_OTHER_BIN").filter(|_| at % 2 == 1);
        Self {
            common_paths: true,
            api_program: other.map(PathBuf::from),
            ..self
        }
    }

    /// The file that HAProxy starts with. `port(n)` gives the port for the nth placeholder.
    pub(super) fn render(&self, dir: &str, mut port: impl FnMut(usize) -> u16) -> String {
        let is_socket = |line: &str| line.split_whitespace().take(2).eq(["stats", "socket"]);
        let lines = self
            .config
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
