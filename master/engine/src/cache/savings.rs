//! How much sooner a node is ready because its VM came from the pool.

use std::time::Duration;

use crate::{App, Engine, Needs, Vm};

impl Engine {
    /// The time for a new VM and for installing what this one already has, less what this one
    /// `took`. Only measured times count, and never the cost model's estimates.
    pub(crate) fn millis_saved(&self, vm: &Vm, needs: &Needs, took: Duration) -> Option<i64> {
        let boot = self.usage.images.get(&vm.kind.image)?.measured_boot()?;
        let installing = |app: &App| {
            let key = self.build_key(vm.host, Some(vm.id), app)?;
            self.usage.apps.get(&app.digest)?.measured(self.builds.kept.contains(&key))
        };
        let spared = needs.stack.iter().filter(|app| vm.has(&app.digest)).filter_map(installing);
        let millis = |time: Duration| i64::try_from(time.as_millis()).ok();
        Some(millis(spared.fold(boot, Duration::saturating_add))? - millis(took)?)
    }
}
