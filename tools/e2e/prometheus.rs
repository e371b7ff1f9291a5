//! A real Prometheus, which finds the daemon's pods by their label and port name as a PodMonitor does.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ccm_tests::harness::{Port, eventually};
use serde::Deserialize;
use serde_json::json;

use crate::shell::{Group, Shell};

pub(crate) type Labels = BTreeMap<String, String>;

pub(crate) struct Prometheus {
    _process: Group,
    port: Port,
    http: reqwest::Client,
}

impl Prometheus {
    /// It scrapes through the API server, since the host has no route to the pods.
    pub(crate) async fn start(shell: &Shell, selector: &str) -> Result<Self> {
        let field = async |path: &str| {
            shell.run(&format!("kubectl config view --raw --output=jsonpath={{{path}}}")).await
        };
        for (file, path) in [
            ("ca.crt", ".clusters[0].cluster.certificate-authority-data"),
            ("admin.crt", ".users[0].user.client-certificate-data"),
            ("admin.key", ".users[0].user.client-key-data"),
        ] {
            shell.write(file, BASE64_STANDARD.decode(field(path).await?)?)?;
        }
        let server = field(".clusters[0].cluster.server").await?;
        let tls = json!({"ca_file": "ca.crt", "cert_file": "admin.crt", "key_file": "admin.key"});
        let pod = |name| format!("__meta_kubernetes_pod_{name}");
        let job = json!({
            "job_name": "ccm",
            "scheme": "https",
            "tls_config": tls,
            "kubernetes_sd_configs": [{
                "role": "pod", "api_server": server, "tls_config": tls, "selectors": [{"role": "pod", "label": selector}],
            }],
            "relabel_configs": [
                {"source_labels": [pod("container_port_name")], "regex": "metrics", "action": "keep"},
                {"source_labels": [pod("name")], "target_label": "instance"},
                {"target_label": "__address__", "replacement": server.trim_start_matches("https://")},
                {
                    "source_labels": [pod("name"), pod("container_port_number")], "separator": ":",
                    "target_label": "__metrics_path__", "replacement": "/api/v1/namespaces/kube-system/pods/$1/proxy/metrics",
                },
            ],
        });
        let config = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]});
        shell.write("prometheus.yaml", config.to_string())?;

        let port = Port::reserve()?;
        let flags = "--config.file=prometheus.yaml --storage.tsdb.path=prometheus";
        let process = shell.spawn(
            &format!("prometheus {flags} --web.listen-address={}", port.address()),
            "prometheus.log",
        )?;
        Ok(Self {
            _process: process,
            port,
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        })
    }

    /// Waits until `query` gives exactly `count` series, and returns their labels.
    pub(crate) async fn wait(&self, query: &str, count: usize) -> Result<Vec<Labels>> {
        #[derive(Deserialize)]
        struct Reply {
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            result: Vec<Series>,
        }
        #[derive(Deserialize)]
        struct Series {
            metric: Labels,
        }

        eventually(&format!("{count} series of {query}"), async || {
            let request = self.http.get(format!("http://{}/api/v1/query", self.port.address()));
            let reply = request.query(&[("query", query)]).send().await?.error_for_status()?;
            let reply: Reply = reply.json().await.context("Prometheus' reply")?;
            let found: Vec<_> = reply.data.result.into_iter().map(|series| series.metric).collect();
            ensure!(found.len() == count, "there are {found:?}");
            Ok(found)
        })
        .await
    }
}
