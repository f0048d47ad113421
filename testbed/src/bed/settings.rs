//! The real API's settings file.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::tls::Tls;
use crate::{PASSWORD, USER};

pub struct Settings<'a> {
    pub dir: &'a Path,
    pub haproxy: &'a Path,
    pub port: u16,
    pub reload_delay: u32,
    pub tls: Option<&'a Tls>,
    /// Takes the place of the master socket.
    pub reload_command: Option<&'a str>,
}

impl Settings<'_> {
    /// Writes `api.yaml`, as JSON, which is valid YAML.
    pub fn write(&self) -> Result<()> {
        let at = |name: &str| self.dir.join(name);
        // With the master socket the commands never run, and `false` makes it visible if they do.
        let reload = self.reload_command.unwrap_or("false");
        let mut settings = json!({
            "dataplaneapi": {
                "scheme": ["http"],
                "host": "127.0.0.1",
                "port": self.port,
                "user": [{ "name": USER, "password": PASSWORD, "insecure": true }],
                // The default directories are system-wide, and would mix beds.
                "transaction": { "transaction_dir": at("tx") },
                "resources": {
                    "maps_dir": at("maps"),
                    "ssl_certs_dir": at("ssl"),
                    "general_storage_dir": at("general"),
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
        if let Some(tls) = self.tls {
            // The plain listener stays, for the bed's own client.
            settings["dataplaneapi"]["scheme"] = json!(["http", "https"]);
            settings["dataplaneapi"]["tls"] = json!({
                "tls_host": "127.0.0.1",
                "tls_port": tls.port.number,
                "tls_certificate": at("api.crt"),
                "tls_key": at("api.key"),
            });
        }
        Ok(std::fs::write(at("api.yaml"), serde_json::to_string_pretty(&settings)?)?)
    }
}
