//! What a user does with jobs.

use serde_json::json;
use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

use super::browser::Browser;
use super::phone::assert_readable;
use super::{URL, named};

pub(super) fn mends_a_document_and_holds_and_releases_its_job(site: &Sandbox, browser: &Browser) {
    let (root, alice) = (site.root(), site.alice());
    let broken = format!("#!/bin/sh\n{}#SBATCH --time=soon\ntrue\n", "# A remark.\n".repeat(80));
    root.write("/dev/shm/broken.sh", &broken);
    root.write("/dev/shm/latin.sh", b"#!/bin/sh\necho \xe9\n");
    browser.open(&format!("{URL}/submit"));
    browser.type_into("#file", "/dev/shm/latin.sh");
    browser.await_text(".trouble", "latin.sh is not UTF-8");
    browser.type_into("#file", "/dev/shm/broken.sh");
    wait_until("the file's text", || browser.on("textarea", "return it.value") == broken);
    browser.click("main .primary");
    browser.await_text(".trouble", "Line 82: ");
    assert_eq!(browser.text("#lines mark"), "82");
    let selected =
        browser.on("textarea", "return it.value.slice(it.selectionStart, it.selectionEnd)");
    assert_eq!(selected, "#SBATCH --time=soon");
    let is_beside_its_line = "const text = document.querySelector('textarea'), top = text.getBoundingClientRect().top;
        const place = it.getBoundingClientRect().top - top;
        return place > 0 && place < text.clientHeight && Math.abs(place + text.scrollTop - 10 - 81 * 20) < 2";
    wait_until("the mark", || browser.on("#lines mark", is_beside_its_line) == true);
    assert_readable(browser, "submit", &["Line 82"]);

    // As Windows saves it.
    let mended = "\u{feff}#!/bin/sh\r\n#SBATCH -J Protein-Fold_run42\r\necho é\r\n";
    root.write(
        "/dev/shm/mended.sh",
        Vec::from_iter(mended.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    browser.type_into("#file", "/dev/shm/mended.sh");
    browser.await_gone("#lines mark");
    browser.click("#hold");
    let before = alice.json(&["jobs"]).as_array().unwrap().len();
    browser.double_click("main .primary");
    browser.await_text("#detail", "held until it is released");
    assert_eq!(alice.json(&["jobs"]).as_array().unwrap().len(), before + 1);

    root.json(&["nodes", "pause"]);
    let job = alice.job(&alice.json(&["jobs", "--name", "protein-fold"])[0]["id"]);
    for (method, is_held) in [("DELETE", false), ("PUT", true), ("DELETE", false)] {
        let button = format!("[data-call='{method} /v1/jobs/{}/hold']", job.id);
        browser.double_click(&button);
        browser.await_gone(&button);
        assert_eq!(job.status()["held"], is_held);
    }
    root.json(&["nodes", "unpause"]);
    browser.await_text("#stdout", "é");
    job.completed();

    for part in ["fold", "protein-fold", "RUN42+"] {
        browser.open(&format!("{URL}/jobs?name={part}"));
        assert!(browser.text("tbody tr:only-child").contains("Protein-Fold_run42"), "{part}");
    }
}

pub(super) fn finds_the_member_that_failed(site: &Sandbox, browser: &Browser) {
    let script = "[ $SLURM_ARRAY_TASK_ID != 70 ] || [ -e ~/mended ] || exit 3";
    let array = site.alice().submit_script(script, &["--array=10-200:10"]);
    browser.open(&format!("{URL}/jobs/{}", array.id));
    browser.await_text("#detail", "19 of 20 members completed, 1 failed");
    browser.await_text("#job > .facts .badge", "failed");
    let label = format!("{}_70", array.id);
    assert_readable(browser, "array", &[&label, "exit code 3"]);
    browser.click("#members tbody a");
    browser.await_text("h1", &label);
    assert!(browser.text(".facts").contains("Index 70 of sweep"));

    browser.open(&format!("{URL}/jobs?sweep={}", array.id));
    let labels = browser.on("tbody", "return Array.from(it.rows, (row) => row.cells[0].innerText)");
    assert_eq!(labels, json!(Vec::from_iter((1..=20).map(|n| format!("{}_{n}0", array.id)))));
    let failed = site.alice().json(&["jobs", "--sweep", &array.id, "--state", "failed"]);
    assert_eq!([&failed[0]["index"], &failed[0]["exit_code"]], [70, 3]);

    site.alice().sh("touch mended");
    browser.open(&format!("{URL}/jobs/{}", array.id));
    browser.click("[data-call$=rerun]");
    browser.await_text("#detail", "20 of 20 members completed");
}

pub(super) fn downloads_kept_files(site: &Sandbox, browser: &Browser) {
    let script = "echo 42 >'résumé; 1.txt'; mkdir out; echo 43 >out/inner";
    let job = site.alice().submit_script(script, &["--keep", "résumé; 1.txt", "--keep", "out"]);
    browser.open(&format!("{URL}/jobs/{}", job.id));
    browser.await_text("#files", "out");
    assert_readable(browser, "job-files", &["résumé; 1.txt", "3 B"]);
    browser.save_downloads_in("/dev/shm/downloads");
    for (row, read, contents) in
        [(1, "cat 'résumé; 1.txt'", "42\n"), (2, "tar -xOf out.tar", "43\n")]
    {
        browser.click(&format!("#files tr:nth-child({row}) a"));
        let read = format!("cd /dev/shm/downloads && {read}");
        wait_until(&read, || site.root().run(&["sh", "-c", &read]).stdout == contents);
    }
    let as_another = super::on_socket(&site.user("bob"), &format!("/jobs/{}/files/0", job.id), &[]);
    assert!(as_another.contains("there is no job"), "{as_another}");
}

pub(super) fn reads_a_long_and_growing_log(site: &Sandbox, browser: &Browser) {
    let alice = site.alice();
    let script = r"await() { until [ -e ~/$1 ]; do sleep 0.1; done; }
        seq -f 'line %06g of many' 30000
        printf '\033[1;31mred\033[0m \033[38;5;21mblue\033[m \033]0;title\007\033[2Kplain\n10%%\r100%%\nhalf\033[3'
        await second; printf '2mgreen\033[0m\n'
        await third; seq -f 'more %06g of many' 30000; echo last
        await fourth; seq -f 'rest %06g of many' 9000; echo finished";
    let job = alice.submit_script(script, &[]);
    job.await_output("half");
    browser.open(&format!("{URL}/jobs/{}", job.id));
    browser.await_text("#stdout", "half");
    let assert_starts_at_a_line = || {
        let text = browser.text("#stdout");
        let mut lines = text.lines();
        assert!(lines.next().unwrap().contains("left out") && text.len() < 410_000);
        assert_eq!(lines.next().unwrap().len(), "line 000001 of many".len());
    };
    assert_starts_at_a_line();
    browser.on("#stdout [style]", "getSelection().selectAllChildren(it)");
    alice.sh("touch second");
    browser.await_text("#stdout", "green");
    assert!(browser.text("#stdout").ends_with("of many\nred blue plain\n100%\nhalfgreen\n"));
    let colours =
        "return Array.from(it.querySelectorAll('[style]'), (it) => getComputedStyle(it).color)";
    assert_eq!(
        browser.on("#stdout", colours),
        json!(["rgb(242, 117, 109)", "rgb(0, 0, 255)", "rgb(86, 199, 139)"])
    );
    assert_readable(browser, "job-log", &["running", "Cancel"]);
    alice.sh("touch third");
    // What is selected stays, even when the box is full.
    browser.await_text("#stdout", "more 0");
    browser.await_refresh();
    assert_eq!(browser.on("body", "return getSelection().toString()"), "red");
    browser.on("body", "getSelection().removeAllRanges()");
    browser.await_text("#stdout", "last");
    alice.sh("touch fourth");
    browser.await_text("#stdout", "finished");
    assert_starts_at_a_line();
    job.completed();
}

pub(super) fn keeps_their_place_in_the_list(site: &Sandbox, browser: &Browser) {
    let alice = site.alice();
    let long = alice.submit_with(&named(Jsdl::sh("true"), &"wide".repeat(30), "demo"), &["--hold"]);
    browser.open(&format!("{URL}/jobs"));
    assert_readable(browser, "jobs", &["queued", "completed", "held until it is released"]);
    browser.set_width(910);
    let place = "return [it.scrollLeft, document.activeElement.innerText]";
    let before = browser
        .on(".scroll", &format!("it.querySelector('a').focus(); it.scrollLeft = 20; {place}"));
    assert_eq!(before, json!([20, long.id]));
    alice.submit_with(&named(Jsdl::sh("true"), "newer", "demo"), &["--hold"]);
    browser.await_text("tbody tr", "newer");
    assert_eq!(browser.on(".scroll", place), before);
    browser.set_width(1280);
}

pub(super) fn is_led_on_from_a_wrong_address(site: &Sandbox, browser: &Browser) {
    for (path, message) in [
        ("jobs/9999", "there is no job 9999"),
        ("jobs/abc", "\"abc\" is not a job's id"),
        ("nope", "there is no page /nope"),
        ("jobs/1/files/x", "`x`"),
        ("jobs?state=lost", "lost"),
        ("jobs?owner=bob", "only an admin"),
        ("?span=year", "year"),
    ] {
        browser.open(&format!("{URL}/{path}"));
        assert!(browser.text(".trouble").contains(message), "{path}: {}", browser.text("body"));
        assert!(browser.text("header").contains("alice") && browser.text("nav").contains("Jobs"));
    }
    browser.screenshot("failure");
    assert!(super::on_socket(&site.alice(), "/v1/nope", &[]).starts_with(r#"{"error":"#));
}
