//! The real API's settings file.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::tls::Tls;
use crate::{PASSWORD, USER};

pub struct Settings<'a> {
    pub dir: &'a Path,
    /// Holds the folders of certificates, maps and other files.
    pub storage: &'a Path,
    pub haproxy: &'a Path,
    pub address: SocketAddr,
    pub socket: Option<&'a Path>,
    pub reload_delay: u32,
    pub tls: Option<&'a Tls>,
    pub client_certificates: bool,
    /// Takes the place of the master socket.
    pub reload_command: Option<&'a str>,
}

impl Settings<'_> {
    /// Writes `api.yaml`, as JSON, which is valid YAML.
    pub fn write(&self) -> Result<()> {
        let at = |name: &str| self.dir.join(name);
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
                "user": [{ "name": USER, "password": PASSWORD, "insecure": true }],
                // The default directories are system-wide, and would mix beds.
                "transaction": { "transaction_dir": at("tx") },
                "resources": {
                    "maps_dir": self.storage.join("maps"),
                    "ssl_certs_dir": self.storage.join("ssl"),
                    "general_storage_dir": self.storage.join("general"),
                    "spoe_dir": at("spoe"),
                    "spoe_transaction_dir": at("spoe-tx"),
                    "dataplane_storage_dir": at("state"),
                },
            },
            "haproxy": {
                "config_file": at("haproxy.cfg"),
                "haproxy_bin": self.haproxy,
                "master_worker_mode": true,
                "reload": {
                    "reload_strategy": "custom",
                    "reload_delay": self.reload_delay,
                    "reload_cmd": reload,
                    "restart_cmd": "false",
                },
            },
            "log_targets": [
                { "log_to": "file", "log_file": at("api.log"), "log_level": "info", "log_types": ["app", "access"] },
            ],
        });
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
            if self.client_certificates {
                settings["dataplaneapi"]["tls"]["tls_ca"] = json!(at("ca.crt"));
            }
        }
        Ok(std::fs::write(
            at("api.yaml"),
            serde_json::to_string_pretty(&settings)?,
        )?)
    }
}
