//! A thousand requests that wait on a real API server when the approvers start. Needs root.

use std::time::Instant;

use nodekeeper_tests::lab::approver::{As, CSRS, approvals, with_rig};
use nodekeeper_tests::lab::eventually;
use serde_json::Value;

use crate::measure::{Table, megabytes};

pub fn a_thousand(table: &mut Table) {
    with_rig(|rig| {
        for (count, what) in
            [(1, "1,000 requests at once"), (2, "The same with two approvers, one killed midway")]
        {
            rig.call(As::Admin, "DELETE", CSRS, &[Value::Null]);
            rig.file_a_thousand(1000 * u32::from(count));
            rig.ec2.clear_requests();
            let start = Instant::now();
            let mut approvers: Vec<_> = (0..count).map(|number| rig.approver(number, "")).collect();
            eventually("the middle", || {
                (approvers.iter().map(approvals).sum::<usize>() >= 500)
                    .then_some(())
                    .ok_or("not yet")
            });
            approvers.truncate(1);
            eventually("the end", || {
                (approvers[0].metric(&["waiting_csrs"]) == Some(0.0)).then_some(()).ok_or("not yet")
            });
            let (seconds, calls, peak) = (
                start.elapsed().as_secs_f64(),
                rig.ec2.requests().len(),
                megabytes(approvers[0].pid(), "VmHWM:"),
            );
            assert!(rig.answers().values().all(|answer| answer.starts_with("Approved")));
            let met = seconds <= 60.0 && calls <= 30 && peak < 50.0;
            table.check(
                what,
                format!("{seconds:.1} s, {calls} EC2 calls, peak {peak:.1} MB"),
                "60 s, 30 calls, 50 MB",
                met,
            );
        }
    });
}
