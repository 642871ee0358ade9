//! The jobs and sweeps of format 1 as jobs, allocations and arrays.
//!
//! In format 1 one record was both a job and its allocation, and ran an array's members in turn.

use serde_json::{Value, json};

/// What a job's record in format 1 did not say of it.
pub(super) struct Context {
    pub(super) id: u64,
    pub(super) array: Option<u64>,
    pub(super) submission: Value,
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Fields were added during the life of format 1, and older records lack them.
fn or(value: &Value, default: Value) -> Value {
    if value.is_null() { default } else { value.clone() }
}

fn unpadded(old: &Value) -> Value {
    or(&old["unpadded"], json!({"time": false, "memory": false}))
}

fn job(old: &Value, context: &Context, state: &Value) -> Value {
    json!({
        "id": context.id,
        "name": or(&context.submission["name"], json!("")),
        "array": context.array,
        "forecast": context.submission["forecast"],
        "demand": old["demand"],
        "submitted": old["submitted"],
        "state": state,
        "attempt": old["attempt"]["id"]["number"],
        "faults": old["faults"],
        "requeues": or(&old["requeues"], json!(0)),
        "unpadded": unpadded(old),
        "was_started": old["was_started"] == true,
    })
}

pub(super) fn ended_job(old: &Value, context: &Context) -> Value {
    let attempt = &old["attempt"];
    let outcome = match &attempt["ending"]["fault"] {
        Value::Null => attempt["ending"].clone(),
        reason => json!({"failed": reason}),
    };
    let run = json!({
        "placeholder": attempt["hold_id"],
        "inner_job": attempt["inner_id"],
        "is_registered": attempt["mode"] == "registered",
        "nodes": attempt["nodes"],
        "marks": attempt["marks"],
        "locality": attempt["locality"],
        "in_doubt": old["in_doubt"] == true,
    });
    job(old, context, &json!({"ended": {"outcome": outcome, "at": attempt["since"], "run": run}}))
}

pub(super) fn open_job(old: &Value, context: &Context, seat: &Value, gate: &Value) -> Value {
    let (attempt, previous) = (&old["attempt"], &seat["previous"]);
    let is_waiting = attempt["phase"] == "waiting";
    if old["withheld"] == true && attempt["ending"] != "cancelled" {
        let mut blockers = blockers(gate);
        blockers["restored"] = json!(gate["restored"] == true || old["in_doubt"] == true);
        let mut job = job(old, context, &json!({"blocked": blockers}));
        // The placeholder that is being withdrawn keeps the old number.
        job["attempt"] = json!(job["attempt"].as_u64().unwrap_or(1) + u64::from(!is_waiting));
        return job;
    }
    if is_waiting {
        return job(old, context, &json!("queued"));
    }
    let started = attempt["marks"]["started"].as_u64();
    let was_handed_over = started.is_some() && started <= previous[1].as_u64();
    let handover = was_handed_over.then(|| json!({"from": previous[0], "at": previous[1]}));
    let allocated = json!({
        "allocation": attempt["id"],
        "handover": handover,
        "is_last": seat["closed"] == attempt["id"],
        "may_be_outdated": old["in_doubt"] == true && seat.is_object(),
    });
    let mut job = job(old, context, &json!({"allocated": allocated}));
    // The faults are those of the members that ran before.
    if was_handed_over {
        (job["faults"], job["requeues"]) = (json!([]), json!(0));
    }
    job
}

pub(super) fn allocation(old: &Value) -> Option<Value> {
    let attempt = &old["attempt"];
    let ending = if attempt["ending"] == "hold_lost" {
        json!("placeholder_lost")
    } else {
        attempt["ending"].clone()
    };
    let state = match attempt["phase"].as_str()? {
        "waiting" => return None,
        "holding" => json!("pending"),
        "running" => json!({"running": {"failure": null}}),
        phase @ ("preparing" | "joining" | "launching") => json!(phase),
        stage => json!({"releasing": {"stage": stage, "ending": ending}}),
    };
    let mut allocation = attempt.as_object()?.clone();
    let mut placeholder = attempt["hold"].as_object()?.clone();
    placeholder.insert("id".into(), attempt["hold_id"].clone());
    let added = json!({
        "demand": old["demand"],
        "urgent": items(&old["faults"]).next().is_some(),
        "unpadded": unpadded(old),
        "state": state,
        "awaited": attempt["open"],
        "placeholder": placeholder,
        "inner_job": attempt["inner_id"],
        "in_doubt": old["in_doubt"] == true,
    });
    allocation.extend(added.as_object()?.clone());
    Some(allocation.into())
}

fn blockers(gate: &Value) -> Value {
    let dependency = |old: &Value| {
        let flagged = if old["needs_success"] == true { "completed" } else { "ended" };
        json!({"job": old["job"], "condition": or(&old["condition"], json!(flagged))})
    };
    json!({
        "held": gate["held"] == true,
        "restored": gate["restored"] == true,
        "after": Vec::from_iter(items(&gate["after"]).map(dependency)),
        "after_any": Vec::from_iter(items(&gate["after_any"]).map(dependency)),
        "singleton": gate["singleton"] == true,
    })
}

pub(super) fn array(sweep: &Value, name: &Value, gate: &Value, handle: &Value) -> Value {
    let outcome = match &sweep["stop"] {
        Value::Null if sweep["completed"] == sweep["count"] => json!({"exited": {"code": 0}}),
        Value::Null if sweep["failed"] == 0 => json!("cancelled"),
        Value::Null => json!({"exited": {"code": 1}}),
        stop => stop.clone(),
    };
    let state = match (&sweep["ended"], &sweep["stop"]) {
        (Value::Null, Value::Null) => json!("open"),
        (Value::Null, _) => {
            json!({"stopped": {"outcome": outcome, "at": or(&sweep["started"], sweep["submitted"].clone())}})
        }
        (at, _) => json!({"ended": {"outcome": outcome, "at": at}}),
    };
    let phase = &handle["attempt"]["phase"];
    let handle = (sweep["needs_handle"] == true || !handle.is_null()).then(|| {
        let attempt = or(&handle["attempt"]["id"]["number"], json!(1));
        json!({"attempt": attempt, "is_submitted": !phase.is_null() && phase != "waiting", "unpadded": unpadded(handle)})
    });
    let mut array = sweep.as_object().cloned().unwrap_or_default();
    let added = [
        ("name", or(name, json!(""))),
        ("state", state),
        ("blockers", blockers(gate)),
        ("handle", json!(handle)),
    ];
    array.extend(added.map(|(key, value)| (key.into(), value)));
    array.into()
}

/// From an ended job of format 2.
pub(super) fn sized_run(job: &Value) -> Option<Value> {
    let (end, forecast) = (&job["state"]["ended"], job["forecast"].as_object()?);
    let (marks, nodes) = (&end["run"]["marks"], items(&end["run"]["nodes"]));
    let seconds = (marks["stopped"].as_f64()? - marks["started"].as_f64()?) / 1e6;
    let hosts = Vec::from_iter(nodes.map(|node| json!([node["host"], !node["image"].is_null()])));
    Some(json!({"forecast": forecast, "hosts": hosts, "seconds": seconds, "ended": end["at"]}))
}
