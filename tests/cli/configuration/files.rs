//! Whole files that were written by hand are imported, changed and rebuilt.

use super::*;
use crate::hand_written::{FILES, on_free_ports, running};

fn import_all(site: &Site) -> Result<()> {
    let output = site.tf.run(&["import", ADDRESS, "edge/*"])?;
    assert_eq!(output.code, 0, "{}", output.text);
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn ordinary_files_are_imported_and_rebuilt() -> Result<()> {
    real_api_only!();
    for (file, _, _) in FILES {
        let site = Site::with(Options {
            config: on_free_ports(&format!("{file}\n")),
            ..Options::default()
        })?;
        let before = running(&site.bed)?;
        site.tf.write(configuration(&site.bed.file()?, ""))?;
        import_all(&site)?;
        site.tf.destroy()?;
        assert!(running(&site.bed)?.is_empty());
        site.tf.apply()?;
        assert_eq!(running(&site.bed)?, before);
        site.assert_plan(&[]);
    }
    Ok(())
}

#[test]
fn a_file_that_the_api_would_alter_is_imported_and_changed() -> Result<()> {
    real_api_only!();
    let a = Machine::start("a")?;
    let site = Site::start(&format!(
        "frontend www\n bind 127.0.0.1:{{port}}\n.if defined(NEVER)\n http-request deny\n.endif\n default_backend shop\n\
         backend shop\n{} default-server weight 20\n\
         .if defined(NEVER)\nlisten never\n bind 127.0.0.1:{{port2}}\n.endif\n",
        line("a", a.port(), "weight 1")
    ))?;
    let text = site.bed.file()?;
    site.tf.write(configuration(&text, ""))?;
    import_all(&site)?;
    site.apply(configuration(&text.replace("weight 1", "weight 2"), ""))?;
    assert_eq!(
        (site.visit()?, site.stat("a", "weight")?),
        ("a".into(), "2".into())
    );
    assert!(http_get(site.bed.port(2), "/").is_err());
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn sections_under_a_condition_that_the_api_happens_to_keep_are_edited() -> Result<()> {
    real_api_only!();
    let site = Site::start(&format!(".if defined(NEVER)\nuserlist u\n.endif\n{SHOP}"))?;
    let text = site.bed.file()?;
    site.tf.write(configuration(&text, ""))?;
    import_all(&site)?;
    site.apply(configuration(&text.replace("mode http", "mode tcp"), ""))?;
    assert_contains(&site.bed.command("show stat")?, &[",tcp,"]);
    site.assert_plan(&[]);
    site.tf.destroy()?;
    assert!(!site.bed.file()?.contains(".if"));
    Ok(())
}
