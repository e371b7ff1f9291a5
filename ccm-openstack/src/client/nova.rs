//! Nova's servers.

use serde::Deserialize;

use super::{Call, Client, Error, Id, Service, Verb};

#[derive(Debug, Deserialize)]
pub(crate) struct Server {
    pub(crate) id: Id,
    pub(crate) name: String,
}

impl Client {
    /// Every server of the project. Nova's own name filter is a regular expression, so callers compare names.
    pub(crate) async fn servers(&self) -> Result<Vec<Server>, Error> {
        self.list(Call::new(Service::Nova, "server_list", Verb::GET, "servers".into()), "servers").await
    }
}
