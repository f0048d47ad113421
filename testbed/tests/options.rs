//! Each option that makes a bed resemble a real node has the effect that tests rely on.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Bed, Options, http_get};

/// A frontend that answers every request with `status`.
fn site(status: u16) -> String {
    format!(
        "frontend www from base\n  bind 127.0.0.1:{{port}}\n  http-request return status {status}\n"
    )
}

fn status(bed: &Bed, port: usize) -> Result<u16> {
    Ok(http_get(bed.port(port), "/")?.0)
}

#[test]
fn without_validation_any_file_is_committed_and_reloads_succeed() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    let bed = Bed::start(Options {
        validates: false,
        ..Options::with(&site(201))
    })?;
    bed.api()
        .edit_raw(|text| text + "\nbackend shop\n  server one 127.0.0.1:1 track nope\n")?;
    assert!(bed.file()?.contains("track nope"));
    assert_eq!((bed.reloads()?, status(&bed, 1)?), (1, 201));
    Ok(())
}

#[test]
fn a_second_file_is_loaded_and_checked() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    let second = "frontend other from base\n  bind 127.0.0.1:{port2}\n  default_backend shop";
    let bed = Bed::start(Options {
        second_file: Some(second.to_owned()),
        ..Options::with("backend shop from base\n  http-request return status 201")
    })?;
    assert_eq!(status(&bed, 2)?, 201);
    bed.api()
        .edit_raw(|text| text.replace("status 201", "status 202"))?;
    assert_eq!(status(&bed, 2)?, 202);

    let rename = bed
        .api()
        .edit_raw(|text| text.replace("backend shop", "backend store"));
    let error = rename.unwrap_err().to_string();
    assert!(error.contains("default_backend"), "{error}");
    assert_eq!(bed.reloads()?, 1);
    Ok(())
}

#[test]
fn the_api_sees_a_hand_edit_only_if_it_watches_the_file() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    for (watches_file, seconds) in [(true, 30), (false, 2)] {
        let bed = Bed::start(Options {
            watches_file,
            ..Options::with("backend shop from base\n  retries 4")
        })?;
        bed.write_file(bed.file()?.replace("retries 4", "retries 7"))?;
        let is_seen = || {
            Ok::<_, anyhow::Error>(bed.api().get("configuration/backends/shop")?["retries"] == 7)
        };
        let deadline = Instant::now() + Duration::from_secs(seconds);
        while !is_seen()? && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(is_seen()?, watches_file);
    }
    Ok(())
}

#[test]
fn a_stored_file_can_be_named_through_a_link() -> Result<()> {
    let bed = Bed::start(Options {
        storage_behind_link: true,
        ..Options::with(&site(201))
    })?;
    std::fs::create_dir_all(bed.dir().join("general"))?;
    std::fs::write(bed.dir().join("general/page.txt"), "stored")?;
    let reply = format!(
        "status 200 content-type text/plain file {}/etc/general/page.txt",
        bed.dir().display()
    );
    bed.api()
        .edit_raw(|text| text.replace("status 201", &reply))?;
    assert_eq!(http_get(bed.port(1), "/")?, (200, "stored".to_owned()));
    Ok(())
}

#[test]
fn the_apis_user_can_live_in_the_managed_file() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    let bed = Bed::start(Options {
        users_in_file: true,
        ..Options::default()
    })?;
    assert!(bed.api().raw()?.contains("userlist controller"));
    bed.stop_api()?;
    bed.write_file(bed.file()?.replace("userlist controller", "userlist other"))?;
    let error = bed.start_api().unwrap_err().to_string();
    assert!(error.contains("api exited"), "{error}");
    Ok(())
}

#[test]
fn the_reload_command_fails_as_often_as_asked() -> Result<()> {
    if testbed::needs_real_api() {
        return Ok(());
    }
    let bed = Bed::start(Options {
        own_reload_command: true,
        ..Options::with(&site(201))
    })?;
    let edit = || {
        bed.api()
            .edit_raw(|text| text.replace("status 201", "status 202"))
    };
    // The API's rollback copy gets its hash from a good reload. Without one, the API's watcher
    // would read the restored file again and race the next edit.
    bed.api().edit_raw(|text| text)?;
    bed.fail_next_reloads(2)?;
    for _ in 0..2 {
        let error = edit().unwrap_err().to_string();
        assert!(error.contains("as the test asked"), "{error}");
    }
    assert_eq!((bed.reloads()?, status(&bed, 1)?), (1, 201));
    edit()?;
    assert_eq!((bed.reloads()?, status(&bed, 1)?), (2, 202));
    Ok(())
}

#[test]
fn a_hand_edit_goes_live_with_a_reload_by_hand() -> Result<()> {
    let bed = Bed::start(Options::with(&site(201)))?;
    bed.write_file(bed.file()?.replace("status 201", "status 202"))?;
    assert_eq!(status(&bed, 1)?, 201);
    bed.reload_by_hand()?;
    assert_eq!((bed.reloads()?, status(&bed, 1)?), (1, 202));
    Ok(())
}
