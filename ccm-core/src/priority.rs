//! Which request goes first when the cloud's rate limit, or a lock in it, lets only some through.

tokio::task_local! {
    static CURRENT: Priority;
}

/// How urgent a request to the cloud is. The greatest goes first.
///
/// The runtime sets it around each read and each step, so a client asks for [`Priority::current`] and no call in
/// between has to pass it on. A spawned task does not inherit it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Looking for drift. It can be left out while requests are scarce.
    Background,
    /// Everything else.
    #[default]
    Normal,
    /// Sending traffic to a new Node.
    AddTarget,
    /// Initialising, routing or removing a Node. Until that is done, pods cannot run or cannot move.
    Node,
    /// Moving an address away from a Node. Until that is done, its clients get no answer.
    Failover,
}

impl Priority {
    /// That of the work which this task is doing.
    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or_default()
    }

    /// Runs `work` with this priority.
    pub fn scope<T>(self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        CURRENT.scope(self, work)
    }
}
