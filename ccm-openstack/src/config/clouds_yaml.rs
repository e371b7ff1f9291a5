//! `clouds.yaml` and its companions, turned into keys of `[Global]`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ccm_core::text::yaml;
use serde::Deserialize;

use super::{Source, document::Section, read};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(alias = "public-clouds")]
    clouds: BTreeMap<String, Entry>,
}

/// Every field is a string, so that an ID made of digits keeps its spelling.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "<<")]
    base: Option<Box<Self>>,
    auth: Option<Auth>,
    profile: Option<String>,
    cloud: Option<String>,
    region_name: Option<String>,
    endpoint_type: Option<String>,
    interface: Option<String>,
    cacert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
}

#[derive(Deserialize)]
struct Auth {
    #[serde(rename = "<<")]
    base: Option<Box<Self>>,
    auth_url: Option<String>,
    username: Option<String>,
    user_id: Option<String>,
    password: Option<String>,
    token: Option<String>,
    project_id: Option<String>,
    project_name: Option<String>,
    domain_id: Option<String>,
    domain_name: Option<String>,
    user_domain_id: Option<String>,
    user_domain_name: Option<String>,
    project_domain_id: Option<String>,
    project_domain_name: Option<String>,
    application_credential_id: Option<String>,
    application_credential_name: Option<String>,
    application_credential_secret: Option<String>,
}

/// Values by their key in `[Global]`.
type Keys = BTreeMap<&'static str, Option<String>>;

fn overlay(keys: &mut Keys, over: impl IntoIterator<Item = (&'static str, Option<String>)>) {
    for (key, value) in over {
        let slot = keys.entry(key).or_default();
        *slot = value.filter(|value| !value.is_empty()).or(slot.take());
    }
}

#[derive(Default)]
struct Values {
    /// Who we are, and in which project.
    login: Keys,
    place: Keys,
}

impl Values {
    fn add(&mut self, entry: Entry) {
        entry.base.into_iter().for_each(|base| self.add(*base));
        entry.auth.into_iter().for_each(|auth| self.add_auth(auth));
        let place = [
            ("region", entry.region_name),
            ("os-endpoint-type", entry.endpoint_type.or(entry.interface)),
            ("ca-file", entry.cacert),
            ("cert-file", entry.cert),
            ("key-file", entry.key),
        ];
        overlay(&mut self.place, place);
    }

    fn add_auth(&mut self, auth: Auth) {
        auth.base.into_iter().for_each(|base| self.add_auth(*base));
        overlay(&mut self.place, [("auth-url", auth.auth_url)]);
        let login = [
            ("username", auth.username),
            ("user-id", auth.user_id),
            ("password", auth.password),
            ("token", auth.token),
            ("tenant-id", auth.project_id),
            ("tenant-name", auth.project_name),
            ("domain-id", auth.domain_id),
            ("domain-name", auth.domain_name),
            ("user-domain-id", auth.user_domain_id),
            ("user-domain-name", auth.user_domain_name),
            ("tenant-domain-id", auth.project_domain_id),
            ("tenant-domain-name", auth.project_domain_name),
            ("application-credential-id", auth.application_credential_id),
            ("application-credential-name", auth.application_credential_name),
            ("application-credential-secret", auth.application_credential_secret),
        ];
        overlay(&mut self.login, login);
    }
}

/// Fills the gaps of `global` from the chosen entry.
pub(super) fn merge(global: &mut Section, source: &Source) -> Result<(), String> {
    let named = global.text("clouds-file").map(PathBuf::from).or_else(|| source.clouds_file.clone());
    let path = named
        .or_else(|| find("clouds", &source.directories))
        .ok_or("found no clouds.yaml: set clouds-file")?;
    let directories = [path.parent().map(Path::to_owned).as_slice(), &source.directories].concat();
    let companion = |stem| find(stem, &directories).map_or_else(|| Ok(File::default()), |path| load(&path));

    let mut clouds = load(&path)?.clouds;
    let names: Vec<_> = clouds.keys().cloned().collect();
    let only = || names.first().map(String::as_str).filter(|_| names.len() == 1);
    let chosen = global.text("cloud").or(source.cloud.as_deref()).or_else(only);
    let (name, entry) = chosen.and_then(|name| clouds.remove_entry(name)).ok_or_else(|| {
        format!("set cloud to one of the entries of {}, which are: {}", path.display(), names.join(", "))
    })?;

    let mut values = Values::default();
    if let Some(profile) = entry.profile.as_ref().or(entry.cloud.as_ref()) {
        companion("clouds-public")?.clouds.remove(profile).into_iter().for_each(|entry| values.add(entry));
    }
    values.add(entry);
    companion("secure")?.clouds.remove(&name).into_iter().for_each(|entry| values.add(entry));

    // With `cloud` set, the Go controller logs in as the entry alone, whatever else `[Global]` says.
    let secrets = ["password", "token", "application-credential-secret"];
    let alone = global.text("cloud").is_some()
        && secrets.iter().any(|key| values.login.get(key).is_some_and(Option::is_some));
    let login = values.login.into_iter().map(|(key, value)| (key, value, alone));
    for (key, value, wins) in login.chain(values.place.into_iter().map(|(key, value)| (key, value, false))) {
        if wins || (value.is_some() && global.text(key).is_none()) {
            global.replace(key, value);
        }
    }
    Ok(())
}

fn find(stem: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    let spellings = |directory: &PathBuf| ["yaml", "yml"].map(|end| directory.join(format!("{stem}.{end}")));
    directories.iter().flat_map(spellings).find(|path| path.is_file())
}

fn load(path: &Path) -> Result<File, String> {
    yaml::parse(&read(path)?).map_err(|error| {
        // The parser quotes a value of the wrong type, and it may be a secret.
        let error = match (error.find("invalid "), error.rfind(", expected ")) {
            (Some(from), Some(to)) if from < to => format!("{}wrong type{}", &error[..from], &error[to..]),
            _ => error,
        };
        format!("{}: {error}", path.display())
    })
}
