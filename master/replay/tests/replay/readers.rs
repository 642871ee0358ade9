use std::io::Write;

use flate2::write::GzEncoder;
use topcluster_replay::{ReadOptions, Skip, Trace};

use crate::support::*;

const SACCT: &str = "\
JobID|JobName|User|State|Submit|Start|Elapsed|Timelimit|NCPUS
7|sort | uniq|ann|COMPLETED|2024-03-01T08:00:00|2024-03-01T08:00:05|1-01:00:00|UNLIMITED|4
7.batch|batch||COMPLETED|2024-03-01T08:00:05|2024-03-01T08:00:05|1-01:00:00||4
8|gone|bo|CANCELLED by 1000|2024-03-01T08:01:00|None|00:00:00|30:00|1
9_[2-5]|sweep|bo|PENDING|2024-03-01T08:02:00|Unknown|00:00:00|30:00|1
9_1|sweep|bo|TIMEOUT|2024-03-01T08:02:00|2024-03-01T08:03:00|30:00|30:00|2K
10|long|bo|RUNNING|2024-03-01T08:04:00|2024-03-01T08:04:00|10:00|30:00|1
";

const PBS: &str = "\
03/01/2024 08:00:00;Q;1.s;queue=batch
03/01/2024 08:00:10;S;1.s;user=ann ctime=1000 start=1010
03/01/2024 08:00:20;R;1.s;user=ann ctime=1000 start=1010 end=1020
03/01/2024 08:00:30;S;1.s;user=ann ctime=1000 start=1030
03/01/2024 08:00:35;Q;2.s;queue=batch
03/01/2024 08:01:30;E;1.s;user=ann account=\"a end=5\" ctime=1000 start=1030 end=1090 \
Resource_List.ncpus=8 Resource_List.walltime=01:00:00
03/01/2024 08:02:00;E;3[].s;user=bo ctime=1100 start=1100 end=1120 Resource_List.ncpus=1
03/01/2024 08:02:00;E;3[1].s;user=bo ctime=1100 start=1100 end=1120 exec_host=a/0-3,6+b/0*2
";

type Row = (String, String, f64, f64, Option<f64>, Option<f64>, u32);

/// Id, user, submission after the first, run time, requested time, recorded wait and cores.
fn rows(trace: &Trace) -> Vec<Row> {
    let rows = trace.jobs.iter().map(|job| {
        let (user, submit) =
            (trace.users[job.user as usize].clone(), job.submit - trace.jobs[0].submit);
        (job.id.to_string(), user, submit, job.run, job.requested, job.recorded_wait, job.cores)
    });
    rows.collect()
}

fn rows_of(log: impl AsRef<[u8]>) -> Vec<Row> {
    rows(&read(log).unwrap())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn swf_is_read_as_real_logs_write_it() {
    let trace = read(
        "; MaxJobs: 99 (wrong)\n\
         2\t1700000060 4 9.5 -1 -1 -1 8 -1 -1 1 -1 -1 -1 -1 -1 -1 -1 extra fields\n\
         3 1700000070 0 -1 4 -1 -1 4 60 -1 5 3 -1 -1 -1 -1 -1 -1\n\
         4 1700000080 0 10 0 -1 -1 -1 60 -1 5 3 -1 -1 -1 -1 -1 -1\n\
         1 1700000000 -1 30 4.00 -1 -1 2 60 -1 1 3 -1 -1 -1 -1 -1 -1",
    )
    .unwrap();
    let expected = [
        ("1".into(), "3".into(), 0.0, 30.0, Some(60.0), None, 4),
        ("2".into(), String::new(), 60.0, 9.5, None, Some(4.0), 8),
    ];
    assert_eq!(rows(&trace), expected);
    assert_eq!(trace.skipped.to_string(), "1 without a run time, 1 without cores");
}

#[test]
fn sacct_gives_the_jobs_that_ran_and_counts_the_others() {
    let trace = read(SACCT).unwrap();
    let expected = [
        ("7".into(), "ann".into(), 0.0, 90_000.0, None, Some(5.0), 4),
        ("9_1".into(), "bo".into(), 120.0, 1800.0, Some(1800.0), Some(60.0), 2048),
    ];
    assert_eq!(rows(&trace), expected);
    assert_eq!(trace.skipped.to_string(), "2 never started, 1 had not ended");
}

#[test]
fn sacct_may_have_any_delimiter_or_be_aligned() {
    let plain = SACCT.replace("sort | uniq", "sort");
    for delimiter in [",", ";", "\t", ";|;"] {
        assert_eq!(rows_of(plain.replace('|', delimiter)), rows_of(SACCT), "{delimiter}");
    }
    let aligned =
        |line: &str| line.split('|').map(|field| format!("{field:>19} ")).collect::<String>();
    let mut lines: Vec<_> = plain.lines().map(aligned).collect();
    lines.insert(1, format!("{} ", "-".repeat(19)).repeat(9));
    assert_eq!(rows_of(lines.join("\n")), rows_of(SACCT));
    assert_eq!(rows_of(SACCT.replace('\n', "|\n")), rows_of(SACCT));
}

#[test]
fn sacct_without_a_header_needs_its_columns_named() {
    let (header, body) = SACCT.split_once('\n').unwrap();
    assert!(complaint(read(body)).contains("name its columns with --columns"));
    let columns = header.split('|').map(Into::into).collect();
    let options = ReadOptions { columns, ..ReadOptions::default() };
    assert_eq!(rows(&read_with(body, &options).unwrap()), rows_of(SACCT));
}

#[test]
fn sacct_with_its_default_columns_is_told_which_to_save() {
    let log = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|1|COMPLETED|0:0";
    assert!(complaint(read(log)).starts_with("1: the `sacct` columns lack Submit, Elapsed; save"));
}

#[test]
fn a_pbs_job_counts_once_with_its_last_start() {
    let trace = read(PBS).unwrap();
    let expected = [
        ("1.s".into(), "ann".into(), 0.0, 60.0, Some(3600.0), Some(30.0), 8),
        ("3[1].s".into(), "bo".into(), 100.0, 20.0, None, Some(0.0), 7),
    ];
    assert_eq!(rows(&trace), expected);
    assert_eq!(trace.skipped.to_string(), "1 never started");
}

#[test]
fn a_pbs_job_has_the_cores_that_it_was_given() {
    for (attributes, cores) in [
        ("exec_host=a/0+a/1+a/2+a/3 Resource_List.ncpus=1 Resource_List.nodes=1:ppn=4", 4),
        ("exec_host=a/0 Resource_List.ncpus=8", 8),
        ("exec_host=a/0*2+b/0 exec_vnode=(a:ncpus=2:mem=1gb)+(b:ncpus=1) Resource_List.ncpus=8", 3),
        ("Resource_List.ncpus=1 Resource_List.nodes=2:ppn=4:fast+node7:ppn=2", 10),
        ("total_execution_slots=6 Resource_List.ncpus=1", 6),
    ] {
        let log = format!("03/01/2024 08:01:30;E;1.s;ctime=1 start=2 end=3 {attributes}");
        assert_eq!(read(log).unwrap().jobs[0].cores, cores, "{attributes}");
    }
}

/// As `sacct` prints it, from rows of `JobID|JobName|User|Submit|Elapsed|Timelimit|NCPUS|AllocTRES`.
fn table(without: &[&str], rows: &[&str]) -> String {
    let names =
        ["JobID", "JobName", "User", "Submit", "Elapsed", "Timelimit", "NCPUS", "AllocTRES"];
    let widths = [12, 10, 9, 19, 10, 10, 10, 10];
    let line = |row: &str| {
        let fields = row.split('|').zip(names).zip(widths);
        let shown =
            fields.filter(|((_, name), _)| !without.contains(name)).map(|((text, name), width)| {
                match text.len() > width && name != "Elapsed" {
                    true => format!("{}+ ", &text[..width - 1]),
                    false => format!("{text:>width$} "),
                }
            });
        shown.collect::<String>() + "\n"
    };
    let head = [names.join("|"), widths.map(|width| "-".repeat(width)).join("|")];
    head.iter().map(String::as_str).chain(rows.iter().copied()).map(line).collect()
}

#[test]
fn a_step_whose_id_is_cut_is_no_job_and_a_job_whose_id_is_cut_is_one() {
    let rows = [
        "12345678_100|a|ann|2024-03-01T08:00:00|01:00|30:00|4|cpu=4",
        "12345678_100.batch|batch||2024-03-01T08:00:00|01:00||4|cpu=4",
        "12345678_100.extern|extern||2024-03-01T08:00:00|01:00||4|cpu=4",
        "12345678_2000|a|ann|2024-03-01T08:00:00|01:00|30:00|2|cpu=2",
        "12345678_2000.0|solver||2024-03-01T08:00:09|00:50||2|cpu=2",
        "12345678_2001|a|ann|2024-03-01T08:00:00|01:00|30:00|2|cpu=2",
    ];
    let cores = |log| Vec::from_iter(read(log).unwrap().jobs.iter().map(|job| job.cores));
    assert_eq!(cores(table(&[], &rows)), [4, 2, 2]);
    let bare = ["JobName", "User", "Timelimit"];
    assert_eq!(cores(table(&bare, &rows[..5])), [4, 2]);
    assert!(complaint(read(table(&bare, &rows))).starts_with("8: the id \"12345678_20+\" is cut"));
}

#[test]
fn a_value_that_does_not_fit_its_column_is_read_or_named() {
    let rows = [
        "1|a|ann|2024-03-01T08:00:00|01:00|Partition_Limit|4|billing=4,cpu=4",
        "2|a|ann|2024-03-01T08:00:00|12-00:00:01|14-00:30:00|16|billing=16,cpu=16",
    ];
    let jobs = read(table(&[], &rows)).unwrap().jobs;
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| (job.run, job.requested, job.cores))),
        [(60.0, None, 4), (1_036_801.0, Some(1_211_400.0), 16)]
    );
    let complaint = complaint(read(table(&["NCPUS"], &rows)));
    assert!(
        complaint.starts_with("3: AllocTRES is `billing=4+`, which is not whole"),
        "{complaint}"
    );
}

#[test]
fn a_date_is_read_with_its_offset() {
    let log = |date| format!("JobID|Submit|Elapsed|NCPUS\n1|2024-03-01T{date}|01:00|1");
    for date in ["07:00:00", "07:00:00Z", "08:00:00+0100", "01:30:00-05:30", "09:00:00 +02"] {
        assert_eq!(read(log(date)).unwrap().jobs[0].submit, 1_709_276_400.0, "{date}");
    }
    assert!(complaint(read(log("08:00:00+1"))).starts_with("2: Submit is"));
}

#[test]
fn a_directory_of_overlapping_dumps_has_each_job_once() {
    for log in [SACCT, PBS] {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("january"), log).unwrap();
        std::fs::write(directory.path().join("february.gz"), gzip(log)).unwrap();
        let trace = Trace::read(&[directory.path().into()], &ReadOptions::default()).unwrap();
        assert_eq!(rows(&trace), rows_of(log));
        assert_eq!(trace.skipped.count(Skip::Duplicate), 2);
    }
}

#[test]
fn how_a_log_was_saved_changes_nothing() {
    for log in [SACCT, PBS, &generated(5, 8, 0)] {
        let utf16 = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants: [Vec<u8>; 5] = [
            format!("\u{feff}{}", log.replace('\n', "\r\n")).into(),
            log.replace('\n', "\r").into(),
            format!("$ cat log\n\n{}", log.replace('\n', "\n\n")).into(),
            utf16,
            gzip(log),
        ];
        for variant in variants {
            assert_eq!(rows_of(variant), rows_of(log));
        }
    }
}

#[test]
fn a_file_of_another_kind_is_told_what_was_expected() {
    for log in [&b"<JobDefinition/>"[..], b"a,b\n1,2\n", b"\x7fELF\x02\x01\x00\xff"] {
        assert!(complaint(read(log)).starts_with("1: this is not a workload log; expected the"));
    }
    assert_eq!(complaint(read("")), " no job to replay");
    assert_eq!(
        complaint(read(swf(&[[0, -1, 1, 1]]))),
        " no job to replay; skipped: 1 without a run time"
    );
}

#[test]
fn a_damaged_line_is_named_or_on_request_skipped() {
    let good = swf(&[[0, 10, 1, 10]]);
    let cases = [
        (format!("{good}2 5 -1 10\n"), "2: an SWF record has 18 fields, and this has 4"),
        (format!("2 5 -1 10\n{good}"), "1: an SWF record has 18 fields, and this has 4"),
        (good.clone() + &good.replacen("10", "NaN", 1), "2: the run time (field 4) is `NaN`"),
        (SACCT.replace("2024-03-01T08:02:00|2", "01/03/2024 08:02|2"), "6: Submit is `01/03/2024"),
    ];
    let options = ReadOptions { skip_unreadable: true, ..ReadOptions::default() };
    for (log, expected) in cases {
        let complaint = complaint(read(&log));
        assert!(complaint.starts_with(expected), "{complaint}");
        let trace = read_with(&log, &options).unwrap();
        assert_eq!((trace.jobs.len(), trace.skipped.count(Skip::Unreadable)), (1, 1));
    }
}

#[test]
fn a_cut_off_archive_and_an_endless_line_are_refused() {
    let archive = gzip(&generated(500, 8, 0));
    assert!(complaint(read(&archive[..archive.len() / 2])).contains("the file is damaged here"));
    assert_eq!(complaint(read(vec![b'1'; 17 << 20])), "1: a log's line may have at most 16 MiB");
}

#[test]
fn the_example_trace_is_the_generators() {
    assert_eq!(std::fs::read_to_string(example("example.swf")).unwrap(), generated(1000, 256, 0));
    assert_ne!(generated(20, 256, 1), generated(20, 256, 0));
}
