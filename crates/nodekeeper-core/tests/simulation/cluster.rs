//! The cluster's three years: when its signer fails, and when its CAs end.

use std::ops::Range;

use fastrand::Rng;
use nodekeeper_core::Time;
use nodekeeper_core::cert::renewal::{BACKDATE, Dates};
use time::Duration;

pub const START: Time = Time::UNIX_EPOCH;
pub const SPAN: Duration = Duration::days(3 * 365);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Unreachable,
    Unsigned,
    Denying,
}

struct Ca {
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
            Ca { from: START, end: day(500) },
            Ca { from: day(497), end: late.start },
            Ca { from: late.end, end: day(5000) },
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

    pub fn ca_end(&self, now: Time) -> Time {
        self.cas.iter().rfind(|ca| ca.from <= now).unwrap().end
    }

    /// From when there is a CA that lasts beyond `end`.
    pub fn outlasts_from(&self, end: Time) -> Time {
        self.cas.iter().find(|ca| ca.end > end).unwrap().from
    }

    /// As Kubernetes signs: backdated, and cut to the CA's end.
    pub fn issue(&self, now: Time) -> Dates {
        Dates {
            fingerprint: now.unix_timestamp_nanos().to_string(),
            not_before: now - BACKDATE,
            not_after: (now + self.life).min(self.ca_end(now)),
        }
    }
}
