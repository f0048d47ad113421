//! Large changes to maps and to the lists of ACLs, which must go live with no reload and with no
//! moment in which an unchanged entry is missing.

use std::collections::BTreeSet;

use super::*;

/// Answers `listed` if the path, without its slash, matches `acl`.
fn answer_if_listed(acl: &str) -> String {
    let answer = "http-request return status 200 content-type text/plain string";
    format!("{answer} listed if {{ path,bytes(1),url_dec {acl} }}\n  {answer} free")
}

impl Site {
    /// Gives the file `list` these lines, and counts the reloads.
    fn reloads_for_list(&self, lines: &BTreeSet<String>) -> Result<u64> {
        let text = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
        std::fs::write(self.tf.dir().join("list.txt"), text)?;
        let body = "name = \"list\"\nsensitive_content = file(\"list.txt\")";
        self.reloads_for(resource("file", "list", body))
    }

    /// The same, while `kept` is asked for. Memory and disk must both end up with `lines`.
    #[track_caller]
    fn change_list(&self, lines: &BTreeSet<String>, kept: &str) -> u64 {
        let mut reloads = 0;
        let answers = answers_during(self.bed.port(1), &[kept], || {
            reloads = self.reloads_for_list(lines)?;
            Ok(())
        });
        assert_eq!(answers.unwrap(), [format!("{kept} listed")]);
        let command = format!("show acl {}", self.stored("general/list").display());
        let listing = self.bed.command(&command).unwrap();
        let patterns = listing.lines().filter_map(|line| line.split_once(' '));
        let mut running = Vec::from_iter(patterns.map(|(_, pattern)| pattern));
        running.sort_unstable();
        assert_eq!(running, Vec::from_iter(lines));
        let stored = self.on_disk("general/list").unwrap();
        assert_eq!(Vec::from_iter(stored.lines()), running);
        reloads
    }

    /// An API before 3.2 cannot swap a list safely, so it reloads where single edits will not do.
    fn reloads_for_a_swap(&self) -> u64 {
        u64::from(self.bed.api_version() < (3, 2))
    }
}

fn addresses(numbers: std::ops::Range<u32>) -> BTreeSet<String> {
    let address = |n| format!("10.0.{}.{}", n / 250, n % 250);
    numbers.map(address).collect()
}

#[test]
fn a_block_list_changes_with_no_reload() -> Result<()> {
    real_api_only!();
    let (site, kept) = (empty_site()?, "/10.0.4.7");
    let mut list = addresses(0..2_000);
    site.reloads_for_list(&list)?;
    site.serve(&answer_if_listed("-m ip -f {dir}/general/list"))?;

    list = addresses(5..2_010);
    list.insert("192.0.2.0/24".into());
    assert_eq!(site.change_list(&list, kept), 0);
    let answers = ["/10.0.0.4", "/10.0.8.9", "/192.0.2.9"].map(|path| site.get(path).unwrap());
    assert_eq!(answers, ["free", "listed", "listed"]);

    // The API refuses to add an address that the list matches already.
    list.remove("192.0.2.0/24");
    list.insert("192.0.2.9".into());
    let reloads = site.change_list(&list, "/192.0.2.9");
    assert_eq!(reloads, site.reloads_for_a_swap());
    assert_eq!(site.get("/192.0.2.10")?, "free");

    list = addresses(255..2_259);
    assert_eq!(site.change_list(&list, kept), 0, "500 changes");
    list = addresses(756..2_259);
    assert_eq!(site.change_list(&list, kept), 1, "501 changes");

    let mut bad = list.clone();
    bad.extend(["10.9.9.9".into(), "10.9.9.999/77".into()]);
    let error = site.reloads_for_list(&bad).unwrap_err();
    assert_contains(&format!("{error:#}"), &["was put back"]);
    assert_eq!(site.get("/10.9.9.9")?, "free");
    Ok(())
}

#[test]
fn a_pattern_reaches_haproxy_as_it_is_written() -> Result<()> {
    real_api_only!();
    let (site, kept) = (empty_site()?, "/Bad%20Bot");
    let mut list = BTreeSet::from(["Bad Bot".to_owned()]);
    site.reloads_for_list(&list)?;
    site.serve(&answer_if_listed("-m str -f {dir}/general/list"))?;

    let awkward = awkward_texts(8, 40, &[]).into_iter().enumerate();
    list.extend(awkward.map(|(n, text)| format!("{n}{text}")));
    list.insert("Bad Crawler".into());
    assert_eq!(site.change_list(&list, kept), 0);
    list.remove("Bad Crawler");
    assert_eq!(site.change_list(&list, kept), site.reloads_for_a_swap());
    list.insert("a;b".into());
    assert_eq!(site.change_list(&list, kept), 1);

    // A file that is also a page would keep its old text there.
    let page = "http-request return status 200 content-type text/plain file";
    let rule = format!(
        "{page} {} if {{ path /page }}",
        site.stored("general/list").display()
    );
    site.replace_in_file("http-request", &format!("{rule}\n  http-request"))?;
    list.insert("last".into());
    assert_eq!(site.change_list(&list, kept), 1);
    assert_contains(&site.get("/page")?, &["last"]);
    Ok(())
}

#[test]
fn any_number_of_new_map_entries_costs_no_reload() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let mut entries = BTreeMap::from([("/kept".to_owned(), "old".to_owned())]);
    let apply = |entries: &BTreeMap<String, String>| {
        std::fs::write(site.tf.dir().join("m.json"), json!(entries).to_string())?;
        let body = "name = \"m\"\nentries = jsondecode(file(\"m.json\"))";
        site.reloads_for(resource("map", "m", body))
    };
    apply(&entries)?;
    site.serve_map("map")?;

    // Lines of 16 bytes fill the API's 8,192 exactly, which is where it loses entries.
    entries.extend((0..3_000).map(|n| (format!("/{n:07}"), format!("v{n:05}"))));
    let awkward = awkward_texts(9, 40, &[]).into_iter().enumerate();
    entries.extend(awkward.map(|(n, text)| (format!("/a{n}"), text)));
    let mut lost = 0;
    site.proxy.set_fault(move |seen| {
        lost += usize::from(seen.method == "PUT" && seen.target.contains("runtime/maps"));
        (lost == 2 && seen.method == "PUT").then_some(Fault::LoseReply)
    });
    let answers = answers_during(site.bed.port(1), &["/kept"], || {
        assert_eq!(apply(&entries)?, 0);
        Ok(())
    })?;
    assert_eq!(answers, ["/kept old"]);
    assert_eq!(site.agreed_map(), entries);
    assert_eq!(site.get("/0002999")?, "v02999");
    Ok(())
}

#[test]
fn a_line_that_only_the_disk_has_is_loaded() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    site.reloads_for_list(&addresses(0..2))?;
    site.serve(&answer_if_listed("-m ip -f {dir}/general/list"))?;
    let list = site.stored("general/list");
    // What an operator adds at the socket is no reason to reload.
    site.bed
        .command(&format!("add acl {} 192.0.2.1", list.display()))?;
    site.assert_plan(&[]);
    std::fs::write(&list, "10.0.0.0\n10.0.0.1\n10.0.0.2\n")?;
    assert_eq!(site.reloads_for_list(&addresses(0..3))?, 1);
    assert_eq!(site.get("/10.0.0.2")?, "listed");
    site.assert_plan(&[]);
    Ok(())
}

#[test]
fn overlapping_ranges_answer_as_they_will_after_a_reload() -> Result<()> {
    real_api_only!();
    let site = empty_site()?;
    let hcl = |entries: &str| {
        resource(
            "map",
            "m",
            &format!("name = \"m.map\"\nentries = {{ {entries} }}"),
        )
    };
    site.apply(hcl("\"5:100\" = \"wide\""))?;
    site.serve("http-request return status 200 content-type text/plain lf-string %[path,field(2,/),map_int({dir}/maps/m.map)]")?;
    site.apply(hcl("\"5:100\" = \"wide\", \"1:10\" = \"low\""))?;
    assert_eq!(site.get("/7")?, "low");
    Ok(())
}
