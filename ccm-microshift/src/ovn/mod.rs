//! A read-only view of the `Load_Balancer` table in OVN's northbound database.

mod address;
mod monitor;
mod protocol;

pub(crate) use address::Address;
use ccm_core::{
    ports::{Endpoint, Name},
    service::Cluster,
};
use monitor::{Monitor, SILENCE, View};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::metrics;

/// What OVN does with a Service's endpoints.
#[derive(Debug)]
pub(crate) enum Forwarding {
    /// The database is unreachable.
    Unknown,
    /// It forwards all but these.
    Lacks(Vec<Endpoint>),
}

pub(crate) struct Northbound {
    view: watch::Receiver<View>,
    /// Until when passes wait for the first answer.
    first_answer_deadline: Instant,
}

impl Northbound {
    /// The view, and the task that keeps it current and wakes the Services whose rows change.
    pub(crate) fn watch(address: Address, cluster: Cluster) -> (Self, impl Future<Output = ()>) {
        let (view, receiver) = watch::channel(View::Starting);
        (
            Self { view: receiver, first_answer_deadline: Instant::now() + SILENCE / 2 },
            Monitor { view, cluster }.run(address),
        )
    }

    /// Waits briefly for the first answer, so that our own restart flips no condition.
    pub(crate) async fn wait_for_first_answer(&self) {
        let mut view = self.view.clone();
        let _ = timeout_at(self.first_answer_deadline, view.wait_for(|view| !matches!(view, View::Starting)))
            .await;
    }

    /// Looks the endpoints up among the Service's own rows, and updates its metric.
    pub(crate) fn check(&self, service: &Name, wanted: impl Iterator<Item = Endpoint>) -> Forwarding {
        let View::Rows(rows) = &*self.view.borrow() else { return Forwarding::Unknown };
        let rows: Vec<_> = rows.values().filter(|row| row.owner == *service).collect();
        let lacking: Vec<_> =
            wanted.filter(|it| !rows.iter().any(|row| row.endpoints.contains(it))).collect();
        metrics::OVN_MISSING
            .with_label_values(&[&service.namespace, &service.name])
            .set(lacking.len() as i64);
        Forwarding::Lacks(lacking)
    }

    pub(crate) fn forget(&self, service: &Name) {
        let _ = metrics::OVN_MISSING.remove_label_values(&[&service.namespace, &service.name]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ovn::protocol::take_messages;
    use ccm_core::limits;
    use serde_json::json;

    #[test]
    fn addresses_are_spelt_as_for_ovn_nbctl() {
        assert_eq!("unix:/run/nb.sock".parse(), Ok(Address::Unix("/run/nb.sock".into())));
        assert_eq!(" TCP:[::1]:6641 ".parse(), Ok(Address::Tcp("[::1]:6641".into())));
        for bad in ["", "/run/nb.sock", "unix:", "ssl:db:6641", "tcp:db", "tcp://db:6641", "tcp:a:1,tcp:b:1"]
        {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }

    #[test]
    fn messages_are_found_wherever_the_stream_is_cut() {
        let stream = br#"{"id":1,"result":{"a":"}"}}{"id":2,"result":{}} {"id":3}"#;
        for cut in 0..stream.len() {
            let (mut buffer, mut ids) = (Vec::new(), Vec::new());
            for piece in [&stream[..cut], &stream[cut..]] {
                buffer.extend(piece);
                ids.extend(take_messages(&mut buffer).unwrap().into_iter().map(|message| message.id));
            }
            assert_eq!((ids, buffer), (vec![json!(1), json!(2), json!(3)], vec![]), "cut at {cut}");
        }
        assert!(take_messages(&mut b"SSH-2.0".to_vec()).is_err());
    }

    #[test]
    fn a_message_that_never_ends_is_given_up() {
        let error = take_messages(&mut vec![b'{'; limits::REPLY_BYTES + 1]).err().unwrap();
        assert_eq!(error.to_string(), "the reply is larger than 32 MiB");
    }

    proptest::proptest! {
        #[test]
        fn an_address_is_taken_whole_or_not_at_all(scheme in "tcp|TCP|unix|ssl|", rest in "[a1:,/\\[\\]é]{0,8}") {
            match format!(" {scheme}:{rest}\n").parse() {
                Ok(Address::Unix(path)) => proptest::prop_assert!(scheme == "unix" && path == *rest),
                Ok(Address::Tcp(host)) => {
                    proptest::prop_assert!(scheme.len() == 3 && scheme != "ssl" && host == rest && host.ends_with('1'));
                }
                Err(_) => proptest::prop_assert!(scheme != "unix" || rest.is_empty()),
            }
        }
    }
}
