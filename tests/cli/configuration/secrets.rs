//! The passwords of a node stay out of the plans that follow an import.

use super::*;

const TEXT: &str = "userlist u\n  user ann insecure-password hunter1 # was: user ann password hunter2\n  \
                    ## user bob password hunter3\nbackend x\n  stats auth a:hunter4\n";

#[test]
fn an_import_shows_no_password_and_loses_none() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!("{SHOP}{TEXT}"))?;
    site.tf.write(configuration(TEXT, ""))?;
    let import = site
        .tf
        .run(&["import", ADDRESS, "edge/userlist:u,backend:x"])?;
    assert_eq!(import.code, 0, "{}", import.text);
    site.assert_plan(&[]);

    site.tf
        .write(configuration(&TEXT.replace("hunter", "new"), ""))?;
    let plan = site.tf.run(&["plan"])?.text;
    assert_contains(&plan, &["stats auth (sensitive)", "a:new4"]);
    assert!(!plan.contains("hunter"), "{plan}");
    let masked = configuration(&TEXT.replace("hunter1", "(sensitive)"), "");
    assert_contains(&site.refused(masked)?, &["line 2", "in place of a secret"]);

    // A password that changes behind its mask is drift, and an update writes the true one.
    site.tf.write(configuration(TEXT, ""))?;
    site.replace_in_file("a:hunter4", "a:other")?;
    site.assert_plan(&[(ADDRESS, "update")]);
    site.tf.apply()?;
    assert_contains(&site.bed.file()?, &["a:hunter4", "password hunter1"]);

    // A user that the text has never had may be another owner's `haproxy_user`.
    site.replace_in_file("userlist u", "userlist u\n  user eve insecure-password x")?;
    site.assert_plan(&[]);
    Ok(())
}
