//! Reads the clocks that decide which dates the agent signs with.

use std::cell::OnceCell;

use nodekeeper_core::Time;
use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_net::aws::Imds;

use crate::node::identity::aws_options;
use crate::runtime::Context;

/// Reads this node's clock and that of IMDS, which answers even if the network is down. IMDS is
/// asked at the first reading only, so make a new reader for each run of the step.
pub struct ClockReader<'a> {
    cx: &'a Context<'a>,
    skew: OnceCell<Option<time::Duration>>,
}

impl<'a> ClockReader<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        Self { cx, skew: OnceCell::new() }
    }

    pub fn read(&self) -> Clocks {
        let skew = *self.skew.get_or_init(|| self.measure_skew());
        let own = Time::now_utc();
        Clocks { own, imds: skew.map(|skew| own - skew) }
    }

    /// How far this node's clock is ahead of that of IMDS, if IMDS answers.
    fn measure_skew(&self) -> Option<time::Duration> {
        let options = aws_options(self.cx.host, &self.cx.config).ok()?;
        let imds = Imds::new(&options, self.cx.counters.clone()).ok()?;
        self.cx.block_on(imds.probe()).ok()?.clock_skew
    }
}
