//! The real API's settings file.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::options::{COMMON_DIR, Options};
use super::tls::Tls;
use crate::api::{PASSWORD, USER};
use crate::paths::{MANAGED_FILE, SECOND_FILE};

pub struct Settings<'a> {
    pub dir: &'a Path,
    pub options: &'a Options,
    pub haproxy: &'a Path,
    pub address: SocketAddr,
    pub socket: Option<&'a Path>,
    pub tls: Option<&'a Tls>,
    /// With this command, the API does not use the master socket.
    pub reload_command: Option<&'a str>,
}

impl Settings<'_> {
    /// Writes `api.yaml`, as JSON, which is valid YAML.
    pub fn write(&self) -> Result<()> {
        let at = |name: &str| self.dir.join(name);
        let storage = if self.options.common_paths {
            Path::new(COMMON_DIR)
        } else {
            self.dir
        };
        // With the master socket the commands never run, and `false` makes it visible if they do.
        let reload = self.reload_command.unwrap_or("false");
        // The plain listener stays, for the bed's own client.
        let schemes = [
            Some("http"),
            self.tls.map(|_| "https"),
            self.socket.map(|_| "unix"),
        ];
        let schemes: Vec<_> = schemes.into_iter().flatten().collect();
        let mut settings = json!({
            "dataplaneapi": {
                "scheme": schemes,
                "host": self.address.ip(),
                "port": self.address.port(),
                "disable_inotify": !self.options.watches_file,
                // The default directories are system-wide, and would mix beds.
                "transaction": { "transaction_dir": at("tx") },
                "resources": {
                    "maps_dir": storage.join("maps"),
                    "ssl_certs_dir": storage.join("ssl"),
                    "general_storage_dir": storage.join("general"),
                    "spoe_dir": at("spoe"),
                    "spoe_transaction_dir": at("spoe-tx"),
                    "dataplane_storage_dir": at("state"),
                },
            },
            "haproxy": {
                "config_file": at(MANAGED_FILE),
                "haproxy_bin": self.haproxy,
                "master_worker_mode": true,
                "reload": {
                    "reload_strategy": "custom",
                    "reload_delay": self.options.reload_delay,
                    "reload_cmd": reload,
                    "restart_cmd": "false",
                },
            },
            "log_targets": [
                { "log_to": "file", "log_file": at("api.log"), "log_level": "info", "log_types": ["app", "access"] },
            ],
        });
        if !self.options.users_in_file {
            settings["dataplaneapi"]["user"] =
                json!([{ "name": USER, "password": PASSWORD, "insecure": true }]);
        }
        if let Some(command) = self.check_command() {
            settings["haproxy"]["reload"]["validate_cmd"] = json!(command);
        }
        if self.reload_command.is_none() {
            settings["haproxy"]["master_runtime"] = json!(at("m.sock"));
        }
        if let Some(socket) = self.socket {
            settings["dataplaneapi"]["socket_path"] = json!(socket);
        }
        if let Some(tls) = self.tls {
            settings["dataplaneapi"]["tls"] = json!({
                "tls_host": self.address.ip(),
                "tls_port": tls.port.number,
                "tls_certificate": at("api.crt"),
                "tls_key": at("api.key"),
            });
            if self.options.client_certificates {
                settings["dataplaneapi"]["tls"]["tls_ca"] = json!(at("ca.crt"));
            }
        }
        Ok(std::fs::write(
            at("api.yaml"),
            serde_json::to_string_pretty(&settings)?,
        )?)
    }

    /// The command that replaces the API's own `haproxy -c`, if the options call for one.
    fn check_command(&self) -> Option<String> {
        if !self.options.validates {
            return Some("true".to_owned());
        }
        self.options.second_file.is_some().then(|| {
            format!(
                r#"sh -c 'exec "$0" -W -c -f "$DATAPLANEAPI_TRANSACTION_FILE" -f "$1"' '{}' '{}'"#,
                self.haproxy.display(),
                self.dir.join(SECOND_FILE).display()
            )
        })
    }
}
