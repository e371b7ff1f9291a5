//! Hetzner lets one action run on a network at a time, so writes to it take turns. Routes go first.

use std::{pin::pin, time::Duration};

use ccm_core::{Priority, Problem};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until, timeout},
};

use crate::{client::Error, queue::Queue};

/// How long one write may keep the others waiting. Those may then meet a `conflict` and retry.
const LONGEST_HOLD: Duration = Duration::from_secs(15);
/// Routes are written one after another, so the next is not in the queue yet when one ends.
const KEPT_FOR_NEXT_ROUTE: Duration = Duration::from_secs(1);
/// A hundred routes take ten minutes. A step that waited for them all would rest on an outdated plan, and its
/// pass would keep other Services from theirs.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct NetworkLock {
    queue: Queue,
    /// Until when it is kept for the next route.
    lock: Mutex<Option<Instant>>,
}

impl NetworkLock {
    pub(crate) async fn around<T>(&self, write: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let (mut write, priority) = (pin!(write), Priority::current());
        let mut kept_until = self.acquire(priority).await?;
        if let Ok(result) = timeout(LONGEST_HOLD, &mut write).await {
            if priority >= Priority::Node && result.is_ok() {
                *kept_until = Some(Instant::now() + KEPT_FOR_NEXT_ROUTE);
            }
            return result;
        }
        drop(kept_until);
        write.await
    }

    async fn acquire(&self, priority: Priority) -> Result<MutexGuard<'_, Option<Instant>>, Error> {
        let (place, began) = (self.queue.join(priority), Instant::now());
        loop {
            place.wait_until_first().await;
            let lock = self.lock.lock().await;
            match lock.filter(|until| priority < Priority::Node && *until > Instant::now()) {
                None if place.is_first() => return Ok(lock),
                None => {}
                Some(_) if began.elapsed() >= PATIENCE => {
                    let why = "the network takes one change at a time, and the Nodes' routes go first";
                    return Err(Error::Withheld(Problem::wait(why)));
                }
                Some(until) => {
                    drop(lock);
                    sleep_until(until).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Three creates are there before the first route. Returns the order of the writes, and how the creates ended.
    async fn contend(routes: usize) -> (String, Vec<Result<(), Error>>) {
        let (lock, order) = (NetworkLock::default(), parking_lot::Mutex::new(String::new()));
        let write = async |kind| {
            order.lock().push(kind);
            sleep(Duration::from_secs(2)).await;
            Ok(())
        };
        let routes = Priority::Node.scope(async {
            for _ in 0..routes {
                sleep(Duration::from_millis(100)).await;
                lock.around(write('r')).await.unwrap();
            }
        });
        let (creates, ()) = tokio::join!(join_all((0..3).map(|_| lock.around(write('c')))), routes);
        (order.into_inner(), creates)
    }

    #[tokio::test(start_paused = true)]
    async fn routes_overtake_the_creates_that_wait_and_let_none_in_between() {
        assert_eq!(contend(3).await, ("crrrcc".into(), vec![Ok(()); 3]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_create_behind_many_routes_is_planned_again() {
        let (order, creates) = contend(8).await;
        assert_eq!(order, "crrrrrrrr");
        assert!(creates[1..].iter().all(|it| matches!(it, Err(Error::Withheld(Problem::Wait(_))))));
    }
}
