//! Any argument may be unknown at plan time.

use terraform_provider_haproxy::plugin::{Attribute, Nesting, Provider, Type, Usage};
use terraform_provider_haproxy::provider::HaproxyProvider;

use crate::support::*;

/// Writes values as HCL, and makes some of them known only after `terraform_data.late` is applied.
struct Generator {
    random: fastrand::Rng,
    late: Vec<Value>,
}

impl Generator {
    fn late(&mut self, value: &Value) -> String {
        self.late.push(value.clone());
        format!("terraform_data.late.output[{}]", self.late.len() - 1)
    }

    fn expression(&mut self, value: &Value, ty: Option<&Type>) -> String {
        if value.is_null() || self.random.u8(..3) == 0 {
            return self.late(value);
        }
        match (value, ty) {
            (Value::Object(_), Some(Type::Nested(Nesting::Single, inner))) => {
                format!("{{\n{}}}", self.body(value, inner))
            }
            (Value::Object(map), Some(Type::Nested(_, inner))) => {
                format!(
                    "{{\n{}}}",
                    map.iter()
                        .map(|(key, entry)| format!("{key} = {{\n{}}}\n", self.body(entry, inner)))
                        .collect::<String>()
                )
            }
            (Value::Array(list), Some(Type::Nested(_, inner))) => {
                format!(
                    "[{}]",
                    list.iter()
                        .map(|element| format!("{{\n{}}},", self.body(element, inner)))
                        .collect::<String>()
                )
            }
            (Value::Object(map), _) => format!(
                "{{\n{}}}",
                map.iter()
                    .map(|(key, value)| format!("{key} = {}\n", self.expression(value, None)))
                    .collect::<String>()
            ),
            (Value::Array(list), _) => {
                format!(
                    "[{}]",
                    list.iter()
                        .map(|value| self.expression(value, None) + ",")
                        .collect::<String>()
                )
            }
            _ => value.to_string(),
        }
    }

    /// What `sample` sets, and a share of all other attributes as unknowns that turn out to be
    /// null.
    fn body(&mut self, sample: &Value, attributes: &[Attribute]) -> String {
        let mut body = String::new();
        for Attribute { name, ty, .. } in attributes
            .iter()
            .filter(|attribute| attribute.usage != Usage::Computed)
        {
            let value = &sample[name];
            body += &match ty {
                _ if value.is_null() && self.random.bool() => continue,
                Type::Nested(Nesting::Blocks, inner) => {
                    let count = self.late(&if value.is_null() {
                        json!([])
                    } else {
                        json!([1])
                    });
                    let content = format!("{{\n{}}}\n", self.body(value, inner));
                    if value.is_null() || self.random.bool() {
                        format!("dynamic \"{name}\" {{\nfor_each = {count}\ncontent {content}}}\n")
                    } else {
                        format!("{name} {content}")
                    }
                }
                _ => format!("{name} = {}\n", self.expression(value, Some(ty))),
            };
        }
        body
    }
}

/// A valid configuration of each resource. `n` keeps the objects apart, and `round` changes some
/// values.
fn samples(n: usize, round: u32, port: u16) -> [(&'static str, Value); 5] {
    let time = format!("{}s", round + 1);
    [
        (
            "server",
            json!({"name": format!("s{n}"), "parent_name": "shop", "address": "127.0.0.1", "port": 9, "inter": time, "weight": round, "options": {"pool_max_conn": "3", "tcp_ut": time}}),
        ),
        (
            "servers",
            json!({"parent_name": "shop", "parent_type": "backend", "options": {"inter": time}, "servers": {
                format!("p{n}a"): {"address": "127.0.0.1", "weight": round},
                format!("p{n}b"): {"address": "127.0.0.1", "options": {"maxconn": "2"}},
            }}),
        ),
        (
            "bind",
            json!({"name": format!("b{n}"), "parent_name": "www", "address": "127.0.0.1", "port": port, "tcp_user_timeout": time}),
        ),
        (
            "backend",
            json!({
                "name": format!("be{n}"), "server_timeout": time, "adv_check": "httpchk", "balance": {"algorithm": "first"},
                "httpchk_params": {"method": "GET", "uri": "/"}, "default_server": {"inter": time},
                "cookie": {"name": "id", "type": "insert", "domain": [{"value": ".example.test"}]},
            }),
        ),
        (
            "frontend",
            json!({"name": format!("fe{n}"), "backend": "shop", "client_timeout": time, "compression": {"algorithms": ["identity"], "types": ["text/plain"]}}),
        ),
    ]
}

#[test]
fn any_argument_may_be_unknown() -> Result<()> {
    real_api_only!();
    cli_with!(TerraformData);
    let site = Site::start(SHOP)?;
    let provider = HaproxyProvider::default();
    let schemas = provider.schemas();
    let ports = [(); 5].map(|()| site.bed.free_port());
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..2 {
        let mut generator = Generator {
            random: random.fork(),
            late: Vec::new(),
        };
        let login =
            json!({"url": site.bed.url(), "username": testbed::USER, "request_timeout": "20s"});
        let mut hcl = format!(
            "provider \"haproxy\" {{\n{}}}\n",
            generator.body(&login, &schemas.provider.attributes)
        );
        for (n, port) in ports.into_iter().enumerate() {
            for (kind, sample) in samples(n, round, port) {
                let attributes = &schemas.resources[&format!("haproxy_{kind}")].attributes;
                hcl += &format!(
                    "resource \"haproxy_{kind}\" \"r{n}\" {{\n{}}}\n",
                    generator.body(&sample, attributes)
                );
            }
        }
        std::fs::write(
            site.tf.dir().join("late.json"),
            json!(generator.late).to_string(),
        )?;
        site.apply(hcl + "resource \"terraform_data\" \"late\" { input = jsondecode(file(\"late.json\")) }\n")?;
        let running = site.bed.servers("shop")?;
        assert!(
            running.len() == 15
                && running
                    .values()
                    .filter(|server| server["weight"] == round.to_string())
                    .count()
                    >= 10
        );
        site.assert_plan(&[]);
    }
    Ok(())
}
