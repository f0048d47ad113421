//! The ways to reach the API, and the ways in which that fails.

mod addresses;
mod idle;
mod mistakes;
mod proxies;
mod replies;
mod tls;

use crate::support::*;

const LOOKUP: &str = "data \"haproxy_backend\" \"x\" { name = \"shop\" }\n";

/// A balancer, and a root module with no fault proxy between them.
struct Shop {
    bed: Bed,
    tf: Workspace,
}

impl Shop {
    fn start(options: Options) -> Result<Shop> {
        let bed = Bed::start(options)?;
        Ok(Shop {
            tf: workspace(&bed.url())?,
            bed,
        })
    }

    fn trust_the_bed(&self) -> &Self {
        self.tf
            .env("HAPROXY_CA_CERTIFICATE", self.bed.ca_certificate().unwrap());
        self
    }

    /// Points the only server at a new machine, which must then take the traffic and leave nothing
    /// to plan.
    fn assert_works(&self) -> Result<()> {
        self.assert_works_with("")
    }

    /// The same with `more` resources.
    fn assert_works_with(&self, more: &str) -> Result<()> {
        let name = format!("machine {}", fastrand::u64(..));
        let machine = Machine::start(&name)?;
        self.tf
            .write(server("a", machine.port(), "drain_timeout = \"0s\"") + more)?;
        self.tf.apply()?;
        assert_eq!(http_get(self.bed.port(1), "/")?, (200, name));
        assert_eq!(self.tf.plan()?, [].into());
        Ok(())
    }
}

/// Plans with one server in the state, expects one error, and gives the output.
fn plan_error(tf: &Workspace, phrases: &[&str]) -> Result<String> {
    let output = failure(tf, &["plan"])?;
    assert_contains(&output, phrases);
    assert_eq!(
        (output.matches("Error:").count(), tf.state()?.len()),
        (1, 1),
        "{output}"
    );
    Ok(output)
}

/// A second HAProxy, whose first port leads to the API of `bed`.
fn relay(bed: &Bed, address: &str, lines: &str) -> Result<Bed> {
    let url = bed.url();
    let (_, api) = url.split_once("://").unwrap();
    Bed::start(Options::with(&format!(
        "listen relay\n  bind {address}:{{port}}\n  {lines}\n  server api {api}\n"
    )))
}
