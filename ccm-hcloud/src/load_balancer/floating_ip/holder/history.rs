//! What has happened to one Floating IP, and how long its next move must therefore wait.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// So many moves within [`DAMPING_WINDOW`] are made at once.
const FREE_MOVES: usize = 4;
const DAMPING_WINDOW: Duration = Duration::from_secs(300);
const FIRST_DAMPING: Duration = Duration::from_secs(5);
/// So many moves by somebody else within an hour are no accident.
const RIVAL_MOVES: usize = 3;

#[derive(Default)]
pub(super) struct History {
    /// Where it was last seen.
    seen: Option<Option<u64>>,
    /// The server of our last `assign`, until the address is seen there. Its answer may have been lost.
    awaited: Option<u64>,
    /// The server that we last put it on.
    pub(super) assigned: Option<u64>,
    own_moves: Vec<Instant>,
    foreign_moves: Vec<Instant>,
    /// When each server last failed to take or to keep it.
    failures: HashMap<u64, Instant>,
    /// Since when the Node of this server has not been Ready.
    not_ready: Option<(u64, Instant)>,
}

impl History {
    pub(super) fn see(&mut self, server: Option<u64>) {
        let is_ours = self.awaited.is_some_and(|awaited| server.is_none_or(|it| it == awaited));
        if self.seen.is_some_and(|seen| seen != server) && !is_ours {
            self.foreign_moves.push(Instant::now());
        }
        self.foreign_moves.retain(|at| at.elapsed() < HOUR);
        self.awaited.take_if(|awaited| server == Some(*awaited));
        self.seen = Some(server);
    }

    pub(super) fn begin_move(&mut self, server: u64) {
        (self.awaited, self.assigned) = (Some(server), Some(server));
    }

    pub(super) fn end_move(&mut self, server: u64) {
        self.own_moves.retain(|at| at.elapsed() < DAMPING_WINDOW);
        self.own_moves.push(Instant::now());
        (self.awaited, self.seen) = (None, Some(Some(server)));
    }

    pub(super) fn note_failure(&mut self, server: u64) {
        self.failures.retain(|_, at| at.elapsed() < DAMPING_WINDOW);
        self.failures.insert(server, Instant::now());
    }

    pub(super) fn last_failure(&self, server: u64) -> Option<Instant> {
        self.failures.get(&server).copied().filter(|at| at.elapsed() < DAMPING_WINDOW)
    }

    /// For how long the holder has been seen not to be Ready.
    pub(super) fn not_ready_for(&mut self, server: u64, is_ready: bool) -> Duration {
        self.not_ready.take_if(|(earlier, _)| is_ready || *earlier != server);
        if is_ready {
            Duration::ZERO
        } else {
            self.not_ready.get_or_insert((server, Instant::now())).1.elapsed()
        }
    }

    /// How long a move must wait because of our own. The ceiling is low, since clients may be waiting too.
    pub(super) fn damping(&self) -> Option<Duration> {
        let recent = self.own_moves.iter().filter(|at| at.elapsed() < DAMPING_WINDOW).count();
        rest(*self.own_moves.last()?, FIRST_DAMPING, recent.checked_sub(FREE_MOVES)?, MINUTE)
    }

    pub(super) fn has_rival(&self) -> bool {
        self.foreign_moves.len() >= RIVAL_MOVES
    }

    /// How long we leave the address where another tool has put it.
    pub(super) fn truce(&self) -> Option<Duration> {
        let last = self
            .foreign_moves
            .last()
            .filter(|foreign| self.own_moves.last().is_none_or(|own| own <= foreign))?;
        rest(*last, MINUTE, self.foreign_moves.len().checked_sub(RIVAL_MOVES)?, HOUR)
    }
}

/// What is left of a delay that began `since`.
fn rest(since: Instant, first: Duration, doublings: usize, ceiling: Duration) -> Option<Duration> {
    (first * (1 << doublings.min(10)))
        .min(ceiling)
        .checked_sub(since.elapsed())
        .filter(|rest| !rest.is_zero())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn moves_in_quick_succession_wait_longer_and_longer_until_there_has_been_peace() {
        let mut history = History::default();
        let mut waits = Vec::new();
        for server in 0..10 {
            let wait = history.damping().unwrap_or_default();
            waits.push(wait.as_secs());
            advance(wait).await;
            history.end_move(server);
        }
        assert_eq!(waits, [0, 0, 0, 0, 5, 10, 20, 40, 60, 60]);
        advance(DAMPING_WINDOW).await;
        history.end_move(1);
        assert_eq!(history.damping(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn only_moves_that_we_did_not_send_make_a_rival() {
        let mut history = History::default();
        history.see(Some(9));
        // These answers are lost, and the address is unassigned on its way.
        for server in 1..6 {
            history.begin_move(server);
            [None, Some(server)].into_iter().for_each(|seen| history.see(seen));
        }
        assert!(!history.has_rival());
        let truces = [(); 4].map(|()| {
            history.end_move(1);
            history.see(Some(9));
            history.truce().map(|truce| truce.as_secs())
        });
        assert_eq!(truces, [None, None, Some(60), Some(120)]);
        advance(HOUR).await;
        history.see(Some(9));
        assert!(!history.has_rival());
    }
}
