//! What a Node's provider ID says of its server.

use std::{fmt, str::FromStr};

use ccm_core::{Notice, Subject, node};
use k8s_openapi::api::core::v1::Node;

use crate::reason;

/// Cloud IDs and Robot numbers are separate number spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProviderId {
    Cloud(u64),
    Robot(u64, RobotFormat),
}

/// Cluster API waits for a Node with exactly the form that it put on the Machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RobotFormat {
    Hrobot,
    HcloudBm,
}

impl ProviderId {
    /// `None` if the Node has no provider ID yet; an error if it has one that is not ours.
    pub(crate) fn of(node: &Node) -> Result<Option<Self>, Notice> {
        node::provider_id(node).map(Self::parse).transpose().map_err(|notice| notice.about(Subject::of(node)))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Notice> {
        let (digits, format) = if let Some(digits) = text.strip_prefix("hcloud://bm-") {
            (digits, Some(RobotFormat::HcloudBm))
        } else if let Some(digits) = text.strip_prefix("hrobot://") {
            (digits, Some(RobotFormat::Hrobot))
        } else if let Some(digits) = text.strip_prefix("hcloud://") {
            (digits, None)
        } else {
            let message =
                format!("provider ID {text:?} is not Hetzner's, so the Node is left alone and is no target");
            return Err(node::explain_provider_id(text, Notice::new(reason::UNKNOWN_PROVIDER_ID, message)));
        };
        match digits.parse::<i64>() {
            Ok(id @ 1..) => {
                let id = id.unsigned_abs();
                Ok(format.map_or(Self::Cloud(id), |format| Self::Robot(id, format)))
            }
            _ => {
                let message = format!(
                    "provider ID {text:?} lacks a server's number, so the Node is left alone and is no target"
                );
                Err(Notice::new(reason::INVALID_PROVIDER_ID, message))
            }
        }
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(id) => write!(f, "hcloud://{id}"),
            Self::Robot(number, RobotFormat::Hrobot) => write!(f, "hrobot://{number}"),
            Self::Robot(number, RobotFormat::HcloudBm) => write!(f, "hcloud://bm-{number}"),
        }
    }
}

impl RobotFormat {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Hrobot => "hrobot",
            Self::HcloudBm => "hcloud-bm",
        }
    }
}

impl FromStr for RobotFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = [Self::Hrobot, Self::HcloudBm]
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| "must be hrobot or hcloud-bm".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_written() {
        let cases = [
            ("hcloud://5000000000", ProviderId::Cloud(5_000_000_000)),
            ("hrobot://7", ProviderId::Robot(7, RobotFormat::Hrobot)),
            ("hcloud://bm-7", ProviderId::Robot(7, RobotFormat::HcloudBm)),
        ];
        for (text, id) in cases {
            assert_eq!((ProviderId::parse(text), id.to_string()), (Ok(id), text.to_owned()));
        }
    }

    #[test]
    fn other_ids_are_not_ours() {
        for text in ["digitalocean://12345678", "k3s://edge", "12"] {
            assert_eq!(ProviderId::parse(text).unwrap_err().reason, "UnknownProviderIDPrefix");
        }
        for text in ["hcloud://", "hcloud://0", "hcloud://-1", "hrobot://a", "hcloud://bm-", "hcloud://1/2"] {
            assert_eq!(ProviderId::parse(text).unwrap_err().reason, "InvalidProviderID");
        }
    }

    proptest::proptest! {
        /// A Node is deleted when its number is not found, so a number must never be guessed.
        #[test]
        fn an_id_is_read_only_if_all_after_its_prefix_is_one_number(
            prefix in proptest::sample::select(&["hcloud://", "hrobot://", "hcloud://bm-", "HCLOUD://", "hcloud//", ""][..]),
            rest in "[0-9]{1,21}|[0-9+ x/.\u{661}-]{0,4}",
        ) {
            let number = rest.parse::<u128>().ok().filter(|number| (1..1 << 63).contains(number));
            let is_ours = prefix.starts_with('h') && prefix.contains("://");
            let expected = number.filter(|_| is_ours).map(|number| format!("{prefix}{number}"));
            let read = ProviderId::parse(&format!("{prefix}{rest}"));
            proptest::prop_assert_eq!(read.ok().map(|id| id.to_string()), expected);
        }
    }
}
