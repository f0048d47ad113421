//! Certificates, and one bind that serves them all.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rcgen::{CertificateParams, KeyPair};
use serde_json::json;
use testbed::Bed;

use super::{Workload, changed_by, names};
use crate::hcl::{self, Hcl};
use crate::job::Step;
use crate::objects::Objects;
use crate::site::Node;

pub struct Certificates(BTreeMap<String, Issued>);

struct Issued {
    /// Its top four bits are never zero, so HAProxy prints it in full.
    serial: u32,
    certificate: String,
    key: String,
}

impl Certificates {
    pub fn new(count: u32) -> Result<Self> {
        let issued = names("c", count).zip(0x1000_0000..).map(|(name, serial)| {
            let issued = Issued::new(&name, serial)?;
            Ok((name, issued))
        });
        issued.collect::<Result<_>>().map(Self)
    }
}

impl Issued {
    fn new(name: &str, serial: u32) -> Result<Self> {
        let (key, mut params) = (
            KeyPair::generate()?,
            CertificateParams::new([format!("{name}.example.com")])?,
        );
        params.serial_number = Some(u64::from(serial).into());
        Ok(Self {
            serial,
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn path(storage: &Path, name: &str) -> PathBuf {
    storage.join(format!("ssl/{name}.pem"))
}

impl Workload for Certificates {
    fn advance(&mut self, step: Step) -> Result<()> {
        self.0.retain(|_, _| step != Step::Destroy);
        for (name, issued) in self.0.iter_mut().take(changed_by(step)) {
            *issued = Issued::new(name, issued.serial + (1 << u16::BITS))?;
        }
        Ok(())
    }

    fn configuration(&self, hcl: Hcl, port: u16) -> String {
        let pairs = self
            .0
            .iter()
            .map(|(name, issued)| (name, json!([issued.certificate, issued.key])));
        let certificate =
            "name = \"${each.key}.pem\"\ncertificate = each.value[0]\nprivate_key = each.value[1]";
        // The bind names their directory, since a line has no room for any number of files.
        let paths = format!(
            "[for name, _ in local.pairs : {}]",
            hcl.reference("certificate", "[name]", "path")
        );
        let bind = format!(
            "name = \"tls\"\nparent_name = \"www\"\naddress = \"127.0.0.1\"\nport = {port}\nssl = true\n\
             ssl_certificate = dirname({paths}[0])"
        );
        hcl::local("pairs", pairs)
            + &hcl.resource("certificate", "for_each = local.pairs", certificate)
            + &hcl.resource("bind", "", &bind)
    }

    fn objects(&self) -> Vec<Objects> {
        vec![
            Objects::each("certificate", self.0.keys(), |name| format!("{name}.pem")),
            Objects::one("bind", "frontend/www/tls"),
        ]
    }

    fn check_running(
        &self,
        Node {
            bed, port, storage, ..
        }: &Node,
    ) -> Result<()> {
        for (name, issued) in &self.0 {
            let reply = bed.command(&format!("show ssl cert {}", path(storage, name).display()))?;
            let wanted = [
                "Status: Used".to_owned(),
                format!("Serial: {:X}", issued.serial),
            ];
            let served = wanted
                .iter()
                .all(|wanted| reply.lines().any(|line| line == wanted));
            ensure!(served, "HAProxy does not serve the wanted {name}: {reply}");
        }
        let listens = TcpStream::connect(("127.0.0.1", *port)).is_ok();
        ensure!(
            listens != self.0.is_empty(),
            "the bind does not listen, or still does"
        );
        Ok(())
    }

    fn check_saved(&self, bed: &Bed) -> Result<()> {
        ensure!(
            fs::read_dir(bed.dir().join("ssl"))?.count() == self.0.len(),
            "the number of files is wrong"
        );
        for (name, issued) in &self.0 {
            let saved = fs::read_to_string(path(bed.dir(), name))?;
            ensure!(
                saved.contains(issued.certificate.trim()),
                "the file of {name} holds another certificate"
            );
        }
        Ok(())
    }
}
