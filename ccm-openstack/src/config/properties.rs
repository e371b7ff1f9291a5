//! What must hold for any `cloud.conf`. `PROPTEST_CASES` says how many cases are tried.

use proptest::{collection::vec, prelude::*, sample::select};

use super::{Config, Source};

const SECRET: &str = "s3cret";
const LOGIN: [(&str, &str); 4] =
    [("[Global]", ""), ("auth-url", "http://127.0.0.1:5000"), ("user-id", "u"), ("password", SECRET)];
/// Lines that are valid in either section, with the header of each.
const LINES: &[(&str, &str)] = &[
    ("[LoadBalancer]", ""),
    ("[NodeLoadBalancer \"lb\"]", ""),
    ("subnet-id", "0a-1b"),
    ("lb-method", "least_connections"),
    ("internal-lb", "yes"),
    ("monitor-delay", "1m30s"),
    ("monitor-max-retries", "0x3"),
    ("availability-zone", "Zone 1"),
];
const PIECES: &[&str] = &[
    "\n",
    "\r\n",
    " ",
    "=",
    " = ",
    "\"",
    "\\",
    "#",
    ";",
    "[",
    "]",
    "_",
    ".",
    "\0",
    "é",
    "İ",
    "-1",
    "65536",
    "80,443",
    "99999999999999999999",
    "[LoadBalancer]\n",
    "[NodeLoadBalancer \"lb\"]\n",
    "[Networking]\n",
    "api-ports=",
    "monitor-delay=",
    "max-shared-lb=",
    "floating-subnet=~",
    "node-selector=",
    "address-sort-order=",
    "10.0.0.0/8",
    "(",
];

fn parse(text: &str) -> Result<Config, Vec<String>> {
    Source { path: "cloud.conf".into(), ..Source::default() }.parse(text)
}

fn plain<'a>(lines: impl Iterator<Item = &'a (&'a str, &'a str)>) -> String {
    lines.map(|(key, value)| format!("{key}{}{value}\n", if value.is_empty() { "" } else { "=" })).collect()
}

proptest! {
    #[test]
    fn the_way_a_file_is_saved_and_spaced_changes_nothing(
        lines in vec(select(LINES), 0..6),
        (mark, blank, quote) in (select(&["", "\u{feff}"][..]), select(&["", " ", "\t"][..]), select(&["", "\""][..])),
        (end, upper) in (select(&["\n", "\r\n", " ; note\n", "\n\n# note\r\n"][..]), any::<bool>()),
    ) {
        let lines = || LOGIN.iter().chain(&LINES[..1]).chain(&lines);
        let typed = lines().map(|&(key, value)| match value {
            "" => format!("{blank}{key}{end}"),
            _ => {
                let key = if upper { key.to_uppercase() } else { key.into() };
                format!("{blank}{key}{blank}={blank}{quote}{value}{quote}{blank}{end}")
            }
        });
        let typed = format!("{mark}{}", String::from_iter(typed));
        prop_assert_eq!(parse(&typed).unwrap(), parse(&plain(lines())).unwrap());
    }

    #[test]
    fn any_file_is_read_or_refused_without_its_password(before in vec(select(PIECES), 0..2), after in vec(select(PIECES), 0..10)) {
        // A line end before it would make a key of it.
        let before = before.concat().replace('\n', "");
        let text = format!("{}password={before}{SECRET}{}", plain(LOGIN[..3].iter()), after.concat());
        let remarks = parse(&text).map_or_else(|errors| errors, |config| config.warnings);
        prop_assert!(remarks.iter().all(|it| it.starts_with("cloud.conf") && !it.contains(SECRET)), "{:?}", remarks);
    }
}
