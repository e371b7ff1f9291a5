//! The flags, and the file that k3s gives its own cloud controller. A flag overrides the file.

use std::{fmt, path::Path};

use ccm_core::{Mistakes, Settings, controllers, limits, text};
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, MapAccess, Visitor};

use crate::names::Program;

pub(crate) const DEFAULT_IMAGE: &str = "rancher/klipper-lb:v0.4.17";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "ServiceLB")]
pub(crate) struct Flags {
    /// Whose labels and annotations to use
    #[arg(long, value_enum, default_value = "k3s", ignore_case = true)]
    program: Program,
    /// The klipper-lb image of every DaemonSet [default: rancher/klipper-lb:v0.4.17 for a new one; an
    /// existing one keeps its own]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    svclb_image: Option<String>,
    /// Where the DaemonSets live [default: kube-system]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    svclb_namespace: Option<String>,
    /// The ipMode of published addresses. proxy keeps kube-proxy in IPVS mode from claiming the Nodes' addresses
    #[arg(long, value_name = "MODE", value_enum, default_value = "vip", ignore_case = true)]
    svclb_ip_mode: IpMode,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum IpMode {
    Vip,
    Proxy,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) program: Program,
    pub(crate) load_balancers: bool,
    pub(crate) nodes: bool,
    pub(crate) namespace: String,
    /// `None` if the operator named none.
    pub(crate) image: Option<String>,
    pub(crate) priority_class: Option<String>,
    pub(crate) rootless: bool,
    pub(crate) ip_mode: IpMode,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            program: Program::K3s,
            load_balancers: true,
            nodes: true,
            namespace: "kube-system".into(),
            image: None,
            priority_class: Some("system-node-critical".into()),
            rootless: false,
            ip_mode: IpMode::Vip,
        }
    }
}

impl Config {
    pub(crate) fn new(flags: Flags, settings: &Settings, mistakes: &mut Mistakes) -> Option<Self> {
        let file = settings.cloud_config.as_deref().map_or_else(|| Ok(Self::default()), read);
        let file = file.map_err(|mistake| mistakes.add(mistake)).ok()?;
        let config = Self {
            program: flags.program,
            load_balancers: file.load_balancers && settings.runs(controllers::SERVICE),
            nodes: file.nodes && settings.runs(controllers::NODE),
            namespace: flags.svclb_namespace.filter(|name| !name.is_empty()).unwrap_or(file.namespace),
            image: flags.svclb_image.filter(|image| !image.is_empty()).or(file.image),
            ip_mode: flags.svclb_ip_mode,
            ..file
        };
        if !config.load_balancers && !config.nodes {
            mistakes.add(
                "there is nothing to do: lbEnabled, nodeEnabled and --controllers leave on neither load \
                 balancers (service) nor Nodes (cloud-node)",
            );
        }
        Some(config)
    }

    /// The image for a DaemonSet that now runs `live`.
    pub(crate) fn image<'a>(&'a self, live: Option<&'a str>) -> &'a str {
        self.image.as_deref().or(live).unwrap_or(DEFAULT_IMAGE)
    }
}

fn read(path: &Path) -> Result<Config, String> {
    let config = limits::read_file(path).map_err(|error| error.to_string()).and_then(|text| parse(&text));
    config.map_err(|error| format!("--cloud-config {}: {error}", path.display()))
}

fn parse(text: &str) -> Result<Config, String> {
    // The defaults turn everything on, which a file that has lost its content never meant.
    text::yaml::parse::<Option<Config>>(text)?.ok_or_else(|| "it is empty; write {} for the defaults".into())
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Keys)
    }
}

/// By hand, since Go matches keys in any letter case.
struct Keys;

impl<'de> Visitor<'de> for Keys {
    type Value = Config;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object such as {"nodeEnabled": false}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let (mut config, mut seen) = (Config::default(), Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            let name = key.trim().to_lowercase();
            let set: fn(&mut Config, &str) -> Result<(), String> = match name.as_str() {
                "lbenabled" => |config, value| text::boolean(value).map(|on| config.load_balancers = on),
                "nodeenabled" => |config, value| text::boolean(value).map(|on| config.nodes = on),
                "rootless" => |config, value| text::boolean(value).map(|on| config.rootless = on),
                "lbimage" => |config, value| image(value).map(|image| config.image = given(image)),
                "lbnamespace" => |config, value| {
                    given(namespace(value)?).into_iter().for_each(|name| config.namespace = name);
                    Ok(())
                },
                "lbdefaultpriorityclassname" => {
                    |config, value| priority_class(value).map(|class| config.priority_class = class)
                }
                _ => {
                    tracing::warn!("--cloud-config: the key {key:?} is unknown, and ignored");
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            if seen.contains(&name) {
                return Err(de::Error::custom(format!("{key} is given twice")));
            }
            seen.push(name);
            map.next_value_seed(Setting(|value: &str| set(&mut config, value)))?;
        }
        Ok(config)
    }
}

/// Checks a value while the parser still stands on it, so that a mistake comes with its line.
struct Setting<F>(F);

impl<'de, F: FnOnce(&str) -> Result<(), String>> DeserializeSeed<'de> for Setting<F> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de, F: FnOnce(&str) -> Result<(), String>> Visitor<'de> for Setting<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.0(value).map_err(|why| E::custom(format!("{value:?} {why}")))
    }
}

fn given(value: String) -> Option<String> {
    Some(value).filter(|value| !value.is_empty())
}

/// An empty value, which charts render for "none", passes.
fn checked(value: &str, is_valid: impl Fn(&str) -> bool, allowed: &str) -> Result<String, String> {
    let value = text::clean(value);
    if value.is_empty() || is_valid(value) { Ok(value.into()) } else { Err(format!("must be {allowed}")) }
}

fn image(value: &str) -> Result<String, String> {
    let is_valid = |image: &str| image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    checked(value, is_valid, &format!("an image such as {DEFAULT_IMAGE}"))
}

fn namespace(value: &str) -> Result<String, String> {
    let is_valid = |name: &str| text::is_dns_name(name) && !name.contains('.');
    checked(value, is_valid, "at most 63 lower-case letters, digits and '-'")
}

/// An empty name is no class.
pub(crate) fn priority_class(value: &str) -> Result<Option<String>, String> {
    checked(value, text::is_dns_name, "the name of a PriorityClass, or empty").map(given)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_reads_the_same_however_it_was_saved() {
        let expected = Config {
            nodes: false,
            namespace: "lb".into(),
            image: Some("registry.example/klipper-lb:v0.4.9".into()),
            priority_class: None,
            rootless: true,
            ..Config::default()
        };
        let json = r#"{"lbDefaultPriorityClassName":"","lbEnabled":true,"lbNamespace":"lb","later":[1],
            "lbImage":"registry.example/klipper-lb:v0.4.9","nodeEnabled":false,"rootless":true}"#;
        let yaml = "# ours\nLBNamespace: ' lb '\nlbimage: registry.example/klipper-lb:v0.4.9\n\
                    NodeEnabled: \"False\"\nrootless: TRUE\nlbDefaultPriorityClassName: ''\nlbEnabled:\n";
        let tabbed = json.replace(',', ",\n\t").replace('{', "{\n\t");
        for text in [json, yaml, &tabbed, &format!("\u{feff}{}", yaml.replace('\n', "\r\n"))] {
            assert_eq!(parse(text), Ok(expected.clone()), "{text}");
        }
    }

    #[test]
    fn what_is_left_out_has_its_default() {
        for text in ["{}", r#"{"lbImage":"","lbNamespace":"","rootless":null}"#] {
            assert_eq!(parse(text), Ok(Config::default()), "{text}");
        }
    }

    #[test]
    fn a_mistake_names_its_place() {
        let cases = [
            ("{\n\"rootless\": true\n\"lbEnabled\": false}", "line 2"),
            ("", "it is empty"),
            ("rootless: maybe", r#"rootless: "maybe" must be true or false at line 1"#),
            ("lbNamespace: Kube_System", r#"lbNamespace: "Kube_System""#),
            ("lbImage: a b", r#"lbImage: "a b""#),
            ("lbImage: [a]", "lbImage: invalid type"),
            ("rootless: true\nRootless: false", "Rootless is given twice"),
            ("[Global]\nrootless=true", "expected an object"),
        ];
        for (text, expected) in cases {
            let message = parse(text).unwrap_err();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_file_gives_its_values_in_any_case_and_either_syntax(
            (on, namespace) in (proptest::bool::ANY, "[a-z][a-z0-9]{0,8}"),
            (json, upper, end) in (proptest::bool::ANY, proptest::bool::ANY, "\r?\n"),
        ) {
            let key = |key: &str| if upper { key.to_uppercase() } else { key.into() };
            let (enabled, place) = (key("lbEnabled"), key("lbNamespace"));
            let text = match json {
                true => format!("\u{feff}{{{enabled:?}:{on},{end}{place:?}:{namespace:?}}}"),
                false => format!("# note{end}{enabled}: {on}{end}{place}: '{namespace}'{end}"),
            };
            proptest::prop_assert_eq!(parse(&text), Ok(Config { load_balancers: on, namespace, ..Config::default() }));
        }
    }
}
