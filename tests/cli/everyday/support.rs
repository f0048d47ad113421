//! What the tests of everyday changes share.

pub use crate::support::*;

/// A frontend that answers 404 unless a rule says otherwise.
pub const EDGE: &str = "frontend www\n  bind 127.0.0.1:{port}\n  default_backend nothing\n\n\
                        backend nothing\n  http-request return status 404\n";

pub const CREATE_FIRST: &str = "lifecycle { create_before_destroy = true }";

/// Runs `change` under load on `path`, and demands that no request fails.
pub fn without_loss<T>(site: &Site, path: &str, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let load = Load::start(site.bed.port(1), &[path], 2);
    std::thread::sleep(std::time::Duration::from_millis(100));
    let result = change()?;
    assert_no_loss(load);
    Ok(result)
}

/// Stops the load, and demands that it has had answers and no failure.
#[track_caller]
pub fn assert_no_loss(load: Load) {
    let report = load.stop();
    assert!(report.failed.is_empty() && report.ok > 0, "{report:?}");
}

/// Applies each step under requests for `path`. A step with a phrase must be refused with it. Only
/// the machines `old` and `new` may answer, and in the end `new` must.
pub fn assert_turns_to_new(
    site: &Site,
    path: &str,
    steps: &[(String, Option<&str>)],
) -> Result<()> {
    let answers = answers_during(site.bed.port(1), &[path], || {
        for (hcl, refusal) in steps {
            match refusal {
                Some(phrase) => assert_contains(&site.refused(hcl)?, &[phrase]),
                None => drop(site.apply(hcl)?),
            }
        }
        Ok(())
    })?;
    let last = steps.last().map(|(hcl, _)| hcl);
    assert_eq!(
        answers,
        ["new", "old"].map(|it| format!("{path} {it}")),
        "{last:?}"
    );
    assert_eq!(http_get(site.bed.port(1), path)?, (200, "new".to_owned()));
    assert_converged(site);
    Ok(())
}

/// Applies `hcl` one resource at a time, which must succeed.
pub fn apply_serially(site: &Site, hcl: impl AsRef<str>) -> Result<()> {
    site.tf.write(hcl)?;
    apply_with(site, &["-parallelism=1"])
}

/// Applies with these options, which must succeed.
pub fn apply_with(site: &Site, options: &[&str]) -> Result<()> {
    let output = site
        .tf
        .run(&[&["apply", "-auto-approve"], options].concat())?;
    anyhow::ensure!(output.code == 0, "{}", output.text);
    Ok(())
}

pub fn status(site: &Site, path: &str) -> u16 {
    http_get(site.bed.port(1), path).unwrap().0
}

/// The plan is empty, and the file has no mark of anything unfinished.
#[track_caller]
pub fn assert_converged(site: &Site) {
    site.assert_plan(&[]);
    let file = site.bed.file().unwrap();
    for mark in ["terraform_held", "terraform_pending", "terraform_retired"] {
        assert!(!file.contains(mark), "{file}");
    }
}

pub fn names(prefix: &str, count: usize) -> std::collections::BTreeSet<String> {
    (0..count).map(|at| format!("{prefix}{at}")).collect()
}

/// `count` checked servers `<prefix>0`, `<prefix>1`, ... of `shop`, under the label `label`.
pub fn singles(label: &str, (prefix, count): (&str, usize), port: u16, more: &str) -> String {
    format!(
        r#"resource "haproxy_server" "{label}" {{
             for_each    = toset([for n in range({count}) : "{prefix}${{n}}"])
             name        = each.key
             parent_name = "shop"
             address     = "127.0.0.1"
             port        = {port}
             check       = true
             inter       = 200
             {more}
           }}
           "#
    )
}

/// The same servers as one pool.
pub fn pool((prefix, count): (&str, usize), port: u16, more: &str) -> String {
    format!(
        r#"resource "haproxy_servers" "web" {{
             parent_name = "shop"
             options     = {{ inter = 200 }}
             servers     = {{ for n in range({count}) : "{prefix}${{n}}" => {{ address = "127.0.0.1", port = {port}, check = true }} }}
             {more}
           }}
           "#
    )
}
