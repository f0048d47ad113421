//! The objects of one resource block, as somebody with an empty state finds and imports them.

use anyhow::{Result, ensure};

use crate::hcl;

pub struct Objects {
    /// Of `haproxy_<kind>.it`.
    kind: &'static str,
    /// Each import id, with its key where the block has `for_each`.
    ids: Vec<(Option<String>, String)>,
}

impl Objects {
    pub fn one(kind: &'static str, id: &str) -> Self {
        Self {
            kind,
            ids: vec![(None, id.to_owned())],
        }
    }

    pub fn each(
        kind: &'static str,
        keys: impl IntoIterator<Item = impl ToString>,
        id: impl Fn(&str) -> String,
    ) -> Self {
        let ids = keys
            .into_iter()
            .map(|key| key.to_string())
            .map(|key| (Some(key.clone()), id(&key)));
        Self {
            kind,
            ids: ids.collect(),
        }
    }

    pub fn imports(&self) -> String {
        let kind = self.kind;
        if let [(None, id)] = self.ids.as_slice() {
            return format!("import {{\nto = haproxy_{kind}.it\nid = {id:?}\n}}\n");
        }
        let ids = self
            .ids
            .iter()
            .filter_map(|(key, id)| Some((key.as_ref()?, format!("{id:?}"))));
        hcl::local(&format!("{kind}_ids"), ids)
            + &format!(
                "import {{\nfor_each = local.{kind}_ids\nto = haproxy_{kind}.it[each.key]\nid = each.value\n}}\n"
            )
    }

    /// The block that has `query` list them, with room for the other owner's.
    pub fn list(&self) -> String {
        format!(
            "list \"haproxy_{}\" \"all\" {{\nprovider = haproxy\nlimit = {}\n}}\n",
            self.kind,
            self.ids.len() + 1000
        )
    }

    pub fn check_listed(&self, printed: &str) -> Result<()> {
        let address = format!("list.haproxy_{}.all ", self.kind);
        let last_word = |line| str::split_whitespace(line).last();
        let listed: Vec<&str> = printed
            .lines()
            .filter(|line| line.starts_with(&address))
            .filter_map(last_word)
            .collect();
        // A pool is shown without the servers that its id selects.
        let is_listed = |id: &str| listed.contains(&id.trim_end_matches("/*"));
        ensure!(
            self.ids.iter().all(|(_, id)| is_listed(id)),
            "`query` does not list every {}",
            self.kind
        );
        Ok(())
    }

    /// By name, since `export` chooses between servers and pools.
    pub fn check_exported(&self, printed: &str) -> Result<()> {
        let is_exported = |id: &str| {
            id.rsplit('/')
                .next()
                .is_some_and(|name| printed.contains(name))
        };
        ensure!(
            self.ids.iter().all(|(_, id)| is_exported(id)),
            "`export` does not print every {}",
            self.kind
        );
        Ok(())
    }
}
