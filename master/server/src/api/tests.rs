//! The routes for jobs, on a master whose archive has records that were made by hand.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use serde_json::{Value, json};
use tempfile::TempDir;
use topcluster_api::{JobFilter, JobStatus, Order};
use topcluster_control::{Archive, Job, Obstacle, Submission};
use topcluster_engine::{App, Demand, Padding, Purpose, StepTimes, Time};
use topcluster_model::staging::{Remote, Target, Transfer};
use topcluster_model::{JobId, Shape};

use super::caller::Caller;
use super::{ApiError, dependencies, files, jobs, naming, rerun};
use crate::archive::Commit;
use crate::clock::now;
use crate::config::Config;
use crate::master::Master;
use crate::start::{Tasks, start};
use crate::store::{FORMAT, Store, Table, Transaction, job_key};
use crate::{index, migration};

struct Site {
    master: Master,
    _running: (Tasks, TempDir),
}

fn caller(name: &str) -> Caller {
    let (is_root, is_admin, has_session, token, groups) = Default::default();
    Caller { name: name.into(), is_root, is_admin, has_session, token, groups }
}

fn demand(owner: &str) -> Demand {
    Demand {
        owner: owner.into(),
        purpose: Purpose::Payload,
        shape: Shape::Cores(1),
        open_shape: None,
        memory_mib: None,
        wall_time: None,
        exclusive: false,
        rerunnable: true,
        needs: Arc::default(),
        lane: owner.into(),
        is_batch_job: false,
        resumable: None,
    }
}

fn failed_job(id: JobId, owner: &str, placeholder: &str, at: Time) -> Box<Job> {
    let run = json!({
        "placeholder": placeholder, "is_registered": false, "nodes": [],
        "marks": StepTimes::default(), "in_doubt": false,
    });
    let job = json!({
        "id": id, "name": "job", "demand": demand(owner), "submitted": at, "attempt": 1,
        "faults": [], "requeues": 0, "unpadded": Padding::default(), "was_started": true,
        "state": {"ended": {"outcome": {"failed": "it broke"}, "at": at, "run": run}},
    });
    serde_json::from_value(job).unwrap()
}

/// The end of a job whose applications each require the one before.
fn using(id: JobId, owner: &str, labels: &[&str]) -> Archive {
    let (mut job, mut stack) = (failed_job(id, owner, "9", now()), Vec::<App>::new());
    for &label in labels {
        let requires = Vec::from_iter(stack.last().map(|app| app.digest.clone()));
        stack.push(App { digest: label.into(), label: label.into(), requires, ..App::default() });
    }
    Arc::make_mut(&mut Arc::make_mut(&mut job.demand).needs).stack = stack;
    Archive::EndedJob(job)
}

fn accepted(id: JobId, owner: &str) -> Archive {
    Archive::Accepted { id, owner: owner.into(), receipt: None }
}

impl Site {
    /// Each job has ended, and is given with its owner and its id in the scheduler.
    fn with(jobs: &[(JobId, &str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (master, tasks) =
            start(Config::local(directory.path()), Vec::new(), Default::default()).unwrap();
        let site = Self { master, _running: (tasks, directory) };
        for &(id, owner, placeholder) in jobs {
            let ended = Archive::EndedJob(failed_job(id, owner, placeholder, now()));
            site.commit(vec![accepted(id, owner), ended]);
        }
        site
    }

    fn commit(&self, archive: Vec<Archive>) {
        self.master.archive.commit(Commit { archive, ..Commit::default() }).unwrap();
    }

    fn state(&self) -> State<Master> {
        State(self.master.clone())
    }

    async fn status(&self, id: &str) -> Result<JobStatus, ApiError> {
        naming::status(&self.master, &caller("al"), &id.parse().unwrap()).await
    }

    /// Has Al's array fail before any of its three members is made.
    fn add_array(&self, id: JobId, mut submission: Submission, indices: Value) {
        submission.indices = serde_json::from_value(indices).unwrap();
        let array = json!({
            "id": id, "name": "array", "demand": demand("al"), "count": 3, "max_running": 1,
            "submitted": now(), "state": {"ended": {"outcome": {"failed": "no"}, "at": now()}},
            "blockers": {}, "made": 0, "invalid": 0, "completed": 0, "failed": 0, "cancelled": 0,
        });
        self.commit(vec![
            accepted(id, "al"),
            Archive::Submission { id, owner: "al".into(), submission: submission.into() },
            Archive::Source {
                id,
                owner: "al".into(),
                source: "{}".into(),
                may_have_passwords: true,
            },
            Archive::Terms { id, owner: "al".into(), terms: Box::default() },
            Archive::EndedArray(serde_json::from_value(array).unwrap()),
        ]);
    }
}

#[tokio::test]
async fn an_id_means_our_own_job_and_else_the_latest_adopted_one() {
    let adopted = JobId::adopted;
    let site = Site::with(&[
        (JobId(1), "al", "50"),
        (JobId(2), "bo", "51"),
        (adopted(3), "al", "1"),
        (adopted(4), "al", "2"),
        (adopted(6), "al", "123"),
        (adopted(5), "al", "123"),
        (adopted(7), "bo", "123"),
        (adopted(8), "al", "1_4"),
        (adopted(9), "al", "124.server"),
    ]);
    for (name, id) in [
        ("1", JobId(1)),
        ("topcluster=1", JobId(1)),
        ("scheduler=50", JobId(1)),
        ("scheduler=1", adopted(3)),
        ("2", adopted(4)),
        ("123", adopted(6)),
        ("1000000000005", adopted(5)),
        ("1_4", adopted(8)),
        ("124", adopted(9)),
        ("124.server", adopted(9)),
    ] {
        assert_eq!(site.status(name).await.unwrap().id, id, "{name}");
    }
    for name in ["12", "50", "topcluster=2", "scheduler=51", "124.other", "1000000000007"] {
        assert!(matches!(site.status(name).await, Err(ApiError::NotFound(_))), "{name}");
    }
    assert_eq!(site.status("124").await.unwrap().label, "124.server");
}

#[tokio::test]
async fn a_member_answers_to_its_index_and_a_sweeps_members_count_from_1() {
    let site = Site::with(&[]);
    site.add_array(JobId(1), Submission::default(), json!([{"first": 0, "step": 5, "count": 3}]));
    site.add_array(JobId(5), Submission::default(), Value::Null);
    for (label, id, index) in [("1_0", 2, 0), ("1_10", 4, 10), ("5_1", 6, 1), ("5_3", 8, 3)] {
        let member = site.status(label).await.unwrap();
        assert_eq!((member.id, member.index, &*member.label), (JobId(id), Some(index), label));
    }
    for (name, cause) in [("1_1", "no index 1"), ("5_0", "no index 0"), ("2_1", "is no array")] {
        assert!(site.status(name).await.unwrap_err().to_string().ends_with(cause));
    }
}

#[tokio::test]
async fn adopted_jobs_are_listed_and_forgotten_among_the_others_by_arrival() {
    let ids = [JobId(1), JobId::adopted(2), JobId(3), JobId::adopted(4)];
    let (site, ended) = (Site::with(&[]), now());
    for id in ids {
        site.commit(vec![accepted(id, "al"), Archive::EndedJob(failed_job(id, "al", "9", ended))]);
    }
    for (order, expected) in [(Order::Oldest, [0, 1, 2, 3]), (Order::Newest, [3, 2, 1, 0])] {
        let mut filter = JobFilter { order, limit: Some(1), ..JobFilter::default() };
        for place in expected {
            let page = jobs::list(site.state(), caller("al"), Query(filter.clone())).await.unwrap();
            assert_eq!(page.jobs[0].id, ids[place]);
            filter.after = page.next;
        }
    }
    let archive = &site.master.archive;
    let forget = || archive.forget(ended + Duration::from_secs(1), now(), 2).unwrap().unwrap();
    let forgotten = [forget(), forget()].concat().into_iter().map(|(_, id)| id);
    assert_eq!(Vec::from_iter(forgotten), ids);
    let page = jobs::list(
        site.state(),
        caller("al"),
        Query(JobFilter { limit: Some(1), ..JobFilter::default() }),
    );
    assert_eq!(page.await.unwrap().next, None);
    for table in [Table::LISTING, Table::ADOPTED, Table::SCHEDULER_IDS, Table::LOST_PASSWORDS] {
        assert_eq!(archive.store.entries(table).count(), 0, "{}", table.0);
    }
}

#[tokio::test]
async fn an_adopted_jobs_output_queueing_and_dependents_are_the_schedulers() {
    let site = Site::with(&[(JobId::adopted(1), "al", "123")]);
    let job = || Path("123".parse().unwrap());
    for refusal in [
        files::list(site.state(), caller("al"), job()).await.err(),
        jobs::hold(site.state(), caller("al"), job()).await.err(),
        jobs::release(site.state(), caller("al"), job()).await.err(),
        rerun::rerun(site.state(), caller("al"), job(), Query::default()).await.err(),
    ] {
        assert!(matches!(refusal, Some(ApiError::Adopted(label)) if label == "123"));
    }
    let (al, description, after) = (caller("al"), Default::default(), Some("123".into()));
    let found = dependencies::resolve(&site.master, &al, &description, after, None).await.unwrap();
    assert_eq!((found.all, found.in_scheduler), (Vec::new(), Some("afterok:123".into())));
}

#[tokio::test]
async fn a_failed_array_keeps_its_document_until_it_is_forgotten_unless_that_has_passwords() {
    let (site, mut submission) = (Site::with(&[]), Submission::default());
    site.add_array(JobId(1), submission.clone(), Value::Null);
    let remote = Remote::Http { url: "https://example.org/f".into(), login: Some("a:b".into()) };
    let transfer = Transfer { target: Some(Target::Remote(remote)), ..Transfer::default() };
    submission.payload.setup.staging.push(transfer);
    site.add_array(JobId(5), submission, Value::Null);

    let archive = &site.master.archive;
    assert_eq!(archive.array_parts(JobId(5)).unwrap().err(), Some(Obstacle::Passwords));
    let count = |table| archive.store.entries(table).count();
    assert_eq!([Table::SOURCES, Table::PASSWORDS].map(count), [1, 0]);
    archive.forget(now() + Duration::from_secs(1), now(), 10).unwrap();
    assert_eq!([Table::SOURCES, Table::TERMS, Table::LOST_PASSWORDS].map(count), [0; 3]);
    assert_eq!(count(Table::RECORD_BYTES), 0);
}

/// What another master lists once it has started from a backup of the site, changed by `alter`.
fn listed_after_restore(site: &Site, alter: impl FnOnce(&mut Transaction<'_>)) -> [Vec<JobId>; 3] {
    let (directory, mut dump) = (tempfile::tempdir().unwrap(), Vec::new());
    site.master.archive.store.dump(&mut dump).unwrap();
    let store = Store::open(directory.path(), false).unwrap();
    store.load(&dump[..]).unwrap();
    let altered = store.write(|changes| {
        alter(changes);
        Ok(())
    });
    altered.and_then(|()| migration::migrate(&store)).unwrap();
    assert_eq!(store.get(Table::META, "format").unwrap(), Some(FORMAT));
    assert_eq!(store.entries(Table("owned/")).count(), 0);
    let archive = crate::archive::Archive::new(store, site.master.config());
    archive.index_ended().unwrap();
    [(None, None), (Some("bo"), None), (None, Some("lib"))].map(|(owner, application)| {
        let ((array, state, name, order), numbers) = (Default::default(), 0..99);
        let query =
            index::Query { array, owner, state, name, application, numbers, order, most: 99 };
        archive.index.find(&query)
    })
}

#[tokio::test]
async fn ended_jobs_are_listed_after_a_restore_an_upgrade_and_damage_to_their_listing() {
    let ids = [JobId(1), JobId(5), JobId::adopted(6), JobId(40)];
    let others = [(JobId(7), "bo", "3"), (ids[3], "al", "4")];
    let site = Site::with(&[(ids[1], "bo", "1"), (ids[2], "al", "2"), others[0], others[1]]);
    site.add_array(ids[0], Submission::default(), Value::Null);
    site.commit(vec![Archive::Reopened(JobId(7))]);
    site.commit(vec![using(JobId(41), "al", &["lib/1", "app/1"])]);
    let expected = [[&ids[..], &[JobId(41)]].concat(), vec![ids[1]], vec![JobId(41)]];
    assert_eq!(listed_after_restore(&site, |_| {}), expected);

    let listing = site.master.archive.store.entries(Table::LISTING).map(|it| it.unwrap().0);
    let listing = Vec::from_iter(listing);
    let damage =
        |changes: &mut Transaction<'_>| changes.put(Table::LISTING, &listing[0], &7).unwrap();
    assert_eq!(listed_after_restore(&site, damage), expected);

    let without_applications = |changes: &mut Transaction<'_>| {
        let job = json!([{"id": 41, "owner": "al", "name": "job", "state": "failed"}]);
        changes.put(Table::LISTING, listing.last().unwrap(), &job).unwrap();
        changes.put(Table::META, "listed", &true).unwrap();
    };
    assert_eq!(listed_after_restore(&site, without_applications), expected);

    let as_format_2 = |changes: &mut Transaction<'_>| {
        listing.iter().for_each(|name| changes.delete(Table::LISTING, name));
        changes.delete(Table::META, "listed");
        changes.put(Table::META, "format", &2).unwrap();
        changes.put(Table("owned/"), "bo\0", &5).unwrap();
        changes.put(Table::ENDED_JOBS, job_key(JobId(9)), &"damaged").unwrap();
    };
    assert_eq!(listed_after_restore(&site, as_format_2), expected);
}

#[tokio::test]
async fn a_job_that_was_shown_is_shown_anew_after_its_rerun_and_not_at_all_once_it_is_forgotten() {
    let site = Site::with(&[(JobId(1), "al", "50")]);
    assert_eq!(site.status("1").await.unwrap().placeholder.unwrap(), "50");
    let again = Archive::EndedJob(failed_job(JobId(1), "al", "51", now()));
    site.commit(vec![Archive::Reopened(JobId(1)), again]);
    assert_eq!(site.status("1").await.unwrap().placeholder.unwrap(), "51");
    site.master.archive.forget(now() + Duration::from_secs(1), now(), 10).unwrap();
    assert!(matches!(site.status("1").await, Err(ApiError::NotFound(_))));
}

#[tokio::test]
async fn jobs_are_listed_by_what_they_name_or_require_until_they_are_forgotten() {
    let site = Site::with(&[(JobId(1), "al", "50")]);
    site.commit(vec![
        using(JobId(2), "al", &["lib/1"]),
        using(JobId(3), "al", &["lib/1.2", "app/1"]),
        using(JobId(4), "bo", &["lib/1", "app/1"]),
    ]);
    let list = async |caller: Caller, app: &str| {
        let filter = JobFilter { app: Some(app.into()), ..JobFilter::default() };
        let page = jobs::list(site.state(), caller, Query(filter)).await;
        page.map(|page| Vec::from_iter(page.jobs.iter().map(|job| job.id.0)))
    };
    let admin = || Caller { is_admin: true, ..caller("root") };
    assert_eq!(list(admin(), "LIB").await.unwrap(), [2, 3, 4]);
    assert_eq!(list(admin(), "lib/1").await.unwrap(), [2, 4]);
    assert_eq!(list(caller("al"), "app").await.unwrap(), [3]);
    assert_eq!(site.status("3").await.unwrap().also_uses, ["lib/1.2"]);
    site.master.archive.forget(now() + Duration::from_secs(1), now(), 10).unwrap();
    let refusal = list(admin(), "lib").await.unwrap_err().to_string();
    assert_eq!(refusal, "there is no application `lib`; the site offers none");
}
