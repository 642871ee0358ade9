//! Cache settings to try in every combination.

use serde::{Deserialize, Serialize};
use topcluster_engine::CachePolicy;

use super::sections::Cache;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Sweep {
    policy: Vec<CachePolicy>,
    room_on_host_mib: Vec<u64>,
    pool_disk_mib: Vec<u64>,
    vms_per_host: Vec<usize>,
}

/// What one point of a sweep changes in its scenario.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Setting {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<CachePolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room_on_host_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_disk_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vms_per_host: Option<usize>,
}

fn vary<T: Copy>(all: &mut Vec<Setting>, values: &[T], field: fn(&mut Setting) -> &mut Option<T>) {
    if !values.is_empty() {
        *all = all.iter().flat_map(|base| vec![*base; values.len()]).collect();
        all.iter_mut().zip(values.iter().cycle()).for_each(|(it, value)| *field(it) = Some(*value));
    }
}

impl Sweep {
    pub(super) fn points(&self) -> usize {
        let Self { policy, room_on_host_mib: room, pool_disk_mib: disk, vms_per_host: vms } = self;
        let lengths = [policy.len(), room.len(), disk.len(), vms.len()];
        lengths.into_iter().fold(1, |points, length| points.saturating_mul(length.max(1)))
    }

    /// Every combination, with the policy varying fastest. The list is empty if nothing is swept.
    pub(crate) fn settings(&self) -> Vec<Setting> {
        let mut all = vec![Setting::default()];
        vary(&mut all, &self.vms_per_host, |it| &mut it.vms_per_host);
        vary(&mut all, &self.pool_disk_mib, |it| &mut it.pool_disk_mib);
        vary(&mut all, &self.room_on_host_mib, |it| &mut it.room_on_host_mib);
        vary(&mut all, &self.policy, |it| &mut it.policy);
        all.retain(|setting| *setting != Setting::default());
        all
    }
}

impl Setting {
    pub(crate) fn applied_to(&self, base: &Cache) -> Cache {
        Cache {
            policy: self.policy.unwrap_or(base.policy),
            room_on_host_mib: self.room_on_host_mib.or(base.room_on_host_mib),
            room_on_host_share: (base.room_on_host_share.clone())
                .filter(|_| self.room_on_host_mib.is_none()),
            pool_disk_mib: self.pool_disk_mib.or(base.pool_disk_mib),
            vms_per_host: self.vms_per_host.or(base.vms_per_host),
            ..base.clone()
        }
    }

    /// The setting's keys and values, as a scenario writes them.
    pub(crate) fn entries(&self) -> Vec<(&'static str, String)> {
        let entries = [
            ("vms_per_host", self.vms_per_host.map(|count| count.to_string())),
            ("pool_disk_mib", self.pool_disk_mib.map(|mib| mib.to_string())),
            ("room_on_host_mib", self.room_on_host_mib.map(|mib| mib.to_string())),
            ("policy", self.policy.map(|policy| policy.to_string())),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}
