use std::fs::{self, File};

use serde_json::json;
use topcluster_integration_tests::Jsdl;

use super::here::{Here, staged};
use super::server::Server;

#[test]
fn files_directories_and_inline_data_go_in_and_come_out() {
    let here = Here::new();
    here.write("site/tree/a/b", "tree\n").write("mine", "mine\n");
    let site = here.path("site").display().to_string();
    let program =
        "<topcluster:InlineData>#!/bin/sh\ncat d/a/b in &gt;d/both</topcluster:InlineData>";
    let job = Jsdl::command("program", &[])
        .description(&staged("program", "", "", program))
        .description(&staged("in", "mine", "", "<DeleteOnTermination>true</DeleteOnTermination>"))
        .description(&staged("d", &format!("file://{site}/tree"), &format!("{site}/new/copy"), ""))
        .description(&staged("d/both", "", "back/both", ""));
    here.run(&job).assert_code(0);
    assert_eq!([here.read("site/new/copy/both"), here.read("back/both")], ["tree\nmine\n"; 2]);
    assert_eq!(here.read("mine"), "mine\n");
}

#[test]
fn creation_flags_decide_about_a_file_that_exists_and_deletion_comes_last() {
    let here = Here::new();
    let flag = |flag: &str| format!("<CreationFlag>{flag}</CreationFlag>");
    let [new, target] = ["new", "target"].map(|name| here.path(name).display().to_string());
    here.write("new", "new").write("target", "old");
    let place =
        format!("<posix:WorkingDirectory>{}</posix:WorkingDirectory>", here.path("w").display());
    let mut job =
        Jsdl::sh("cat overwrite; echo; cat append; echo; cat dontOverwrite").posix(&place);
    for name in ["overwrite", "append", "dontOverwrite"] {
        here.write(&format!("w/{name}"), "old");
        job = job.description(&staged(name, &new, "", &flag(name)));
    }
    let deleted = flag("append") + "<DeleteOnTermination>1</DeleteOnTermination>";
    let job = job.description(&staged("overwrite", "", &target, &deleted));
    assert_eq!(here.run(&job).text(), "new\noldnew\nold");
    assert_eq!(here.read("target"), "oldnew");
    assert_eq!(fs::read_dir(here.path("w")).unwrap().count(), 2);
}

#[test]
fn a_download_that_breaks_off_is_tried_again_and_an_upload_has_its_credential() {
    let (here, server) =
        (Here::new(), Server::answering(&[(200, 5, "wh"), (200, 5, "whole"), (201, 0, "")]));
    let url = format!("http://me:secret@{}/f?signature=1", server.address);
    here.run(&Jsdl::sh("echo ! >>f").description(&staged("f", &url, &url, ""))).assert_code(0);
    let (head, body) = server.requests.iter().last().unwrap();
    assert!(
        head.starts_with("put /f?signature=1 ") && head.contains("basic bwu6c2vjcmv0"),
        "{head}"
    );
    assert_eq!(body, "whole!\n");
}

#[test]
fn a_failed_transfer_fails_the_job_names_no_credential_and_loses_no_output() {
    let (here, server) = (Here::new(), Server::answering(&[(404, 0, ""), (302, 0, "")]));
    let url = format!("http://me:secret@{}/f?signature=secret", server.address);
    for (from, to, cause) in [(&*url, "", "404 Not Found"), ("", &*url, "302 Found")] {
        assert!(!here.path("f").exists());
        let output = here.run(&Jsdl::sh("echo result >f").description(&staged("f", from, to, "")));
        output.assert_code(1);
        assert!(output.stderr.contains(cause) && !output.stderr.contains("secret"), "{output:?}");
    }
    assert_eq!(here.read("f"), "result\n");
}

#[test]
fn a_missing_result_fails_a_job_that_had_succeeded_and_no_other() {
    let (here, kept) = (Here::new(), staged("result", "", "", ""));
    assert!(
        here.run(&Jsdl::sh("true").description(&kept)).stderr.contains("cannot stage out result")
    );
    here.run(&Jsdl::sh("exit 3").description(&kept)).assert_code(3);
}

#[test]
fn no_link_leads_a_name_out_of_the_jobs_directory() {
    let here = Here::new();
    here.write("outside/f", "untouched").write("d/plain", "");
    std::os::unix::fs::symlink(here.path("outside"), here.path("d/link")).unwrap();
    let link = json!({"name": "d", "from": "d"});
    for job in [
        json!({"executable": "true", "stage_in": [link, {"name": "d/link/f", "data": "x"}]}),
        json!({"executable": "true", "stage_in": [link], "stage_out": [{"name": "d/link/f", "delete": true}]}),
    ] {
        let output = here.run(&job);
        assert!(output.stderr.contains("its name leads out of"), "{output:?}");
    }
    assert_eq!(here.read("outside/f"), "untouched");
}

/// The same process is the client, the master and the host agent, and its child is the keeper.
#[test]
#[ignore = "long"]
fn a_gibibyte_streams_through_flat_memory() {
    let here = Here::new();
    File::create(here.path("large")).unwrap().set_len(1 << 30).unwrap();
    let report = "stat -c %s in; master=$(cut -d' ' -f4 /proc/$PPID/stat)
        awk '/VmHWM/ { print $2 }' /proc/$PPID/status /proc/$master/status";
    let output = here.run(&Jsdl::sh(report).description(&staged("in", "large", "", ""))).text();
    let numbers: Vec<u64> = output.lines().map(|line| line.parse().unwrap()).collect();
    // In KiB. A debug build of the master takes 80 MiB for an empty file.
    assert!(matches!(numbers[..], [0x4000_0000, ..200_000, ..200_000]), "{numbers:?}");
}

#[test]
fn limits_and_file_systems_are_what_the_document_says() {
    let here = Here::new();
    let job = Jsdl::sh(r#"ulimit -n; ulimit -t; touch "$T/x"; echo "$0""#)
        .posix("<posix:Argument filesystemName='HOME'>a b</posix:Argument>")
        .posix("<posix:Environment name='T' filesystemName='TMP'/>")
        .posix("<posix:OpenDescriptorsLimit>33</posix:OpenDescriptorsLimit>")
        .posix("<posix:CPUTimeLimit>7</posix:CPUTimeLimit>");
    let output = here.run(&job).text();
    assert!(output.starts_with("33\n7\n/") && output.ends_with("/a b\n"), "{output}");
    let roomy = Jsdl::sh("true").exact("IndividualDiskSpace", 1 << 52);
    assert!(here.run(&roomy).stderr.contains("MiB free, and the job asks for"));
    let group = Jsdl::sh("true").posix("<posix:GroupName>no-such-group</posix:GroupName>");
    assert!(here.run(&group).refusal().contains("primary group"));
}
