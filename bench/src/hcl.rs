//! The Terraform configuration of a job.

use crate::contender::Contender;
use crate::job::Job;
use crate::servers::{BACKEND, FALL, INTER_MS, RISE, Servers};

/// The text of main.tf. Maps are literal locals, since the CLI works out an inline `for` again for each instance.
pub fn configuration(contender: Contender, job: Job, servers: &Servers, port: u16) -> String {
    let entries: String = servers
        .0
        .iter()
        .map(|(name, address)| format!("{name} = {{ address = \"{address}\", port = {port}, check = true }}\n"))
        .collect();
    let parent = format!("parent_type = \"backend\"\nparent_name = \"{BACKEND}\"");
    let checks = format!("inter = {INTER_MS}\nrise = {RISE}\nfall = {FALL}");
    let server = format!(
        "{parent}\nname = each.key\naddress = each.value.address\nport = each.value.port\n\
         check = each.value.check\n{checks}"
    );
    let blocks = if contender == Contender::Floor {
        format!("resource \"terraform_data\" \"web\" {{\nfor_each = local.servers\ninput = {{\n{server}\n}}\n}}")
    } else if job.is_pooled() {
        format!(
            "resource \"haproxy_servers\" \"web\" {{\n{parent}\nservers = local.servers\noptions = {{\n{checks}\n}}\n}}"
        )
    } else {
        format!("resource \"haproxy_server\" \"web\" {{\nfor_each = local.servers\n{server}\n}}")
    };
    let imports = if job == Job::Import {
        format!(
            "import {{\nfor_each = local.servers\nto = haproxy_server.web[each.key]\n\
             id = \"backend/{BACKEND}/${{each.key}}\"\n}}\n"
        )
    } else {
        String::new()
    };
    format!("locals {{\nservers = {{\n{entries}}}\n}}\n{blocks}\n{imports}")
}
