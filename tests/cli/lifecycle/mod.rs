//! The checks that every resource must pass, from one table. All cases take each step together, in
//! one CLI run.

pub mod cases;

use std::collections::BTreeMap;
use std::ops::Range;

use self::cases::{CASES, Case};
use crate::support::*;

struct Run {
    site: Site,
    /// Each with its free port.
    cases: Vec<(&'static Case, u16)>,
}

fn address(case: &Case) -> String {
    format!("haproxy_{}.it", case.kind)
}

/// The cases that all of these beds can run, and a file that has what those cases need.
pub fn setting(beds: impl IntoIterator<Item = Options>) -> Result<(Vec<&'static Case>, Options)> {
    let stand_in = testbed::Kind::choose()? == testbed::Kind::StandIn;
    let mut cases: Vec<&Case> = CASES
        .iter()
        .filter(|case| case.basic || !stand_in)
        .collect();
    let mut newest = (0, 0);
    for options in beds {
        let bed = Bed::start(options)?;
        cases.retain(|case| runs_within(&bed, &(case.since..case.until)));
        newest = newest.max(bed.haproxy_version());
    }
    let options = options_for(&cases, newest);
    Ok((cases, options))
}

/// Whether the API and HAProxy are both of these versions.
pub fn runs_within(bed: &Bed, versions: &Range<(u32, u32)>) -> bool {
    versions.contains(&bed.api_version()) && versions.contains(&bed.haproxy_version())
}

/// A file that has what these cases need.
pub fn options_for(cases: &[&Case], haproxy_version: (u32, u32)) -> Options {
    let global =
        "global\n  localpeer here\n  expose-experimental-directives\n  insecure-fork-wanted\n";
    let mut options = Options::with(&cases.iter().map(|case| case.parents).collect::<String>());
    options.config = allow_deprecated(
        &options.config.replacen("global\n", global, 1),
        haproxy_version,
    );
    options
}

/// HAProxy 3 wants a directive for `program` sections, which older ones do not know.
pub fn allow_deprecated(config: &str, haproxy_version: (u32, u32)) -> String {
    let directive = if haproxy_version >= (3, 0) {
        "  expose-deprecated-directives\n"
    } else {
        ""
    };
    config.replacen("global\n", &format!("global\n{directive}"), 1)
}

/// Writes the files that the cases name.
pub fn write_files(bed: &Bed) -> Result<()> {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = pair.signing_key.serialize_pem();
    for (name, content) in [
        ("site.pem", pair.cert.pem() + &key),
        ("key.pem", key),
        (
            "503.http",
            "HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n".into(),
        ),
    ] {
        std::fs::write(bed.dir().join(name), content)?;
    }
    Ok(())
}

impl Case {
    /// With the first `steps` halves of its updates: an attribute's first value, then its second.
    pub fn resource(&self, steps: usize) -> String {
        let set = self
            .updates
            .iter()
            .enumerate()
            .filter(|(at, _)| 2 * at < steps);
        let set: String = set
            .map(|(at, (name, values))| {
                format!("{name} {}\n", values[(steps - 2 * at - 1).min(1)].0)
            })
            .collect();
        format!(
            "resource \"haproxy_{}\" \"it\" {{\n{}\n{}\n{set}}}\n",
            self.kind, self.identity, self.required
        )
    }
}

impl Run {
    fn start() -> Result<Run> {
        let (cases, options) = setting([Options::default()])?;
        let site = Site::with(options)?;
        write_files(&site.bed)?;
        Ok(Run {
            cases: cases
                .into_iter()
                .map(|case| (case, site.bed.free_port()))
                .collect(),
            site,
        })
    }

    /// Joins a text for each case.
    fn each(&self, text: impl Fn(&Case) -> String) -> String {
        self.cases
            .iter()
            .map(|(case, port)| self.fill(&text(case), *port))
            .collect()
    }

    fn fill(&self, text: &str, port: u16) -> String {
        text.replace("{port}", &port.to_string())
            .replace("{dir}", &self.site.bed.dir().to_string_lossy())
    }

    fn resources(&self, steps: usize) -> String {
        self.each(|case| case.resource(steps))
    }

    /// Each object's own text, by kind: its line, or its section. A group of rules also takes the
    /// lines that follow.
    fn texts(&self) -> Result<BTreeMap<&'static str, String>> {
        let file = self.site.bed.file()? + "\n";
        let text = |(case, port): &(&'static Case, u16)| {
            let mut lines = file
                .split_inclusive('\n')
                .skip_while(|line| !line.starts_with(&self.fill(case.line, *port)));
            let first = lines.next()?;
            let rest = lines.take_while(|line| {
                line.starts_with(' ')
                    && (!first.starts_with(' ') || line.contains("terraform_rules"))
            });
            Some((case.kind, first.to_owned() + &rest.collect::<String>()))
        };
        Ok(self.cases.iter().filter_map(text).collect())
    }

    fn assert_exist(&self, expected: bool) -> Result<()> {
        let texts = self.texts()?;
        for (case, _) in &self.cases {
            assert_eq!(
                texts.contains_key(case.kind),
                expected,
                "{}:\n{}",
                case.kind,
                self.site.bed.file()?
            );
            if let Some((command, sign)) = case.probe {
                let output = self.site.bed.command(command)?;
                assert_eq!(output.contains(sign), expected, "{}: {output}", case.kind);
            }
        }
        Ok(())
    }

    fn all_planned(&self, action: &str) -> BTreeMap<String, String> {
        self.cases
            .iter()
            .map(|(case, _)| (address(case), action.to_owned()))
            .collect()
    }
}

/// An older CLI leaves out only this part.
fn check_imports(run: &Run, steps: usize) -> Result<()> {
    cli_with!(ImportBlocks);
    let site = &run.site;

    // An import gives the applied state, and the data source the same values.
    let applied = site.tf.state()?;
    let other = workspace(&site.bed.url())?;
    let imports = run.each(|case| {
        format!(
            "import {{\n to = {}\n id = {:?}\n}}\n",
            address(case),
            case.import_id
        )
    });
    let lookups = run.each(|case| {
        let identity = if case.kind == "rules" {
            case.identity.replace("name = \"it\"", "")
        } else {
            case.identity.to_owned()
        };
        format!("data \"haproxy_{}\" \"it\" {{\n{identity}\n}}\n", case.kind)
    });
    other.write(run.resources(steps) + &imports + &lookups)?;
    assert_eq!(
        other.plan()?,
        run.all_planned("import"),
        "{}",
        other.run(&["plan"])?.stdout
    );
    other.apply()?;
    let imported = other.state()?;
    for (address, attributes) in &applied {
        assert_eq!(&imported[address], attributes);
        let set = attributes
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, value)| !value.is_null() && **value != json!([]));
        for (name, value) in set.filter(|(name, _)| {
            address != "haproxy_rules.it" || !matches!(name.as_str(), "id" | "name")
        }) {
            assert_eq!(
                &imported[&format!("data.{address}")][name],
                value,
                "{address}.{name}"
            );
        }
    }

    // A name that is taken is refused, with blocks that adopt the object as it is. A singleton is
    // simply there.
    let third = workspace(&site.bed.url())?;
    third.write(run.resources(steps))?;
    let refusals = String::from_utf8(third.command(&["apply", "-auto-approve"]).output()?.stderr)?;
    let named = run
        .cases
        .iter()
        .filter(|(case, _)| !case.identity.is_empty())
        .count();
    assert_eq!(
        (
            refusals.matches("already exists\n").count(),
            third.state()?.len()
        ),
        (named, run.cases.len() - named),
        "{refusals}"
    );
    let blocks: Vec<&str> = refusals
        .split("Error:")
        .filter_map(|error| error.get(error.find("  import {")?..))
        .collect();
    let fourth = workspace(&site.bed.url())?;
    // A password is not shown, and has to be given again.
    fourth.write(
        blocks
            .concat()
            .replace("username =", "password = \"x\"\nusername ="),
    )?;
    let plan = fourth.plan()?;
    assert!(
        plan.len() == blocks.len()
            && plan.len() + 1 >= named
            && plan.values().all(|action| action == "import"),
        "{plan:?}"
    );
    assert!(!refusals.contains("sesame'") && !blocks.concat().contains("sesame"));
    Ok(())
}

#[test]
fn every_resource_passes_the_standard_checks() -> Result<()> {
    let run = Run::start()?;
    let site = &run.site;

    // Only the required arguments, then an empty plan with and without a refresh.
    site.apply(run.resources(0))?;
    run.assert_exist(true)?;
    site.assert_plan(&[]);
    assert_eq!(
        site.tf
            .run(&["plan", "-refresh=false", "-detailed-exitcode"])?
            .code,
        0
    );
    let bare = run.texts()?;

    // Each attribute is set, and changed in place.
    let steps = 2 * CASES.iter().map(|case| case.updates.len()).max().unwrap();
    for step in 0..steps {
        assert_contains(
            &site.apply(run.resources(step + 1))?,
            &["0 added", "0 destroyed"],
        );
        let texts = run.texts()?;
        for (case, _) in &run.cases {
            case.updates
                .get(step / 2)
                .into_iter()
                .for_each(|(_, values)| assert_contains(&texts[case.kind], &[values[step % 2].1]));
        }
        site.assert_plan(&[]);
    }

    check_imports(&run, steps)?;

    // Every attribute is unset again.
    site.apply(run.resources(0))?;
    assert_eq!(run.texts()?, bare);

    // They disappear.
    site.bed.api().edit_raw(|file| {
        bare.values().fold(file + "\n", |file, text| {
            file.replacen(&format!("\n{text}"), "\n", 1)
        })
    })?;
    assert_eq!(site.tf.plan()?, run.all_planned("create"));
    site.tf.apply()?;
    run.assert_exist(true)?;

    let saved = std::fs::read(site.tf.dir().join("terraform.tfstate"))?;
    site.tf.destroy()?;
    run.assert_exist(false)?;
    site.assert_settled();

    // Their parents disappear too.
    std::fs::write(site.tf.dir().join("terraform.tfstate"), saved)?;
    let bare_file = Options::with("backend last\n")
        .config
        .replace("{dir}", &site.bed.dir().to_string_lossy());
    site.bed.api().edit_raw(|_| bare_file.clone())?;
    assert_eq!(site.tf.plan()?, run.all_planned("create"));
    Ok(())
}

#[test]
fn a_whole_balancer_comes_and_goes_in_one_apply() -> Result<()> {
    let (site, machine) = (Site::start("")?, Machine::start("m")?);
    let port = site.bed.free_port();
    site.apply(format!(
        r#"resource "haproxy_backend" "shop" {{ name = "shop" }}
           resource "haproxy_frontend" "www" {{
             name    = "www"
             backend = haproxy_backend.shop.id
           }}
           resource "haproxy_bind" "http" {{
             name        = "http"
             parent_name = haproxy_frontend.www.id
             address     = "127.0.0.1"
             port        = {port}
           }}
           {}"#,
        server(
            "m",
            machine.port(),
            "drain_timeout = \"0s\"\ndepends_on = [haproxy_backend.shop]"
        )
    ))?;
    assert_eq!(http_get(port, "/")?.1.trim(), "m");
    site.assert_plan(&[]);
    site.tf.destroy()?;
    assert!(!site.bed.command("show stat")?.contains("shop,") && !site.bed.file()?.contains("www"));
    Ok(())
}
