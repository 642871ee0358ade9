#![cfg(test)]
//! Keepers and guests outlive an upgrade, so a rename in the code must not reach the wire.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use topcluster_protocol::host::{Accelerator, VmSpec};
use topcluster_protocol::node::{AgentToWorker, Launch, NodeOrder, NodeReport, Payload};
use topcluster_protocol::staging::HostTaskResult;
use topcluster_protocol::{pack, unpack};

fn round_trip<T: Serialize + DeserializeOwned>(released: &Value) {
    let message: T = unpack(&pack(released).unwrap()).unwrap();
    assert_eq!(unpack::<Value>(&pack(&message).unwrap()).unwrap(), *released);
}

#[test]
fn messages_keep_their_released_names() {
    round_trip::<AgentToWorker>(&json!({"errand": {"call": 1, "errand": "read"}}));
    round_trip::<NodeReport>(&json!({"call": {"call": 1, "request": {"errand": "read"}}}));
    round_trip::<NodeReport>(&json!({"signal": "doubt"}));
    round_trip::<NodeOrder>(&json!({"reply": {"call": 1, "result": {"Err": "full"}}}));
    round_trip::<HostTaskResult>(&json!({"Err": {"message": "busy", "is_transient": true}}));
    round_trip::<Accelerator>(&json!("kvm"));
    round_trip::<Launch>(&json!({
        "job": 1, "rank": 0, "members": [], "secret": "", "awaits_inner_job": false,
        "has_siblings": false, "environment": [], "start": [], "stop": [],
        "payload": Payload::default(), "allocation": null,
    }));
    let spec = json!({"image": "debian-13", "cores": 1, "memory_mib": 256});
    assert_eq!(unpack::<VmSpec>(&pack(&spec).unwrap()).unwrap().revision, None);
    let read = |released| unpack::<NodeReport>(&pack(&released).unwrap()).unwrap();
    let done = read(json!({"errand_done": {"call": 1, "outcome": ""}}));
    assert!(matches!(done, NodeReport::HostTaskDone { .. }));
    let failed = read(json!({"install_failed": {"digest": "ab", "reason": ""}}));
    assert!(matches!(failed, NodeReport::InstallFailed { worker_died: false, .. }));
}
