//! How long each kind of action has lately taken, and so when it is worth asking after one.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

/// The first wait while nothing is known, and the least time between two polls.
pub(super) const TICK: Duration = Duration::from_millis(200);
const SLOWEST: Duration = Duration::from_secs(10);
/// Of many actions that run together the slowest end last, so this is more than usually do.
const SAMPLES: usize = 64;
/// An action that takes longer is stuck, and says nothing of the next one.
const OUTLIER: Duration = Duration::from_secs(15);
const LATEST_FIRST_POLL: Duration = Duration::from_secs(5);
/// The same for a command that has not run yet, when only others have.
const LATEST_GUESS: Duration = Duration::from_millis(1500);

/// By command, such as `add_target`.
#[derive(Default)]
pub(super) struct Durations(HashMap<String, VecDeque<Duration>>);

impl Durations {
    /// The time after which a third of such actions have ended.
    pub(super) fn first_poll(&self, command: &str) -> Duration {
        let guess = || self.0.values().map(lower_tercile).min().unwrap_or_default().min(LATEST_GUESS);
        self.0.get(command).map_or_else(guess, lower_tercile).clamp(TICK, LATEST_FIRST_POLL)
    }

    /// Takes in the ages at which an action was last seen running, if ever, and first seen to have ended.
    pub(super) fn record(&mut self, command: String, running: Option<Duration>, ended: Duration) {
        // One that had ended at the first poll may have done so long before, so the next is asked after sooner.
        let duration = running.map_or(ended * 4 / 5, |running| (running + ended) / 2);
        if duration < OUTLIER {
            let samples = self.0.entry(command).or_default();
            samples.truncate(SAMPLES - 1);
            samples.push_front(duration);
        }
    }
}

/// The longer an action has run, the less often it is worth asking. More than once a second is worth it only if
/// such actions are quicker than that.
pub(super) fn pause_at(age: Duration, first_poll: Duration) -> Duration {
    (age / 2).clamp(first_poll.min(Duration::from_secs(1)), SLOWEST)
}

fn lower_tercile(samples: &VecDeque<Duration>) -> Duration {
    let mut sorted: Vec<_> = samples.iter().copied().collect();
    sorted.sort();
    sorted.get(sorted.len() / 3).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 100 actions of `least` to `most` seconds in turn. Returns the mean of the polls, and of the seconds
    /// until the end was seen.
    fn run(durations: &mut Durations, command: &str, (least, most): (f64, f64), learn: bool) -> (f64, f64) {
        let (mut polls, mut waited) = (0.0, 0.0);
        for serial in 0..100 {
            let takes = Duration::from_secs_f64(least + (most - least) * (f64::from(serial) * 0.618).fract());
            let first_poll = durations.first_poll(command);
            let (mut running, mut age) = (None, first_poll);
            while age < takes {
                (running, age, polls) = (Some(age), age + pause_at(age, first_poll), polls + 1.0);
            }
            (polls, waited) = (polls + 1.0, waited + age.as_secs_f64());
            if learn {
                durations.record(command.into(), running, age);
            }
        }
        (polls / 100.0, waited / 100.0)
    }

    #[test]
    fn an_action_takes_under_three_polls_and_is_seen_to_end_about_as_soon_as_with_many() {
        let mut durations = Durations::default();
        for (command, range) in [("add_route", (4.6, 6.4)), ("add_target", (1.0, 3.0))] {
            let (_, with_many) = run(&mut Durations::default(), command, range, false);
            let (polls, waited) = run(&mut durations, command, range, true);
            assert!(polls < 3.0 && waited < with_many * 1.2, "{command}: {polls}, {waited} for {with_many}");
        }
    }

    #[test]
    fn a_quick_action_is_asked_after_at_once_also_among_slow_ones() {
        let mut durations = Durations::default();
        run(&mut durations, "add_route", (4.6, 6.4), true);
        assert_eq!(durations.first_poll("add_target"), LATEST_GUESS);
        run(&mut durations, "add_target", (0.1, 0.2), true);
        assert_eq!(durations.first_poll("add_target"), TICK);
    }

    #[test]
    fn a_slow_spell_is_forgotten_and_a_stuck_action_is_not_counted() {
        let mut durations = Durations::default();
        run(&mut durations, "add_target", (60.0, 90.0), true);
        assert_eq!(durations.first_poll("add_target"), TICK);
        run(&mut durations, "add_target", (8.0, 9.0), true);
        run(&mut durations, "add_target", (1.0, 3.0), true);
        assert!(durations.first_poll("add_target") < Duration::from_millis(2200));
    }
}
