//! `[Global]`: where the cloud is, and who we are to it.

use std::time::Duration;

use ccm_core::{Secret, limits};
use reqwest::Url;

use super::{
    Remarks, Source, clouds_yaml,
    document::{Document, GLOBAL, METADATA, Section},
};
use crate::client::{Cloud, Identity, Login, Named, Scope, Tls, User};

impl Cloud {
    pub(super) fn read(document: &Document, source: &Source, remarks: &mut Remarks) -> Option<Self> {
        let mut global = document.section(GLOBAL);
        if global.boolean("use-clouds") != Some(true) {
            for key in ["clouds-file", "cloud"].into_iter().filter(|key| global.text(key).is_some()) {
                global.warn(key, "is not used without use-clouds = true", remarks);
            }
        } else if let Err(why) = clouds_yaml::merge(&mut global, source, &mut remarks.warnings) {
            global.refuse("use-clouds", why, remarks);
            return None;
        }
        if global.text("auth-url").is_none() {
            global.refuse("auth-url", "is missing from [Global]", remarks);
        }
        let auth_url = global.parsed("auth-url", url, remarks);
        let interface = global.parsed("os-endpoint-type", interface, remarks).unwrap_or("public");
        let login = login(&global).map_err(|(key, why)| global.refuse(key, why, remarks)).ok();
        let tls = tls(&global, remarks);
        let timeout = document.section(METADATA).duration("request-timeout").filter(|time| !time.is_zero());
        Some(Self {
            auth_url: auth_url?,
            login: login?,
            region: global.text("region").map(String::from),
            interface,
            tls,
            timeout: timeout.unwrap_or(Duration::from_secs(60)),
        })
    }
}

fn url(text: &str) -> Result<Url, String> {
    let plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
    text.parse()
        .ok()
        .filter(plain)
        .ok_or_else(|| "must be a URL such as https://cloud.example:5000/v3".into())
}

fn interface(text: &str) -> Result<&'static str, String> {
    let text = text.to_ascii_lowercase();
    let known =
        ["public", "internal", "admin"].into_iter().find(|name| *name == text.trim_end_matches("url"));
    known.ok_or_else(|| "must be public, internal or admin".into())
}

/// The error is a key, and what is wrong with it.
fn login(global: &Section) -> Result<Login, (&'static str, &'static str)> {
    let text = |key: &str| global.text(key).map(String::from);
    let secret = |key| global.text(key).map(Secret::from);
    let domain = |of: &str| {
        let named = |prefix: &str| {
            let name = || text(&format!("{prefix}domain-name")).map(Named::Name);
            text(&format!("{prefix}domain-id")).map(Named::Id).or_else(name)
        };
        named(of).or_else(|| named(""))
    };
    let user = || match (text("user-id"), text("username"), domain("user-")) {
        (Some(id), ..) => Ok(User::Id(id)),
        (None, Some(name), Some(domain)) => Ok(User::Name(name, domain)),
        (None, Some(_), None) => Err(("username", "needs domain-id, domain-name or their user- forms")),
        (None, None, _) => Err(("username", "is missing, and so is user-id")),
    };

    let credential = (text("application-credential-id"), text("application-credential-name"));
    if credential != (None, None) {
        let key = "application-credential-secret";
        let secret = secret(key).ok_or((key, "is missing"))?;
        let identity = match credential {
            (Some(id), _) => Identity::CredentialById(id, secret),
            (None, name) => Identity::CredentialByName(name.unwrap_or_default(), user()?, secret),
        };
        // It has its own scope, and Keystone refuses a second.
        return Ok(Login { identity, scope: None });
    }
    let identity = match (secret("token"), text("trustee-id"), secret("password")) {
        (Some(token), ..) => Identity::Token(token),
        (None, Some(id), _) => Identity::Password(
            User::Id(id),
            secret("trustee-password").ok_or(("trustee-password", "is missing"))?,
        ),
        (None, None, Some(password)) => Identity::Password(user()?, password),
        (None, None, None) => {
            return Err(("password", "is missing, and so are an application credential and a token"));
        }
    };
    let scope = match (text("trust-id"), text("tenant-id"), text("tenant-name")) {
        (Some(trust), ..) => Some(Scope::Trust(trust)),
        (None, Some(id), _) => Some(Scope::ProjectId(id)),
        (None, None, Some(name)) => {
            let domain = domain("tenant-")
                .ok_or(("tenant-name", "needs domain-id, domain-name or their tenant- forms"))?;
            Some(Scope::ProjectName(name, domain))
        }
        (None, None, None) => None,
    };
    Ok(Login { identity, scope })
}

fn tls(global: &Section, remarks: &mut Remarks) -> Tls {
    let read = |path: &str| limits::read_file(path).map_err(|error| format!("cannot read {path}: {error}"));
    let certificates = |path: &str| {
        let pem = read(path)?.trim_start_matches('\u{feff}').to_owned();
        ccm_core::tls::certificates(pem.as_bytes()).map_err(|why| format!("{path} {why}"))?;
        Ok(pem)
    };
    let authorities = global.parsed("ca-file", certificates, remarks);
    let identity = global.text("key-file").and_then(|_| {
        let certificate = global.parsed("cert-file", certificates, remarks)?;
        let pair = |path: &str| {
            let pem = format!("{certificate}\n{}", read(path)?.trim_start_matches('\u{feff}'));
            Tls::identity(&pem).map(|_| Secret::from(&*pem)).map_err(|why| format!("{path} {why}"))
        };
        global.parsed("key-file", pair, remarks)
    });
    for (key, other) in [("cert-file", "key-file"), ("key-file", "cert-file")] {
        if global.text(key).is_some() && global.text(other).is_none() {
            global.warn(key, format!("is not used, since {other} is missing"), remarks);
        }
    }
    // Any other spelling leaves verification on, as it does for the Go controller.
    let insecure = global.text("tls-insecure");
    if insecure.is_some_and(|value| value != "true" && !value.eq_ignore_ascii_case("false")) {
        global.warn("tls-insecure", "is not exactly true, so certificates are checked", remarks);
    }
    Tls { authorities, identity, insecure: insecure == Some("true") }
}
