//! Several nodes behind one provider block.

mod drift;
mod lookups;
mod outages;
mod returning;
mod rollout;
mod slots;
mod soak;
mod text;

use std::collections::BTreeSet;

use crate::support::*;

/// Balancers that start alike, each behind a fault proxy, and a root module for them.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub tf: Workspace,
}

pub struct Node {
    pub bed: Bed,
    pub proxy: Proxy,
}

impl Node {
    pub fn start(options: Options) -> Result<Node> {
        let bed = Bed::start(options)?;
        Ok(Node {
            proxy: Proxy::start(bed.url())?,
            bed,
        })
    }

    fn running(&self) -> BTreeSet<String> {
        self.bed.servers("shop").unwrap().into_keys().collect()
    }

    fn stat(&self, server: &str, column: &str) -> String {
        self.bed.servers("shop").unwrap()[server][column].clone()
    }

    fn writes(&self) -> usize {
        self.proxy
            .requests()
            .iter()
            .filter(|seen| seen.method != "GET")
            .count()
    }

    fn edit(&self, from: &str, to: &str) -> Result<()> {
        self.bed.api().edit_raw(|text| {
            assert!(text.contains(from), "{from:?} is not in\n{text}");
            text.replacen(from, to, 1)
        })
    }

    /// From its next commit on, nothing reaches the API. That commit gets `fault`.
    fn go_away_at_commit(&self, fault: Fault) {
        let mut gone = false;
        self.proxy.set_fault(move |seen| match gone {
            true => Some(Fault::LoseRequest),
            false => is_commit(seen)
                .then(|| fault.clone())
                .inspect(|_| gone = true),
        });
    }

    fn come_back(&self) {
        self.proxy.set_fault(|_| None);
    }
}

impl Cluster {
    fn start(count: usize, sections: &str) -> Result<Cluster> {
        Cluster::with(count, &Options::with(sections))
    }

    fn with(count: usize, options: &Options) -> Result<Cluster> {
        let nodes = (0..count)
            .map(|at| Node::start(options.clone().as_node(at)))
            .collect::<Result<_>>()?;
        // `urls` wins over the variable.
        let cluster = Cluster {
            nodes,
            tf: workspace("http://127.0.0.1:9")?,
        };
        cluster.list(&Vec::from_iter(0..count), "")?;
        Ok(cluster)
    }

    /// Puts these nodes in `urls`.
    fn list(&self, nodes: &[usize], more: &str) -> Result<()> {
        let urls: Vec<String> = nodes.iter().map(|at| self.url(*at)).collect();
        let block = format!("provider \"haproxy\" {{\n urls = {urls:?}\n {more}\n}}\n");
        Ok(std::fs::write(self.tf.dir().join("provider.tf"), block)?)
    }

    fn url(&self, node: usize) -> String {
        self.nodes[node].proxy.url()
    }

    fn apply(&self, hcl: impl AsRef<str>) -> Result<String> {
        self.tf.write(hcl)?;
        Ok(self.tf.apply()?.text)
    }

    fn refused(&self, hcl: impl AsRef<str>) -> Result<String> {
        self.tf.write(hcl)?;
        failure(&self.tf, &["apply", "-auto-approve"])
    }

    fn each<T>(&self, read: impl Fn(&Node) -> T) -> Vec<T> {
        self.nodes.iter().map(read).collect()
    }

    fn forget_requests(&self) {
        self.each(|node| node.proxy.clear());
    }

    #[track_caller]
    fn assert_running(&self, servers: &[&str]) {
        for (at, node) in self.nodes.iter().enumerate() {
            assert_eq!(Vec::from_iter(node.running()), servers, "node {at}");
        }
    }

    #[track_caller]
    fn assert_converged(&self) {
        assert_eq!(self.tf.plan().unwrap(), Default::default());
        self.each(|node| assert_eq!(node.bed.api().open_transactions().unwrap(), 0));
    }
}
