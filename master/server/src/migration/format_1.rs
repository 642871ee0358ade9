//! The tables of format 1, and where their records go in format 2.
//!
//! Records are converted as JSON, so that this goes on working when the types change.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use topcluster_model::JobId;
use tracing::error;

use super::format_1_jobs::{self as jobs, Context};
use crate::store::{Store, StoreError, Table, Transaction, job_key};

const ENGINE: Table = Table("engine/");
const ENDED: Table = Table("ended/");
const SWEEPS: Table = Table("sweep/");
/// Which member each of the engine's jobs ran.
const SEATS: Table = Table("seat/");
/// What each blocked job waited for.
const GATES: Table = Table("gate/");
const CATALOG: Table = Table("catalog/");

const RECORDS_PER_COMMIT: usize = 2000;

type Done = Result<(), StoreError>;

/// Each step may be run again. What a step reads is deleted only by a later one.
pub(super) fn convert(store: &Store) -> Done {
    // Without the totals or a host, ids would be given out twice. So these must be readable.
    store.get::<Value>(ENGINE, r#""totals""#)?;
    store.scan::<Value>(ENGINE, br#"{"host":"#, b"").try_for_each(|host| host.map(drop))?;
    let mut arrays = BTreeMap::new();
    each(store, SWEEPS, |changes, _, sweep| {
        arrays.insert(
            id_of(&sweep["id"]),
            [&sweep["count"], &sweep["made"], &sweep["ended"], &sweep["submitted"]]
                .map(Value::clone),
        );
        convert_array(store, changes, &sweep)
    })?;
    let array_of = |id: u64| {
        arrays.range(..=id).next_back().filter(|(array, [count, ..])| id - **array <= id_of(count))
    };
    drain(store, ENDED, |changes, name, old| {
        let id = id_of(&old["id"]);
        match array_of(id) {
            Some((array, _)) if *array == id => return Ok(()),
            Some((array, [_, made, Value::Null, _])) if id - array > id_of(made) => {
                put_state(changes, &json!({"cancelled_member": id}), &json!(id))?;
            }
            _ => {}
        }
        let context = context(store, id, array_of(id).map(|(array, _)| *array))?;
        changes.put(Table::ENDED_JOBS, name, &jobs::ended_job(&old, &context))
    })?;
    drain(store, ENGINE, |changes, name, record| {
        let (key, old) = (serde_json::from_slice::<Value>(name)?, &record["job"]);
        if key == "totals" {
            put_state(changes, &key, &totals(store, &record["totals"])?)?;
        }
        if old.is_null() {
            return put_state(changes, &json!({"engine": key}), &record);
        }
        if let Some(allocation) = jobs::allocation(old) {
            let key = json!({"engine": {"allocation": old["attempt"]["id"]}});
            put_state(changes, &key, &json!({"allocation": allocation}))?;
        }
        // The engine's job with an array's own id was the array's handle.
        let seat = by_id(store, SEATS, id_of(&old["id"]))?;
        let served = if seat.is_null() { &old["id"] } else { &seat["member"] };
        let Some(id) = served.as_u64().filter(|id| !arrays.contains_key(id)) else { return Ok(()) };
        let context = context(store, id, array_of(id).map(|(array, _)| *array))?;
        let mut job = jobs::open_job(old, &context, &seat, &by_id(store, GATES, id)?);
        array_of(id)
            .into_iter()
            .for_each(|(_, [.., submitted])| job["submitted"] = submitted.clone());
        put_state(changes, &json!({"job": id}), &job)
    })?;
    drain(store, Table("sized-runs/"), |changes, owner, history| {
        let runs =
            jobs::items(&history).map(|entry| by_id(store, Table::ENDED_JOBS, id_of(&entry[1])));
        let runs = Vec::from_iter(runs.flatten().filter_map(|job| jobs::sized_run(&job)));
        put_state(changes, &json!({"sized_runs": String::from_utf8_lossy(owner)}), &runs.into())
    })?;
    drain(store, CATALOG, |it, label, hash| {
        put_state(it, &json!({"template": String::from_utf8_lossy(label)}), &hash)
    })?;
    drain(store, Table("readings/"), |it, _, pair| {
        put_state(it, &json!({"readings": pair[0]}), &pair[1])
    })?;
    drain(store, Table("service/"), |it, _, service| {
        put_state(it, &json!({"service": service["key"]}), &service)
    })?;
    [SWEEPS, SEATS, GATES].into_iter().try_for_each(|table| drain(store, table, |_, _, _| Ok(())))
}

fn convert_array(store: &Store, changes: &mut Transaction<'_>, sweep: &Value) -> Done {
    let id = id_of(&sweep["id"]);
    let (key, submission) = (json!({"array": id}), by_id(store, Table::SUBMISSIONS, id)?);
    let handle =
        readable(store.get(ENGINE, json!({"job": id}).to_string()))?.unwrap_or(Value::Null);
    let array = jobs::array(sweep, &submission["name"], &by_id(store, GATES, id)?, &handle["job"]);
    if !sweep["ended"].is_null() {
        return changes.put(Table::ENDED_ARRAYS, job_key(JobId(id)), &array);
    }
    if store.has(Table::STATE, key.to_string())? {
        return Ok(());
    }
    let follows = jobs::items(&sweep["follows"]).map(|other| {
        Ok(json!({"job": other, "indices": by_id(store, Table::SUBMISSIONS, id_of(other))?["indices"]}))
    });
    let follows: Vec<_> = follows.collect::<Result<_, StoreError>>()?;
    let terms = json!({"offer": offer(store, sweep, &submission)?, "counterparts": follows});
    put_state(changes, &json!({"array_terms": id}), &terms)?;
    put_state(changes, &key, &array)
}

/// What the first member was given, and of all other applications what the site has now.
fn offer(store: &Store, sweep: &Value, first: &Value) -> Result<Value, StoreError> {
    let name = |label: &str| label.split('/').next().unwrap_or_default().to_lowercase();
    let labels = Vec::from_iter(
        jobs::items(&sweep["demand"]["needs"]["stack"]).filter_map(|app| app["label"].as_str()),
    );
    let is_other = |label: &str| labels.iter().all(|own| name(own) != name(label));
    let mut hashes = Vec::from_iter(jobs::items(&first["templates"]).cloned());
    let mut preinstalled =
        Vec::from_iter(labels.iter().filter(|_| hashes.is_empty()).map(|label| json!(label)));
    for entry in store.entries(CATALOG) {
        let (label, hash) = entry?;
        let hash = serde_json::from_slice::<Value>(&hash).ok();
        hashes.extend(hash.filter(|_| is_other(&String::from_utf8_lossy(&label))));
    }
    for host in store.scan::<Value>(ENGINE, br#"{"host":"#, b"") {
        let host = host?;
        let labels = jobs::items(&host["host"][1]["facts"]["preinstalled"]);
        preinstalled.extend(labels.filter(|label| label.as_str().is_some_and(is_other)).cloned());
    }
    Ok(json!({"hashes": hashes, "preinstalled": preinstalled}))
}

fn totals(store: &Store, old: &Value) -> Result<Value, StoreError> {
    Ok(json!({
        "last_job": old["last_job"],
        "no_requeue_by_default": store.get(Table::META, "requeues-by-default")? == Some(false),
        "counters": readable(store.get(Table::META, "tallies"))?.unwrap_or(json!({})),
    }))
}

fn context(store: &Store, id: u64, array: Option<u64>) -> Result<Context, StoreError> {
    let mut submission = by_id(store, Table::SUBMISSIONS, id)?;
    if let (Value::Null, Some(array)) = (&submission, array) {
        submission = by_id(store, Table::SUBMISSIONS, array)?;
    }
    Ok(Context { id, array, submission })
}

fn id_of(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn readable(found: Result<Option<Value>, StoreError>) -> Result<Option<Value>, StoreError> {
    found.or_else(|error| error.is_of_a_record().then_some(None).ok_or(error))
}

/// Null if there is no such record, or it is damaged.
fn by_id(store: &Store, table: Table, id: u64) -> Result<Value, StoreError> {
    Ok(readable(store.get(table, job_key(JobId(id))))?.unwrap_or_default())
}

/// The key goes through its type, which decides the order of its fields.
fn put_state(changes: &mut Transaction<'_>, key: &Value, record: &Value) -> Done {
    let key: topcluster_control::RecordKey = serde::Deserialize::deserialize(key)?;
    changes.put(Table::STATE, serde_json::to_vec(&key)?, record)
}

/// Deletes each record in the same commit in which it is converted.
fn drain(
    store: &Store,
    table: Table,
    mut convert: impl FnMut(&mut Transaction<'_>, &[u8], Value) -> Done,
) -> Done {
    each(store, table, |changes, name, record| {
        convert(changes, name, record).map(|()| changes.delete(table, name))
    })
}

/// A damaged record is left where it is, and keeps no other from being converted.
fn each(
    store: &Store,
    table: Table,
    mut convert: impl FnMut(&mut Transaction<'_>, &[u8], Value) -> Done,
) -> Done {
    let mut entries = store.entries(table).peekable();
    while entries.peek().is_some() {
        store.write(|changes| {
            for entry in entries.by_ref().take(RECORDS_PER_COMMIT) {
                let (name, record) = entry?;
                let record = serde_json::from_slice(&record).map_err(StoreError::from);
                match record.and_then(|record| convert(changes, &name, record)) {
                    Err(cause) if cause.is_of_a_record() => {
                        error!("{}{} is not converted: {cause}", table.0, name.escape_ascii())
                    }
                    other => other?,
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
