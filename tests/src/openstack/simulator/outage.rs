//! An outage in which Nova and Octavia answer as if the project were empty, and a view of what it really holds.

use serde_json::Value;

use super::store::State;
use super::{Answer, Request, Simulator};

impl Simulator {
    /// Starts or ends the outage. Writes, and all of Neutron, go on working.
    pub fn show_nothing(&self, nothing: bool) {
        self.state.lock().shows_nothing = nothing;
    }

    /// Every project's objects of a collection such as `security_groups`, as they are stored at one moment.
    pub fn all(&self, collection: &str) -> Vec<Value> {
        let mut state = self.state.lock();
        state.finish_due_work();
        state.all(collection).to_vec()
    }
}

impl State {
    pub(super) fn answer_despite_outage(&mut self, request: &Request<'_>) -> Answer {
        let is_hit = matches!(request.path, ["compute" | "load-balancer", ..]) && request.method == "GET";
        if !(self.shows_nothing && is_hit) {
            return self.answer(request);
        }
        let mut empty = Self::blank(self.knobs.clone());
        empty.tokens.clone_from(&self.tokens);
        empty.answer(request)
    }
}
