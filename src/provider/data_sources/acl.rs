//! `data "haproxy_acl"`.

use async_trait::async_trait;

use super::data_source::{DataSource, Question};
use crate::catalog::ACL;
use crate::config::{rules, words};
use crate::fleet::{EditError, Error, Node};
use crate::plugin::{Diagnostics, Path, Schema, Usage, Value};
use crate::provider::mapping::identity::Identity;
use crate::provider::resources::acl::{attributes, find, index_of, key_of};
use crate::provider::resources::rules::IDENTITY;

pub struct AclLookup;

#[async_trait]
impl DataSource for AclLookup {
    fn schema(&self) -> Schema {
        let about_index = "Its position among the section's ACLs, from 0. Needed only if several lines have the name.";
        Schema {
            description: "Looks up one ACL line.".into(),
            attributes: attributes(Usage::Computed, about_index),
        }
    }

    fn naming(&self) -> Option<Identity> {
        Some(IDENTITY)
    }

    /// SepehrImanian/haproxy went by `index` alone, which was 0 unless given. So the index decides
    /// where the name matches several lines or none.
    async fn ask(&self, question: Question<'_>, report: &mut Diagnostics) -> Result<Value, Error> {
        let Question { node, config, .. } = question;
        let index = index_of(config);
        let by_name = find(node, config, index.or(Some(0))).await;
        let mut values = match (by_name, index) {
            (Err(error @ Error::Edit(EditError::NotFound { .. })), Some(index)) => {
                let name = name_at(node, config, index).await?.ok_or(error)?;
                let detail = format!(
                    "The ACL at index {index} is named {name:?}, and was read. Correct `name` or `index`."
                );
                report.warning(Path::to("name"), "ACL has another name", detail);
                let mut identity = config.clone();
                identity.set("name", name);
                find(node, &identity, Some(index)).await?
            }
            (found, _) => found?,
        };
        values.set("index", config.get("index").clone());
        IDENTITY.copy(config, &mut values);
        Ok(values)
    }
}

/// The name of the section's ACL at `index`.
async fn name_at(node: &Node, identity: &Value, index: usize) -> Result<Option<String>, Error> {
    let all = node.config().rule_lines(&key_of(identity)).await?;
    let lines = rules::list(&all, ACL.keyword);
    Ok(lines.get(index).and_then(|line| {
        words::split(line)
            .words
            .get(1)
            .map(|name| (*name).to_owned())
    }))
}
