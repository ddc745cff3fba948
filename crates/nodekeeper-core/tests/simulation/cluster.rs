//! The cluster's three years: when its signer fails, and when its CAs end.

use std::ops::Range;

use fastrand::Rng;
use nodekeeper_core::Time;
use nodekeeper_core::cert::info::CertInfo;
use nodekeeper_core::cert::trust::TrustBundle;
use time::Duration;

use crate::disk;

pub const START: Time = Time::UNIX_EPOCH;
pub const SPAN: Duration = Duration::days(3 * 365);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Unreachable,
    Unsigned,
    Denying,
}

struct Ca {
    name: &'static str,
    /// When it takes over from the one before.
    from: Time,
    end: Time,
}

pub struct Cluster {
    /// What the signer grants, where the CA allows.
    pub life: Duration,
    pub outages: Vec<(Range<Time>, Outage)>,
    /// The same as changes in order of time, since it is asked millions of times.
    timeline: Vec<(i128, Option<Outage>)>,
    cas: [Ca; 3],
}

/// Short spells are as likely as long ones, by order of magnitude.
pub fn spell(rng: &mut Rng, longest: Duration) -> Range<Time> {
    let start = START + SPAN * rng.f64();
    start..start + Duration::MINUTE * (longest / Duration::MINUTE).powf(rng.f64())
}

impl Cluster {
    pub fn new(life: Duration, rng: &mut Rng) -> Self {
        let day = |number| START + Duration::days(number);
        let kinds = [Outage::Unreachable, Outage::Unsigned, Outage::Denying].into_iter().cycle();
        let mut outages: Vec<_> =
            kinds.take(90).map(|kind| (spell(rng, Duration::DAY), kind)).collect();
        // Longer than the whole renewal window of a monthly certificate.
        outages.push((day(700)..day(718), Outage::Denying));
        // The first CA is replaced three days before its end, and the second six hours after.
        let late = day(950)..day(950) + Duration::hours(6);
        let cas = [
            Ca { name: "first", from: START, end: day(500) },
            Ca { name: "second", from: day(497), end: late.start },
            Ca { name: "third", from: late.end, end: day(5000) },
        ];
        // A renewal loop would show in that CA's last hours, so no outage may hide them.
        outages.retain(|(span, _)| span.end < day(949) || span.start > late.end);
        outages.push((late, Outage::Unreachable));
        let at =
            |time| outages.iter().find(|(span, _)| span.contains(&time)).map(|(_, kind)| *kind);
        let edges = outages.iter().flat_map(|(span, _)| [span.start, span.end]).chain([START]);
        let mut timeline: Vec<_> =
            edges.map(|time| (time.unix_timestamp_nanos(), at(time))).collect();
        timeline.sort_by_key(|(time, _)| *time);
        Self { life, outages, timeline, cas }
    }

    pub fn outage(&self, now: Time) -> Option<Outage> {
        let now = now.unix_timestamp_nanos();
        self.timeline[self.timeline.partition_point(|(time, _)| *time <= now) - 1].1
    }

    /// From when there is a CA that lasts beyond `end`.
    pub fn outlasts_from(&self, end: Time) -> Time {
        self.cas.iter().find(|ca| ca.end > end).unwrap().from
    }

    /// The CAs so far, the one that signs first.
    pub fn trust(&self, now: Time) -> TrustBundle {
        let so_far = self.cas.iter().rev().filter(|ca| ca.from <= now);
        TrustBundle(so_far.map(|ca| disk::ca(ca.name, ca.from, ca.end)).collect())
    }

    /// When a bundle next changes.
    pub fn next_rotation(&self, now: Time) -> Option<Time> {
        self.cas.iter().map(|ca| ca.from).find(|from| *from > now)
    }

    /// Cut to the CA's end, as Kubernetes signs.
    pub fn issue(&self, key: &str, now: Time) -> CertInfo {
        let ca = self.cas.iter().rfind(|ca| ca.from <= now).unwrap();
        disk::certificate(key, ca.name, now, (now + self.life).min(ca.end))
    }
}
