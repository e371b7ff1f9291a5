//! `clouds.yaml` and its companions, turned into keys of `[Global]`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ccm_core::text::{self, yaml};
use serde::Deserialize;

use super::{
    Source,
    clouds_entry::{Entry, LOGIN, PLACE, Region},
    document::{Section, boolean},
    read,
};

const SECRETS: [&str; 3] = ["password", "token", "application-credential-secret"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(alias = "public-clouds")]
    clouds: BTreeMap<String, Entry>,
}

/// Fills the gaps of `global` from the chosen entry, and warns of each of its keys that matters and is not used.
pub(super) fn merge(global: &mut Section, source: &Source, warnings: &mut Vec<String>) -> Result<(), String> {
    let (place, mut entry) = choose(global, source)?;
    let mut remarks: Vec<_> = entry.unread.iter().filter_map(|key| remark_on_unread(key)).collect();
    choose_region(&mut entry, &mut remarks);
    check_auth_type(&entry, global, &mut remarks).map_err(|why| format!("{place}: {why}"))?;
    let is_insecure =
        read_verify(&mut entry, global, &mut remarks).map_err(|why| format!("{place}: {why}"))?;
    if entry.get("domain_id").or(entry.get("domain_name")).is_none() {
        let defaults = [
            ("default_domain", "domain_id"),
            ("default_domain_id", "domain_id"),
            ("default_domain_name", "domain_name"),
        ];
        for (default, key) in defaults {
            entry.get(default).map(String::from).into_iter().for_each(|value| entry.set(key, value));
        }
    }
    let region = global.text("region").or(entry.get("region_name"));
    if let Some((url, region)) = entry.get("auth_url").zip(region) {
        entry.set("auth_url", url.replace("{region_name}", region));
    }
    warnings.extend(remarks.into_iter().map(|remark| format!("{place}: {remark}")));

    // With `cloud` set, the Go controller logs in as the entry alone, whatever else `[Global]` says.
    if global.text("cloud").is_some() && SECRETS.iter().any(|key| entry.get(&key.replace('-', "_")).is_some())
    {
        LOGIN.iter().for_each(|(_, key)| global.replace(key, None));
    }
    for (name, key) in LOGIN.iter().chain(PLACE) {
        if let Some(value) = entry.get(name).filter(|_| global.text(key).is_none()) {
            global.replace(key, Some(value.into()));
        }
    }
    if is_insecure {
        global.replace("tls-insecure", Some("true".into()));
    }
    Ok(())
}

/// The entry, with its profile below it and `secure.yaml` above, and the words that name it.
fn choose(global: &Section, source: &Source) -> Result<(String, Entry), String> {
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

    let place = format!("{}, entry {name}", path.display());
    let mut entry = companion("secure")?.clouds.remove(&name).unwrap_or_default().or(entry);
    if let Some(profile) = entry.get("profile").or(entry.get("cloud")).map(String::from) {
        match companion("clouds-public")?.clouds.remove(&profile) {
            Some(defaults) => entry = entry.or(defaults),
            None if entry.get("auth_url").or(global.text("auth-url")).is_none() => {
                return Err(format!(
                    "{place}: profile: no clouds-public.yaml has {profile}, so set auth_url"
                ));
            }
            None => entry.unread.push("profile".into()),
        }
    }
    Ok((place, entry))
}

/// `None` for a key that has no bearing on us.
fn remark_on_unread(key: &str) -> Option<String> {
    let harmless = ["_api_version", "_microversion", "_format", "_timeout", "_retries", "_tasks", "_source"];
    if harmless.iter().any(|end| key.ends_with(end)) || ["networks", "description"].contains(&key) {
        return None;
    }
    let known = LOGIN.iter().chain(PLACE).map(|(known, _)| *known).chain(["auth", "verify", "regions"]);
    let meant =
        known.into_iter().find(|known| text::resembles(key, known) || *known == format!("{key}_name"));
    // What does not look like a key may be the rest of a secret, so it is not quoted.
    let ends =
        ["_override", "_endpoint", "_interface", "_url", "_id", "_name", "_type", "_scope", "_provider"];
    let looks_like_key = key == "profile" || ends.iter().any(|end| key.ends_with(end));
    Some(match meant {
        Some(meant) => format!("{key}: is ignored. The key for that is {meant}"),
        None if looks_like_key => format!("{key}: is ignored"),
        None => "a key that is not known is ignored".into(),
    })
}

/// Of several regions none is taken, since a controller in the wrong one would find none of its servers.
fn choose_region(entry: &mut Entry, remarks: &mut Vec<String>) {
    if entry.regions.iter().any(|region| matches!(region, Region::WithValues { values: Some(_), .. })) {
        remarks.push("regions: their values are ignored, so put them into the entry itself".into());
    }
    if let ([Region::Name(name) | Region::WithValues { name, .. }], None) =
        (&entry.regions[..], entry.get("region_name"))
    {
        entry.set("region_name", name.clone());
    }
}

/// As for the Go controller, the secret that is there decides how we log in.
fn check_auth_type(entry: &Entry, global: &Section, remarks: &mut Vec<String>) -> Result<(), String> {
    let Some(auth_type) = entry.get("auth_type") else { return Ok(()) };
    let asked = match auth_type.to_ascii_lowercase().trim_start_matches("v3") {
        "password" => "password",
        "token" => "token",
        "applicationcredential" => "application_credential_secret",
        _ if SECRETS.iter().any(|key| global.text(key).is_some()) => return Ok(()),
        _ => {
            return Err(format!(
                "auth_type: {auth_type} is not supported: use password, token or v3applicationcredential"
            ));
        }
    };
    let used = ["application_credential_secret", "token", "password"]
        .into_iter()
        .find(|key| entry.get(key).is_some());
    if let Some(used) = used.filter(|used| *used != asked) {
        remarks.push(format!("auth_type: is ignored, since {used} is set"));
    }
    Ok(())
}

/// Whether the entry turns the check of certificates off. With a CA file it does not: the Go controller ignores
/// these keys, so the check has been passing.
fn read_verify(entry: &mut Entry, global: &Section, remarks: &mut Vec<String>) -> Result<bool, String> {
    if let Some(path) = entry.get("verify").filter(|value| value.contains('/')).map(String::from) {
        entry.set("cacert", path);
        entry.set("verify", "true".into());
    }
    let switch = |key| entry.get(key).map(boolean).transpose().map_err(|why| format!("{key}: {why}"));
    let key = match (switch("verify")?, switch("insecure")?) {
        (Some(false), _) => "verify",
        (_, Some(true)) => "insecure",
        _ => return Ok(false),
    };
    let overruled = ["ca-file", "tls-insecure"].into_iter().find(|key| global.text(key).is_some());
    let overruled = overruled.or(entry.get("cacert").map(|_| "cacert"));
    remarks.push(match overruled {
        Some(other) => format!("{key}: is ignored, since {other} is set"),
        None => format!("{key}: no certificate is checked, so anybody on the way can read the credential"),
    });
    Ok(overruled.is_none())
}

fn find(stem: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    let spellings =
        |directory: &PathBuf| ["yaml", "yml", "json"].map(|end| directory.join(format!("{stem}.{end}")));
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
