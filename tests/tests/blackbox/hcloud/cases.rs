//! Each annotation, and the load balancer that hccm makes of it.

use ccm_tests::hcloud::{Algorithm, Http, HttpCheck, Listener, LoadBalancer, Protocol, catalog};

use super::support::Annotations;

pub(super) struct Case {
    pub name: &'static str,
    pub annotations: Annotations<'static>,
    /// Turns a plain load balancer with a listener on port 80 into the annotated one.
    pub effect: fn(&mut LoadBalancer),
}

pub(super) fn speak(listener: &mut Listener, protocol: Protocol) -> &mut Http {
    listener.protocol = protocol;
    listener.http.insert(Http::default())
}

pub(super) fn check_by_http(listener: &mut Listener) -> &mut HttpCheck {
    listener.health_check.protocol = Protocol::Http;
    listener.health_check.http.insert(HttpCheck::default())
}

pub(super) const CASES: &[Case] = &[
    Case {
        name: "named",
        annotations: &[("name", "shop front & co")],
        effect: |lb| lb.name = "shop front & co".into(),
    },
    Case { name: "typed", annotations: &[("type", "lb21")], effect: |lb| lb.kind = catalog::LB21 },
    Case {
        name: "algorithm",
        annotations: &[("algorithm-type", "Least_Connections")],
        effect: |lb| lb.algorithm = Algorithm::LeastConnections,
    },
    Case {
        name: "reverse-dns",
        annotations: &[("ipv4-rdns", "four.example.com"), ("ipv6-rdns", "six.example.com")],
        effect: |lb| {
            lb.dns_ptr.insert(lb.ipv4.into(), "four.example.com".into());
            lb.dns_ptr.insert(lb.ipv6.into(), "six.example.com".into());
        },
    },
    Case {
        name: "proxied",
        annotations: &[("uses-proxyprotocol", "true")],
        effect: |lb| lb.listener(80).proxyprotocol = true,
    },
    Case {
        name: "http",
        annotations: &[
            ("protocol", "HTTP"),
            ("http-sticky-sessions", "1"),
            ("http-cookie-name", "SEAT"),
            ("http-cookie-lifetime", "1h30m"),
            ("http-timeout-idle", "2m"),
        ],
        effect: |lb| {
            *speak(lb.listener(80), Protocol::Http) = Http {
                sticky_sessions: true,
                cookie_name: "SEAT".into(),
                cookie_lifetime: 5400,
                timeout_idle: 120,
                ..Http::default()
            };
        },
    },
    Case {
        name: "check-timing",
        annotations: &[
            ("health-check-port", "10256"),
            ("health-check-interval", "5s"),
            ("health-check-timeout", "2s"),
            ("health-check-retries", "5"),
        ],
        effect: |lb| {
            let check = &mut lb.listener(80).health_check;
            (check.port, check.interval, check.timeout, check.retries) = (10256, 5, 2, 5);
        },
    },
    Case {
        name: "check-http",
        annotations: &[
            ("health-check-protocol", "http"),
            ("health-check-http-domain", "shop.example.com"),
            ("health-check-http-path", "/healthz?deep=1"),
            ("health-check-http-validate-certificate", "true"),
            ("http-status-codes", "200,4??"),
        ],
        effect: |lb| {
            let check = check_by_http(lb.listener(80));
            (check.domain, check.path) = (Some("shop.example.com".into()), "/healthz?deep=1".into());
            (check.status_codes, check.tls) = (vec!["200".into(), "4??".into()], true);
        },
    },
    Case {
        name: "check-https",
        annotations: &[("health-check-protocol", "https")],
        effect: |lb| check_by_http(lb.listener(80)).tls = true,
    },
    Case {
        name: "check-follows-listener",
        annotations: &[("protocol", "http"), ("health-check-retries", "2")],
        effect: |lb| {
            speak(lb.listener(80), Protocol::Http);
            check_by_http(lb.listener(80));
            lb.listener(80).health_check.retries = 2;
        },
    },
    Case {
        name: "without-effect",
        annotations: &[
            ("health-check-http-path", "/only-for-http-checks"),
            ("ipv4", "192.0.2.1"),
            ("ipv6", "2001:db8::1"),
            ("id", "7"),
        ],
        effect: |_| (),
    },
];
