//! When a running container's health check is due. One probe runs at a time.
//!
//! As on ECS, the first probe comes after `interval`, and only probes on that schedule count as failures.
//! A container may ask for early probes in between, until its first pass. They are not the default, since
//! some programs pass their check while they set themselves up, and then restart.

use std::time::Duration;

use stowline_model::spec::{ContainerSpec, HealthCheck};
use stowline_model::time::Timestamp;

const EARLY_PROBES_LABEL: &str = "stowline.early-probes";
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// While a sibling waits, probes begin this far apart for [`EAGER_PERIOD`] after the start. A slow probe is still
/// followed by [`FIRST_PAUSE`].
const EAGER_SPACING: Duration = Duration::from_millis(750);
const EAGER_PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) struct Schedule {
    interval: Duration,
    began_at: Timestamp,
    counted_at: Timestamp,
    /// The end of the last probe, and the pause after it. This is `None` without early probes, or once one has
    /// passed.
    early: Option<(Timestamp, Duration)>,
    last_probe_took: Duration,
    in_flight: Option<InFlight>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct InFlight {
    number: u64,
    pub(crate) at: Timestamp,
    pub(crate) counted: bool,
}

pub(crate) fn wants_early_probes(container: &ContainerSpec) -> bool {
    container
        .docker
        .labels
        .get(EARLY_PROBES_LABEL)
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

impl Schedule {
    pub(crate) fn new(check: &HealthCheck, probes_early: bool, now: Timestamp) -> Self {
        let interval = Duration::from_secs(check.interval_seconds.max(1).into());
        let early = probes_early.then_some((now, FIRST_PAUSE));
        Self {
            interval,
            began_at: now,
            counted_at: now + interval,
            early,
            last_probe_took: Duration::ZERO,
            in_flight: None,
        }
    }

    pub(crate) fn due_at(&self, awaited: bool) -> Option<Timestamp> {
        if self.in_flight.is_some() {
            return None;
        }
        let Some((last, pause)) = self.early else { return Some(self.counted_at) };
        let eager = awaited && last.since(self.began_at) < EAGER_PERIOD;
        let eager_pause = EAGER_SPACING.saturating_sub(self.last_probe_took).max(FIRST_PAUSE);
        Some(self.counted_at.min(last + if eager { pause.min(eager_pause) } else { pause }))
    }

    pub(crate) fn begin(&mut self, number: u64, now: Timestamp) {
        self.in_flight = Some(InFlight { number, at: now, counted: now >= self.counted_at });
    }

    /// Returns `None` for an answer to any probe but the one in flight.
    pub(crate) fn finish(&mut self, number: u64, passed: bool, now: Timestamp) -> Option<InFlight> {
        let probe = self.in_flight.take_if(|probe| probe.number == number)?;
        if probe.counted {
            self.counted_at = now + self.interval;
        }
        self.last_probe_took = now.since(probe.at);
        self.early = self.early.filter(|_| !passed).map(|(_, pause)| (now, pause.saturating_mul(2)));
        Some(probe)
    }

    pub(crate) fn rewind(&mut self, by: Duration) {
        self.began_at = self.began_at.before(by);
        self.counted_at = self.counted_at.before(by);
        self.early = self.early.map(|(last, pause)| (last.before(by), pause));
    }
}

#[cfg(test)]
mod tests {
    use stowline_model::spec::HealthCommand;

    use super::*;

    #[test]
    fn the_time_that_a_probe_takes_comes_off_an_eager_pause() {
        let check = HealthCheck {
            command: HealthCommand::Exec(Vec::new()),
            interval_seconds: 30,
            timeout_seconds: 5,
            retries: 3,
            start_period_seconds: 0,
        };
        let (mut schedule, mut begun) = (Schedule::new(&check, true, Timestamp(0)), Vec::new());
        for took_ms in [0, 0, 200, 200, 2000, 0] {
            let at = schedule.due_at(true).unwrap();
            schedule.begin(1, at);
            schedule.finish(1, false, at + Duration::from_millis(took_ms));
            begun.push(at.0);
        }
        assert_eq!(begun, [250, 750, 1500, 2250, 3000, 5250]);
    }
}
