//! The check that this host is in the private network, which catches a network named by mistake.

use std::time::Duration;

use ccm_core::{Problem, text};
use serde::Deserialize;

use crate::{
    client::{self, Network},
    reason,
};

#[derive(Deserialize)]
struct Attachment {
    network_id: u64,
}

pub(crate) async fn check_attached(endpoint: &str, network: &Network) -> Result<(), Problem> {
    let ask = async || {
        let response = async {
            let http = client::http().no_proxy().timeout(Duration::from_secs(5)).build()?;
            http.get(format!("{endpoint}/private-networks")).send().await?.error_for_status()
        };
        client::body(response.await.map_err(|error| text::root_cause(&error))?).await
    };
    let mut answer = ask().await;
    for _ in 0..2 {
        if answer.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            answer = ask().await;
        }
    }
    let attached = answer.map(|body| String::from_utf8_lossy(&body).into_owned());
    let why = match attached.and_then(|yaml| text::yaml::parse::<Option<Vec<Attachment>>>(&yaml)) {
        Ok(attached) if attached.iter().flatten().any(|attachment| attachment.network_id == network.id) => {
            return Ok(());
        }
        Ok(_) => format!("this host is not attached to HCLOUD_NETWORK {:?}", network.name),
        Err(error) => {
            format!("cannot ask the metadata service whether this host is in HCLOUD_NETWORK: {error}")
        }
    };
    let fix = "If that is as it should be, such as on a dedicated server, set HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK=true";
    Err(Problem::fix(reason::NETWORK_NOT_ATTACHED, format!("{why}. {fix}")))
}
