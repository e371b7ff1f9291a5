//! The HTTP client for a kubeconfig. kube's own has no way to use our rules for certificates.

use std::{fs, path::Path, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{Connection, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::AuthInfo,
};
use rustls::ClientConfig;
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder};

use crate::tls::{self, Identity, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An idle connection is closed after this long, before most proxies would forget it.
const IDLE_LIMIT: Duration = Duration::from_secs(35);

/// A client that never retries, since a retry would escape the fence and the deadline.
pub(super) fn client(config: &Config) -> Result<Client, BoxError> {
    let tls = tls_config(config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(url) = &config.proxy_url else { return client_over(tcp, tls, config) };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https")));
    let proxy = proxy.ok_or("the proxy's URL must begin with http:// or https://")?;
    let tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp, tls.clone())));
    client_over(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth), tls, config)
}

fn client_over<C>(connector: C, tls: ClientConfig, config: &Config) -> Result<Client, BoxError>
where
    C: Service<http::Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(connector));
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_read_timeout(Some(IDLE_LIMIT));
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(true);
    let http: legacy::Client<_, Body> =
        legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

fn tls_config(config: &Config) -> Result<ClientConfig, BoxError> {
    let trust = match (&config.root_cert_file, &config.root_cert) {
        _ if config.accept_invalid_certs => Trust::Anybody,
        (Some(path), _) => Trust::File(path.clone()),
        (None, Some(all)) => Trust::Certificates(all.iter().cloned().map(Into::into).collect()),
        (None, None) => Trust::System,
    };
    let identity = identity(&config.auth_info)?;
    let asks_plugin = identity.is_none() && config.auth_info.exec.is_some();
    let mut tls = tls::client_config(trust, identity)?;
    if asks_plugin {
        let mut without_roots = config.clone();
        (without_roots.root_cert, without_roots.root_cert_file) = (Some(Vec::new()), None);
        tls.client_auth_cert_resolver = without_roots.rustls_client_config()?.client_auth_cert_resolver;
    }
    Ok(tls)
}

fn identity(user: &AuthInfo) -> Result<Option<Identity>, String> {
    let certificate = content(
        "client-certificate",
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_ref(),
    )?;
    let key = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    match (certificate, content("client-key", key, user.client_key.as_ref())?) {
        (Some(certificate), Some(key)) => {
            let chain = tls::certificates(&certificate).map_err(|why| format!("client-certificate {why}"))?;
            Identity::new(chain, &key).map(Some).map_err(|why| format!("client-key {why}"))
        }
        (None, None) => Ok(None),
        _ => Err("client-certificate and client-key must be given together".into()),
    }
}

/// What the kubeconfig's `{key}-data` holds, or else the file that `{key}` names.
fn content(key: &str, data: Option<&str>, path: Option<impl AsRef<Path>>) -> Result<Option<Vec<u8>>, String> {
    match (data, path) {
        (Some(data), _) => {
            let data: String = data.split_whitespace().collect();
            STANDARD.decode(data).map(Some).map_err(|_| format!("{key}-data is not Base64"))
        }
        (None, Some(path)) => fs::read(&path)
            .map(Some)
            .map_err(|error| format!("{key}: cannot read {}: {error}", path.as_ref().display())),
        (None, None) => Ok(None),
    }
}
