//! A fault in a text is named by its line, and changes nothing.

use super::*;

#[test]
fn a_fault_is_named_by_the_users_own_line() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let text = |rules, more: &str| {
        let lines = format!(
            "  stats auth ops:hunter2\n{}{more}",
            line("a", a.port(), "")
        );
        edge(&site.bed, rules, &lines)
    };
    // The CLI prints the source of an attribute that an error is at, so a heredoc shows any leak.
    let hcl = |text: String| {
        format!(
            "resource \"haproxy_configuration\" \"edge\" {{\n name = \"edge\"\n text = sensitive(<<EOT\n{text}EOT\n)\n}}\n"
        )
    };
    site.apply(hcl(text("", "")))?;
    let (file, reloads) = (site.bed.file()?, site.bed.reloads()?);
    site.tf.env("TF_LOG_PROVIDER", "trace");
    let with_new_server = line("b", a.port(), "");
    for (text, phrases) in [
        (
            format!("mode http\n{}", text("", "")),
            ["Line 1", "out of section"],
        ),
        (text("", "backend shop"), ["Line 9", "declared at line 6"]),
        (
            text("  stats auth 'a:hunter2", ""),
            ["Line 3", "unmatched quote"],
        ),
        (text(".if 1", ""), ["Line 3", "non-terminated"]),
        (text("", "defaults base"), ["Line 1", "`from NAME`"]),
        (
            format!("defaults base\n{}", text("", "")),
            ["line 1", "already exists"],
        ),
        (
            text("  http-request deny if nope", &with_new_server),
            ["line 3", "no such ACL"],
        ),
        (
            text("", "\n  balanse first"),
            ["line 10", "unknown keyword 'balanse'"],
        ),
        (
            text("  use_backend gone if TRUE", ""),
            ["line 3", "unable to find required use_backend"],
        ),
        (
            text("", &"# filler\n".repeat(10_000)),
            ["10009 lines", "provider::haproxy::sections"],
        ),
    ] {
        let output = site.refused(hcl(text))?;
        assert_contains(&output, &phrases);
        assert!(!output.contains("hunter2"), "{output}");
        assert_eq!(
            (site.bed.file()?, site.bed.reloads()?),
            (file.clone(), reloads)
        );
    }
    let output = site.refused(configuration("# nothing", "exclusive = true"))?;
    assert_contains(&output, &["would empty the file"]);
    site.assert_settled();
    Ok(())
}

#[test]
fn a_text_that_cannot_start_is_taken_out_whole() -> Result<()> {
    real_api_only!();
    let (site, a) = (empty_site()?, Machine::start("a")?);
    let hcl = |rules: &str, weight| {
        configuration(&edge(&site.bed, rules, &line("a", a.port(), weight)), "")
    };
    site.apply(hcl("", "weight 1"))?;
    let taken = format!("  bind 127.0.0.1:{}\n  http-request deny", a.port());
    assert_contains(
        &site.refused(hcl(&taken, "weight 2"))?,
        &["cannot bind socket"],
    );
    assert_eq!(
        (site.visit()?, site.stat("a", "weight")?),
        ("a".into(), "1".into())
    );
    site.tf.write(hcl("", "weight 1"))?;
    site.assert_plan(&[]);
    Ok(())
}
