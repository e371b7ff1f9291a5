//! How the simulated cloud behaves: how long things take, and which source it follows.

use std::ops::Range;
use std::time::Duration;

use super::id::Id;

/// Which source the simulator follows where the two disagree. A client has to be right with both.
///
/// | | `Live` | `Described` |
/// |---|---|---|
/// | Rate limit | Paths with `/actions` have a bucket of their own | One bucket |
/// | A write with a read-only token | 403 `forbidden` | 401 `token_readonly` |
/// | Another project's action | 404 in plain text | 404 `not_found`, or left out of a list |
/// | `k!=v` | Needs the label `k` | Does not |
/// | A route while another is being changed | Runs after it | 409 `conflict` |
/// | Deleting a route that is not there | 422 `service_error` | 404 `not_found` |
/// | Deleting a load balancer | 201, with an action | 204 |
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edition {
    /// A third party's record of the live API in November 2026, and Hetzner's changelog until then.
    Live,
    /// The OpenAPI description of August 2026.
    Described,
}

/// What `assign` does with a Floating IP that a server has. A client has to be right with both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reassign {
    /// It moves it, as recorded from the live API.
    Moves,
    /// It answers 422 `floating_ip_assigned`, which the description lists.
    IsRefused,
}

/// How the simulated cloud behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which source it follows.
    pub edition: Edition,
    /// Added to every request.
    pub latency: Duration,
    /// How long an action runs at least.
    pub action_time: Duration,
    /// Each action runs longer by some part of this.
    pub action_spread: Duration,
    /// How long a route's action runs; `None` for as long as any other.
    pub route_time: Option<Range<Duration>>,
    /// How long the `assign` of a Floating IP runs; `None` for as long as any other action.
    pub assign_time: Option<Range<Duration>>,
    /// What `assign` does with a Floating IP that a server has.
    pub reassign: Reassign,
    /// Whether a running `assign` locks its server against that of another Floating IP. No source says.
    pub assign_locks_server: bool,
    /// How long after its action a detach takes effect. Hetzner's Terraform provider allows 20 s for that.
    pub detach_delay: Duration,
    /// How long a managed certificate takes.
    pub issuance_time: Duration,
    /// The networks that the metadata service lists; `None` for all of the first project.
    pub attached_networks: Option<Vec<Id>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            edition: Edition::Live,
            latency: Duration::ZERO,
            action_time: Duration::from_millis(50),
            action_spread: Duration::ZERO,
            route_time: None,
            assign_time: None,
            reassign: Reassign::Moves,
            assign_locks_server: false,
            detach_delay: Duration::ZERO,
            issuance_time: Duration::from_secs(1),
            attached_networks: None,
        }
    }
}

impl Settings {
    /// Requests take 20 ms and actions 1 to 3 s. As recorded from the live API, routes take 4.6 to 6.4 s, and an
    /// `assign` 3 to 4 s.
    pub fn use_realistic_times(&mut self) {
        self.latency = Duration::from_millis(20);
        (self.action_time, self.action_spread) = (Duration::from_secs(1), Duration::from_secs(2));
        self.route_time = Some(Duration::from_millis(4600)..Duration::from_millis(6400));
        self.assign_time = Some(Duration::from_secs(3)..Duration::from_secs(4));
    }

    /// How long the action of the write with this serial number runs.
    pub(super) fn time_of(&self, path: &str, serial: usize) -> Duration {
        let (least, spread) = match (&self.route_time, &self.assign_time) {
            _ if path.starts_with("/certificates") => (self.issuance_time, Duration::ZERO),
            (Some(time), _) if path.starts_with("/networks") => (time.start, time.end - time.start),
            (_, Some(time)) if path == "/floating_ips" || path.ends_with("/assign") => {
                (time.start, time.end - time.start)
            }
            _ => (self.action_time, self.action_spread),
        };
        // Multiples of the golden ratio cover the range evenly, and in the same way in every run.
        least + spread.mul_f64((serial as f64 * 0.618_033_988_75).fract())
    }
}
