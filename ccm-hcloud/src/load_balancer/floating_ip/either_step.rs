//! A write to a load balancer or to a Floating IP. Neither kind waits for the other.

use std::{fmt, time::Duration};

use ccm_core::{Effect, Event, Priority};

use super::step;
use crate::load_balancer;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    LoadBalancer(load_balancer::Change),
    FloatingIp(step::Change),
}

macro_rules! of_either {
    ($step:ident.$method:ident($($argument:ident)?)) => {
        match $step {
            Step::LoadBalancer(change) => change.$method($($argument)?),
            Step::FloatingIp(change) => change.$method($($argument)?),
        }
    };
}

impl ccm_core::Step for Step {
    fn effect(&self) -> Effect {
        of_either!(self.effect())
    }

    fn priority(&self) -> Priority {
        of_either!(self.priority())
    }

    fn needs_fresh_read(&self) -> bool {
        of_either!(self.needs_fresh_read())
    }

    fn exposes(&self) -> bool {
        of_either!(self.exposes())
    }

    fn waits_for(&self, refused: &Self) -> bool {
        match (self, refused) {
            (Self::LoadBalancer(change), Self::LoadBalancer(refused)) => change.waits_for(refused),
            (Self::FloatingIp(change), Self::FloatingIp(refused)) => change.waits_for(refused),
            _ => false,
        }
    }

    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::LoadBalancer(change), Self::LoadBalancer(earlier)) => change.repeats(earlier),
            (Self::FloatingIp(change), Self::FloatingIp(earlier)) => change.repeats(earlier),
            _ => false,
        }
    }

    fn shows_within(&self) -> Duration {
        of_either!(self.shows_within())
    }

    fn repairs(&self) -> bool {
        of_either!(self.repairs())
    }

    fn events(&self) -> Vec<Event> {
        of_either!(self.events())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        of_either!(self.fmt(f))
    }
}
