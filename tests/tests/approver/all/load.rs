//! A thousand requests at once. The benchmark has the time that they take, and the calls in all.

use std::time::{Duration, Instant};

use nodekeeper_sim::{Keys, Time};
use nodekeeper_tests::lab::approver::{As, CLUSTER, Request, Rig, approvals, with_rig};
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::quick::Daemon;

use super::APPROVED;

fn await_approved(rig: &Rig, count: usize) {
    eventually("every approval", || {
        let approved = rig.answers().values().filter(|answer| *answer == APPROVED).count();
        if approved == count { Ok(()) } else { Err(approved) }
    });
}

/// The most calls that an approver makes to EC2 for a thousand requests, over `elapsed`. It sends a
/// full batch at once, and one that is not full at a limited rate, so a slow machine sends more.
fn most_calls_to_ec2(elapsed: Duration) -> u64 {
    let (own_check, full_batches) = (1, 10);
    // It pauses for 0.2, 0.8 and 3.2 s, then for 5 s, and starts over after 10 s without a call.
    let other_batches = 4 + elapsed.as_secs() / 3;
    own_check + full_batches + other_batches
}

/// A debug build's code is left out. The benchmark has the whole of a release build.
fn assert_small(approver: &Daemon) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", approver.pid())).unwrap();
    let kibibytes = |key| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    let peak = kibibytes("VmHWM:").unwrap() - kibibytes("RssFile:").unwrap();
    assert!(peak < 40_000, "{peak} KiB");
}

#[test]
fn a_thousand_take_few_calls_and_little_memory_also_when_one_of_two_approvers_dies_and_a_flood_holds_up_none()
 {
    with_rig(|rig| {
        rig.file_a_thousand(0);
        let started = Instant::now();
        let [first, second] = [0, 1].map(|number| rig.approver(number, ""));
        eventually("the middle", || {
            (approvals(&first) + approvals(&second) >= 300).then_some(()).ok_or("not yet")
        });
        assert_small(&first);
        first.kill();
        let most_calls_by_first = most_calls_to_ec2(started.elapsed());
        await_approved(rig, 1000);
        let calls = rig.ec2.requests().len() as u64;
        let most_calls = most_calls_by_first + most_calls_to_ec2(started.elapsed());
        assert!(calls <= most_calls, "{calls} calls to EC2 in {:?}", started.elapsed());
        assert_small(&second);
        second.stop();
        rig.ec2.clear_requests();

        // Each forged proof is well-formed and has a key and a name of its own, so STS must be asked.
        let forged = |number: u32| {
            let request = Request::new(&format!("forged-{number}"), &[]);
            let proof = rig.sts.prove(
                &Keys::of(&number.to_string()),
                CLUSTER,
                &request.der,
                Time::now_utc(),
            );
            request.object(&format!("forged-{number}"), Some(&proof))
        };
        rig.file(As::Ticket, &Vec::from_iter((0..1000).map(forged)));
        rig.sts.clear_requests();
        // A debug build reads requests about as fast as it may ask STS, so no backlog would form.
        rig.sts.set_latency(Duration::from_secs(2));
        let approver = rig.approver(0, "");
        let denials = || approver.metric(&["decisions_total", "denied"]).unwrap_or_default();
        eventually("the flood is taken up", || (denials() > 0.0).then_some(()).ok_or("not yet"));
        rig.file(As::Ticket, &[rig.genuine("good", &rig.launch(5000))]);
        approver.wait_for_log("approved client CSR good");
        rig.sts.set_latency(Duration::ZERO);
        eventually("the end of the flood", || (denials() == 1000.0).then_some(()).ok_or(denials()));
        assert_small(&approver);

        let log = approver.log();
        let before = log.split_once("approved client CSR good").expect("an approval").0;
        assert!(before.matches("denied client CSR").count() < 900, "it waited for the flood");
        // A call that times out on a loaded machine is made again.
        let calls = rig.sts.requests().iter().filter(|call| call.method == "POST").count();
        assert!((1001..1100).contains(&calls), "{calls} calls to STS");
        // The approver's own check, and the good one.
        assert_eq!(rig.ec2.requests().len(), 2, "{:?}", rig.ec2.requests());
    });
}
