//! What must hold for any annotation. `PROPTEST_CASES` says how many cases are tried.

use ccm_core::Problem;
use proptest::{collection::vec, prelude::*, sample::select};

use super::{super::annotations::OURS, fixture::case};

const PIECES: &[&str] = &[
    "true",
    "v2",
    "0",
    "-1",
    "10",
    "99999999999999999999",
    "0a-1b",
    "/",
    "..",
    "?a=b",
    "#",
    "containers/",
    "secrets/",
    "http://host/",
    "~",
    "!",
    "&",
    "*",
    "(",
    "{9999}",
    ",",
    "=",
    " ",
    "\n",
    "\"",
    "İ",
];

proptest! {
    #[test]
    fn any_value_is_read_or_its_annotation_is_named(
        name in select(Vec::from_iter(OURS.iter().map(|it| it.name))),
        pieces in vec(select(PIECES), 0..6),
    ) {
        match case().note(name, &pieces.concat()).wanted() {
            // These go into paths.
            Ok(wanted) => {
                let ids = [wanted.vip_port, wanted.flavor, wanted.placement.subnet, wanted.placement.network];
                prop_assert!(ids.iter().flatten().all(|id| !id.to_string().contains(['/', '.', '?', '#'])));
            }
            Err(problem) => {
                prop_assert!(matches!(problem, Problem::Fix(_)) && problem.to_string().contains(name), "{}", problem);
            }
        }
    }
}
