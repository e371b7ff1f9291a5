//! The names that managed certificates get when the user has not chosen one.

const DEFAULT_PREFIX: &str = "ccm-managed-certificate-";
const SUCCESSOR_INFIX: &str = "-after-";

/// The Go controller's default.
pub(super) fn default_name(service_uid: &str) -> String {
    format!("{DEFAULT_PREFIX}{service_uid}")
}

/// Names are unique, so the certificate that replaces another has this one until that is gone.
pub(super) fn successor_name(name: &str, newest_id: u64) -> String {
    format!("{name}{SUCCESSOR_INFIX}{newest_id}")
}

pub(super) fn is_generated(name: &str) -> bool {
    let is_uid = |text: &str| text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    name.strip_prefix(DEFAULT_PREFIX).is_some_and(is_uid)
        || name.rsplit_once(SUCCESSOR_INFIX).is_some_and(|(_, id)| id.parse::<u64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_forms_count_as_generated() {
        let default = default_name("38584d5d-ef15-40a0-a00a-f9e6e009802a");
        assert!(
            [&default, &successor_name(&default, 7), &successor_name("shop", 7)]
                .iter()
                .all(|it| is_generated(it))
        );
        assert!(
            !["shop", "ccm-managed-certificate-shop", "shop-after-hours"].iter().any(|it| is_generated(it))
        );
    }
}
