//! The file that k3s gives its own cloud controller.

use std::{fmt, path::Path};

use ccm_core::{limits, text};
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, MapAccess, Visitor};

use super::{
    Config,
    values::{given, image, namespace, priority_class},
};

pub(super) fn read(path: &Path) -> Result<Config, String> {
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
