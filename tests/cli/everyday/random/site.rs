//! A realistic site as plain data, its random edits, and the configuration that stands for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use crate::support::*;

/// One team's service, which answers under `/<key>` with its key.
#[derive(Clone)]
pub struct Service {
    pub backend: String,
    group: String,
    /// A map entry leads to it, and not a rule.
    is_in_map: bool,
    is_pool: bool,
    pub machines: BTreeMap<String, Arc<Machine>>,
}

#[derive(Clone)]
pub struct Design {
    port: u16,
    frontend: String,
    map: String,
    /// The names of the group that denies `/admin`, and of the one that allows everything.
    guards: [String; 2],
    allow_priority: i64,
    pub services: BTreeMap<String, Service>,
    counter: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    RenameBackend,
    Replace,
    SplitOrMerge,
    ReplaceWithDead,
    Retire,
    RenameFrontend,
    AddService,
    RenameGroups,
    RenameMap,
    Reorder,
    MoveServer,
}

/// In this order, so that a short run meets each.
pub const EDITS: [Edit; 11] = [
    Edit::RenameBackend,
    Edit::Replace,
    Edit::SplitOrMerge,
    Edit::ReplaceWithDead,
    Edit::Retire,
    Edit::RenameFrontend,
    Edit::AddService,
    Edit::RenameGroups,
    Edit::RenameMap,
    Edit::Reorder,
    Edit::MoveServer,
];

impl Design {
    pub fn new(port: u16, random: &mut Rng) -> Result<Design> {
        let mut design = Design {
            port,
            frontend: "edge".into(),
            map: "paths.map".into(),
            guards: ["deny".into(), "allow".into()],
            allow_priority: 10,
            services: BTreeMap::new(),
            counter: 0,
        };
        (0..4).try_for_each(|_| design.add_service(random))?;
        Ok(design)
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.counter += 1;
        format!("{prefix}{}", self.counter)
    }

    fn machines(&mut self, key: &str, count: usize) -> Result<BTreeMap<String, Arc<Machine>>> {
        (0..count)
            .map(|_| Ok((self.fresh("m"), Arc::new(Machine::start(key)?))))
            .collect()
    }

    fn add_service(&mut self, random: &mut Rng) -> Result<()> {
        let key = self.fresh("s");
        let service = Service {
            backend: self.fresh("be"),
            group: self.fresh("route"),
            is_in_map: self.services.len().is_multiple_of(2),
            is_pool: random.bool(),
            machines: self.machines(&key, random.usize(1..4))?,
        };
        self.services.insert(key, service);
        Ok(())
    }

    pub fn edit(&mut self, edit: Edit, random: &mut Rng) -> Result<()> {
        let key = random.choice(self.services.keys()).unwrap().clone();
        let mut service = self.services.remove(&key).unwrap();
        match edit {
            Edit::Retire if self.services.len() > 1 => return Ok(()),
            Edit::Retire => {}
            Edit::AddService if self.services.len() < 5 => self.add_service(random)?,
            Edit::AddService => {}
            Edit::RenameBackend => service.backend = self.fresh("be"),
            Edit::RenameFrontend => self.frontend = self.fresh("edge"),
            Edit::RenameMap => self.map = self.fresh("paths") + ".map",
            Edit::SplitOrMerge => service.is_pool = !service.is_pool,
            Edit::Reorder => self.allow_priority = random.i64(-9..10),
            Edit::RenameGroups => {
                service.group = self.fresh("route");
                self.guards = [self.fresh("deny"), self.fresh("allow")];
            }
            Edit::MoveServer => {
                let (_, machine) = service.machines.pop_first().unwrap();
                service.machines.insert(self.fresh("m"), machine);
            }
            Edit::Replace | Edit::ReplaceWithDead => {
                service.machines = self.machines(&key, random.usize(1..4))?;
                let dead = service.machines.values().filter(|_| edit != Edit::Replace);
                dead.for_each(|machine| machine.stop());
            }
        }
        self.services.insert(key, service);
        Ok(())
    }

    pub fn hcl(&self) -> String {
        let service = |(key, it): (&String, &Service)| {
            let ports: BTreeMap<_, _> = it
                .machines
                .iter()
                .map(|(name, it)| (name, it.port()))
                .collect();
            let values = json!({
                "backend": it.backend, "group": it.group, "in_map": it.is_in_map,
                "pool": it.is_pool, "ports": ports,
            });
            (key.clone(), values)
        };
        let values = json!({
            "services": Value::Object(self.services.iter().map(service).collect()),
            "port": self.port, "frontend": self.frontend, "map": self.map,
            "guards": self.guards, "allow_priority": self.allow_priority,
        });
        format!(
            "locals {{\n site = {values}\n}}\n{}",
            include_str!("site.tf")
        )
    }
}
