//! The variables of hcloud-cloud-controller-manager, and ours.

mod env;
mod flags;
#[cfg(test)]
mod tests;
pub(crate) mod values;
mod variables;

use std::time::Duration;

use ccm_core::{ListenAddress, Mistakes, text};
pub(crate) use env::Credential;
use env::Env;
pub(crate) use flags::{Flags, FloatingIpFlags};
use ipnet::Ipv4Net;
pub(crate) use variables::VARIABLES;

use crate::{client::Algorithm, provider_id::RobotFormat};

const DISABLE_PUBLIC: &str = "HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK";

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) token: Credential,
    pub(crate) endpoint: String,
    pub(crate) metadata_endpoint: String,
    pub(crate) debug: bool,
    /// A name or an ID.
    pub(crate) network: Option<String>,
    pub(crate) check_attached: bool,
    pub(crate) routes_enabled: bool,
    pub(crate) families: Families,
    pub(crate) zone_label: bool,
    pub(crate) server_max_age: Duration,
    pub(crate) metrics_address: Option<ListenAddress>,
    pub(crate) load_balancers_enabled: bool,
    pub(crate) defaults: Defaults,
    pub(crate) robot: Option<RobotConfig>,
    /// `--cross-namespace-groups`.
    pub(crate) cross_namespace_groups: Vec<String>,
    pub(crate) floating_ips: FloatingIpFlags,
}

/// Which public addresses a Node gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Families {
    pub(crate) ipv4: bool,
    pub(crate) ipv6: bool,
}

/// `HCLOUD_LOAD_BALANCERS_*`: what holds for a Service that has no such annotation.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Defaults {
    pub(crate) type_: Option<String>,
    pub(crate) location: Option<String>,
    pub(crate) network_zone: Option<String>,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) disable_public: Option<bool>,
    /// A variable that is ignored, but was probably meant to be the one for `disable_public`.
    pub(crate) misspelt_disable_public: Option<String>,
    pub(crate) disable_private_ingress: bool,
    pub(crate) disable_ipv6: bool,
    pub(crate) use_private_ip: bool,
    pub(crate) subnet: Option<Ipv4Net>,
    pub(crate) proxy_protocol: Option<bool>,
    pub(crate) check_interval: Option<u32>,
    pub(crate) check_timeout: Option<u32>,
    pub(crate) check_retries: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct RobotConfig {
    /// The user and the password. Without them, Robot Nodes can only be private targets.
    pub(crate) login: Option<[Credential; 2]>,
    pub(crate) endpoint: String,
    pub(crate) cache_timeout: Duration,
    pub(crate) rate_limit_wait: Duration,
    pub(crate) forward_internal_ips: bool,
    pub(crate) id_format: RobotFormat,
}

impl Config {
    pub(crate) fn read(variable: &dyn Fn(&str) -> Option<String>, mistakes: &mut Mistakes) -> Option<Self> {
        let env = &mut Env { variable, mistakes };
        let token = token(env);
        let network = env.get("HCLOUD_NETWORK", |network| Ok(network.to_owned()));
        if env.get("HCLOUD_SERVER_CACHE_MODE", cache_mode).is_some_and(|mode| mode != "all") {
            tracing::info!(
                "HCLOUD_SERVER_CACHE_MODE is ignored: servers come from one list, and are read directly when it matters"
            );
        }
        let metrics_address = env.get("HCLOUD_METRICS_ADDRESS", str::parse).or_else(|| ":8233".parse().ok());
        let ipv4_only = Families { ipv4: true, ipv6: false };
        Some(Self {
            endpoint: endpoint(env, "HCLOUD_ENDPOINT", "https://api.hetzner.cloud/v1"),
            metadata_endpoint: endpoint(
                env,
                "HCLOUD_METADATA_ENDPOINT",
                "http://169.254.169.254/hetzner/v1/metadata",
            ),
            debug: env.switch("HCLOUD_DEBUG").unwrap_or(false),
            check_attached: !env.switch("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK").unwrap_or(false),
            routes_enabled: network.is_some() && env.switch("HCLOUD_NETWORK_ROUTES_ENABLED").unwrap_or(true),
            network,
            families: env.get("HCLOUD_INSTANCES_ADDRESS_FAMILY", families).unwrap_or(ipv4_only),
            zone_label: env.switch("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED").unwrap_or(true),
            server_max_age: env
                .get("HCLOUD_SERVER_CACHE_MAX_AGE", text::duration)
                .unwrap_or(Duration::from_secs(10)),
            metrics_address: env
                .switch("HCLOUD_METRICS_ENABLED")
                .unwrap_or(true)
                .then_some(metrics_address)
                .flatten(),
            load_balancers_enabled: env.switch("HCLOUD_LOAD_BALANCERS_ENABLED").unwrap_or(true),
            defaults: defaults(env),
            robot: robot(env),
            cross_namespace_groups: Vec::new(),
            floating_ips: FloatingIpFlags::default(),
            // Last, so that the mistakes of all the others are noted too.
            token: token?,
        })
    }

    /// Looks among the `names` of all variables for one that was meant to keep load balancers private.
    pub(crate) fn note_misspelt_variables(&mut self, mut names: impl Iterator<Item = String>) {
        let misspelt = names.find(|name| {
            name != DISABLE_PUBLIC && strsim::damerau_levenshtein(&name.to_uppercase(), DISABLE_PUBLIC) <= 3
        });
        self.defaults.misspelt_disable_public = misspelt.filter(|_| self.defaults.disable_public.is_none());
        if let Some(name) = &self.defaults.misspelt_disable_public {
            tracing::warn!(
                "{name} is ignored: did you mean {DISABLE_PUBLIC}? Until then no new load balancer is public by default"
            );
        }
    }
}

fn token(env: &mut Env) -> Option<Credential> {
    let Some(token) = env.credential("HCLOUD_TOKEN").ok()? else {
        env.mistakes.add("HCLOUD_TOKEN is missing or empty: set it, or HCLOUD_TOKEN_FILE, to an API token of the cluster's project");
        return None;
    };
    let value = token.value();
    let value = text::clean(value.expose());
    if !value.chars().all(|c| c.is_ascii_graphic()) {
        env.mistakes.add("HCLOUD_TOKEN has a blank, a line end or another stray character inside: it must be the token alone");
    } else if value.len() != 64 {
        tracing::warn!("HCLOUD_TOKEN has {} characters, where Hetzner's tokens have 64", value.len());
    }
    Some(token)
}

fn defaults(env: &mut Env) -> Defaults {
    let name = |suffix| format!("HCLOUD_LOAD_BALANCERS_{suffix}");
    let unless_zero = |parse: fn(&str) -> Result<u32, String>| {
        move |value: &str| {
            if text::duration(value) == Ok(Duration::ZERO) { Ok(None) } else { parse(value).map(Some) }
        }
    };
    let defaults = Defaults {
        type_: env.get(&name("TYPE"), values::lower_case),
        location: env.get(&name("LOCATION"), values::lower_case),
        network_zone: env.get(&name("NETWORK_ZONE"), values::lower_case),
        algorithm: env.get(&name("ALGORITHM_TYPE"), values::algorithm),
        disable_public: env.switch(DISABLE_PUBLIC),
        misspelt_disable_public: None,
        disable_private_ingress: env.switch(&name("DISABLE_PRIVATE_INGRESS")).unwrap_or(false),
        disable_ipv6: env.switch(&name("DISABLE_IPV6")).unwrap_or(false),
        use_private_ip: env.switch(&name("USE_PRIVATE_IP")).unwrap_or(false),
        subnet: env.get(&name("PRIVATE_SUBNET_IP_RANGE"), values::subnet),
        proxy_protocol: env.switch(&name("USES_PROXYPROTOCOL")),
        check_interval: env
            .get(&name("HEALTH_CHECK_INTERVAL"), unless_zero(values::check_interval))
            .flatten(),
        check_timeout: env.get(&name("HEALTH_CHECK_TIMEOUT"), unless_zero(values::check_timeout)).flatten(),
        check_retries: env.get(&name("HEALTH_CHECK_RETRIES"), unless_zero(values::check_retries)).flatten(),
    };
    if defaults.location.is_some() && defaults.network_zone.is_some() {
        env.mistakes.add(format!(
            "{} and {} are both set: choose one",
            name("LOCATION"),
            name("NETWORK_ZONE")
        ));
    }
    defaults
}

fn robot(env: &mut Env) -> Option<RobotConfig> {
    let enabled = env.switch("ROBOT_ENABLED").unwrap_or(false);
    let mut period =
        |name, default| env.get(name, text::duration).filter(|period| !period.is_zero()).unwrap_or(default);
    let mut robot = RobotConfig {
        cache_timeout: period("ROBOT_CACHE_TIMEOUT", Duration::from_secs(300)),
        rate_limit_wait: period("ROBOT_RATE_LIMIT_WAIT_TIME", Duration::from_secs(300)),
        login: None,
        endpoint: endpoint(env, "ROBOT_ENDPOINT", "https://robot-ws.your-server.de"),
        forward_internal_ips: env.switch("ROBOT_FORWARD_INTERNAL_IPS").unwrap_or(true),
        id_format: env.get("ROBOT_PROVIDER_ID_FORMAT", str::parse).unwrap_or(RobotFormat::Hrobot),
    };
    if !enabled {
        return None;
    }
    match (env.credential("ROBOT_USER"), env.credential("ROBOT_PASSWORD")) {
        (Ok(Some(user)), Ok(Some(password))) => robot.login = Some([user, password]),
        (Ok(Some(_)), Ok(None)) | (Ok(None), Ok(Some(_))) => {
            env.mistakes.add("ROBOT_USER and ROBOT_PASSWORD go together: set both, or neither");
        }
        _ => {}
    }
    Some(robot)
}

fn endpoint(env: &mut Env, name: &str, default: &str) -> String {
    let parse = |value: &str| match reqwest::Url::parse(value) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => {
            Ok(value.trim_end_matches('/').to_owned())
        }
        _ => Err(format!("must be a URL such as {default}")),
    };
    env.get(name, parse).unwrap_or_else(|| default.to_owned())
}

fn families(value: &str) -> Result<Families, String> {
    match &*value.to_lowercase() {
        "ipv4" => Ok(Families { ipv4: true, ipv6: false }),
        "ipv6" => Ok(Families { ipv4: false, ipv6: true }),
        "dualstack" => Ok(Families { ipv4: true, ipv6: true }),
        _ => Err("must be ipv4, ipv6 or dualstack".into()),
    }
}

fn cache_mode(value: &str) -> Result<&'static str, String> {
    let mode = ["all", "one", "off"].into_iter().find(|mode| mode.eq_ignore_ascii_case(value));
    mode.ok_or_else(|| "must be all, one or off".into())
}
