//! One of the soak's two states: a configuration that changes at random, and what it should make
//! the nodes do.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::lifecycle::cases::Case;
use crate::support::*;

/// A server with a machine of its own, which stops when it is dropped.
struct Member {
    machine: Machine,
    weight: u8,
}

pub struct Tenant {
    name: &'static str,
    pub tf: Workspace,
    /// Each with its port, and with how many of its updates it is configured, if at all.
    cases: Vec<(&'static Case, u16, Option<usize>)>,
    singles: BTreeMap<String, Member>,
    pool: BTreeMap<String, Member>,
    /// Out of the configuration, and running until an apply has succeeded.
    retired: Vec<Member>,
    /// The value of each group's response header.
    groups: BTreeMap<String, u32>,
    /// The values of an owned map's entry, a shared map's, and a file.
    stored: [u32; 3],
    certificate: Option<(String, String)>,
    maxconn: Option<u32>,
    next: u32,
}

impl Tenant {
    pub fn new(name: &'static str, cases: Vec<(&'static Case, u16)>, tf: Workspace) -> Tenant {
        Tenant {
            name,
            tf,
            maxconn: (name == "a").then_some(2000),
            cases: cases
                .into_iter()
                .map(|(case, port)| (case, port, None))
                .collect(),
            singles: BTreeMap::new(),
            pool: BTreeMap::new(),
            retired: Vec::new(),
            groups: BTreeMap::new(),
            stored: [0; 3],
            certificate: None,
            next: 0,
        }
    }

    /// Makes a few random changes, and writes the configuration.
    pub fn change(&mut self, random: &mut Rng) -> Result<()> {
        for _ in 0..random.usize(1..10) {
            self.next += 1;
            let (name, pooled) = (format!("{}{}", self.name, self.next), random.bool());
            let members = if pooled {
                &mut self.pool
            } else {
                &mut self.singles
            };
            let chosen = random.choice(members.keys().cloned().collect::<Vec<_>>());
            match (random.usize(..14), chosen) {
                (0 | 1, _) if members.len() < 6 => {
                    members.insert(
                        name,
                        Member {
                            machine: Machine::start("up")?,
                            weight: 1,
                        },
                    );
                }
                (0..=2, Some(chosen)) => self.retired.extend(members.remove(&chosen)),
                (3, Some(chosen)) => members.get_mut(&chosen).unwrap().weight = random.u8(..20),
                (4, Some(chosen)) => {
                    let moved = Member {
                        machine: Machine::start("up")?,
                        weight: members[&chosen].weight,
                    };
                    self.retired.extend(members.insert(chosen, moved));
                }
                (5 | 6, _) => {
                    let group = format!("{}{}", self.name, random.usize(..4));
                    if self.groups.insert(group.clone(), self.next).is_some() && random.bool() {
                        self.groups.remove(&group);
                    }
                }
                (7, _) => self.stored[random.usize(..3)] = self.next,
                (8, _) => {
                    let pair = rcgen::generate_simple_self_signed([format!("{name}.test")])?;
                    self.certificate = (random.usize(..4) > 0)
                        .then(|| (pair.cert.pem(), pair.signing_key.serialize_pem()));
                }
                (9, _) => self.maxconn = self.maxconn.map(|_| random.u32(1900..2000)),
                _ => {
                    let at = random.usize(..self.cases.len());
                    let (case, _, steps) = &mut self.cases[at];
                    *steps = (steps.is_none() || random.usize(..3) > 0)
                        .then(|| random.usize(..=2 * case.updates.len()));
                }
            }
        }
        self.tf.write(self.hcl())
    }

    fn hcl(&self) -> String {
        let (own, [entry, shared, file]) = (self.name, self.stored);
        let settings = |Member { machine, weight }: &Member| {
            format!(
                "address = \"127.0.0.1\"\nport = {}\nweight = {weight}\ncheck = true\n",
                machine.port()
            )
        };
        const PARENT: &str = "parent_name = \"shop\"\ndrain_timeout = \"1s\"";
        let resource = |kind: &str, label: &str, body: String| {
            format!("resource \"haproxy_{kind}\" \"{label}\" {{\n{body}\n}}\n")
        };
        let header = |name: &str, format: &str| {
            format!(
                "{{ type = \"add-header\", hdr_name = \"X-Soak\", hdr_format = \"{name}={format}\" }}"
            )
        };
        let rules = |group: &str, headers: String| {
            resource(
                "rules",
                group,
                format!("name = \"{group}\"\nparent_name = \"www\"\nhttp_response = [{headers}]"),
            )
        };
        let entries: String = self
            .pool
            .iter()
            .map(|(name, member)| format!("{name} = {{\n{}}}\n", settings(member)))
            .collect();
        let lookups = [
            ("entry", "haproxy_map.own"),
            ("shared", "haproxy_map.shared"),
            ("file", "haproxy_file.it"),
        ]
        .map(|(name, file)| {
            header(
                &format!("{own}-{name}"),
                &format!("%[str(k),map(${{{file}.path}})]"),
            )
        });

        let mut hcl = vec![
            resource(
                "servers",
                "pool",
                format!("{PARENT}\nservers = {{\n{entries}}}"),
            ),
            resource(
                "map",
                "own",
                format!("name = \"{own}.map\"\nentries = {{ k = \"{entry}\" }}"),
            ),
            resource("map", "shared", format!("name = \"{own}-shared.map\"")),
            resource(
                "map_entry",
                "it",
                format!("map = haproxy_map.shared.name\nkey = \"k\"\nvalue = \"{shared}\""),
            ),
            resource(
                "file",
                "it",
                format!("name = \"{own}.txt\"\ncontent = \"k {file}\\n\""),
            ),
            rules(&format!("{own}-stored"), lookups.join(", ")),
        ];
        for (name, member) in &self.singles {
            hcl.push(resource(
                "server",
                name,
                format!("name = \"{name}\"\n{PARENT}\n{}", settings(member)),
            ));
        }
        hcl.extend(
            self.groups
                .iter()
                .map(|(group, value)| rules(group, header(group, &value.to_string()))),
        );
        hcl.extend(self.certificate.iter().map(|(certificate, key)| {
            resource(
                "certificate",
                "it",
                format!(
                    "name = \"{own}.pem\"\ncertificate = {certificate:?}\nprivate_key = {key:?}"
                ),
            )
        }));
        hcl.extend(
            self.maxconn
                .map(|maxconn| resource("global", "it", format!("maxconn = {maxconn}"))),
        );
        hcl.extend(self.cases.iter().filter_map(|(case, port, steps)| {
            Some(
                case.resource((*steps)?)
                    .replace("{port}", &port.to_string())
                    .replace("{dir}", testbed::COMMON_DIR),
            )
        }));
        hcl.concat()
    }

    /// Once it has succeeded, the machines that it took out of service stop, as if Terraform
    /// destroyed them next.
    pub fn apply(&mut self) -> Result<()> {
        self.tf.apply()?;
        self.retired.clear();
        Ok(())
    }

    /// Each server's name, address and weight.
    pub fn servers(&self) -> impl Iterator<Item = [String; 3]> {
        let all = self.singles.iter().chain(&self.pool);
        all.map(|(name, it)| {
            [
                name.clone(),
                format!("127.0.0.1:{}", it.machine.port()),
                it.weight.to_string(),
            ]
        })
    }

    /// The values of the response header `X-Soak`.
    pub fn headers(&self) -> impl Iterator<Item = String> {
        let stored = ["entry", "shared", "file"].into_iter().zip(self.stored);
        let stored = stored.map(|(name, value)| format!("{}-{name}={value}", self.name));
        self.groups
            .iter()
            .map(|(group, value)| format!("{group}={value}"))
            .chain(stored)
    }

    /// Checks what the headers and the servers do not show.
    pub fn assert_on(&self, bed: &Bed) -> Result<()> {
        for (case, _, steps) in &self.cases {
            if let Some((command, sign)) = case.probe {
                assert_eq!(
                    bed.command(command)?.contains(sign),
                    steps.is_some(),
                    "{}",
                    case.kind
                );
            }
        }
        if let Some(maxconn) = self.maxconn {
            assert_contains(
                &bed.command("show info")?,
                &[&format!("\nMaxconn: {maxconn}\n")],
            );
        }
        let stored = std::fs::read_to_string(bed.dir().join(format!("ssl/{}.pem", self.name))).ok();
        match &self.certificate {
            Some((certificate, _)) => {
                assert_contains(&stored.unwrap_or_default(), &[certificate.trim()])
            }
            None => assert_eq!(stored, None),
        }
        Ok(())
    }
}
