//! One stored record is damaged, and the master carries on with the others.

use topcluster_control::RecordKey;
use topcluster_engine::RecordKey::{Host, Totals};
use topcluster_model::JobId;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn busy_site() -> Harness {
    let mut site = Harness::new(config(), [host(2), host(2)]);
    site.run(vm_job().by("bob").with(app("blast", 100)));
    site.stall(is_run);
    site.start(vm_job().with(app("blast", 100)));
    site.send(&batch("--array=1-4%2", "echo $SLURM_ARRAY_JOB_ID"));
    site.send(&batch("--dependency=afterany:2:3", ""));
    site.reach(JobId(4), Phase::Running);
    site
}

#[test]
fn whichever_record_is_damaged_every_job_ends_and_no_placeholder_is_left() {
    for key in Vec::from_iter(busy_site().store().records.keys().cloned()) {
        let mut site = busy_site();
        site.store().records.insert(key.clone(), b"{".into());
        let is_essential = matches!(key, RecordKey::Totals | RecordKey::Engine(Totals | Host(_)));
        assert_eq!((*site).restart(false).is_err(), is_essential, "{key:?}");
        if is_essential {
            continue;
        }
        // The harness's invariants do not hold of a damaged store, so the simulation runs alone.
        let simulation = &mut *site;
        (simulation.behaviour.stalls, simulation.behaviour.has_strays) = (None, true);
        simulation.unstall();
        simulation.connect_all();
        let end = simulation.now() + secs(3600);
        while let Some(next) = simulation.next_time().filter(|next| *next < end) {
            simulation.advance_to(next);
            simulation.reschedule();
            while simulation.step() {}
        }
        let open =
            Vec::from_iter((1..9).map(JobId).filter(|id| site.control().find(*id).is_some()));
        assert_eq!(open, [], "{key:?}");
        assert!(site.scheduler.placeholders.values().all(|it| it.end().is_some()), "{key:?}");
    }
}
