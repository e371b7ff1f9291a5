//! Certificates as people make them with OpenSSL, served by OpenSSL, towards OpenStack and Kubernetes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use ccm_tests::harness::{LeftOut, Process, Sandbox, Suite, assert_mentions};
use ccm_tests::openstack::World;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use serde_json::json;

pub(crate) fn suite() -> Suite {
    ccm_tests::suite![what_go_accepts_is_accepted, what_go_refuses_is_refused_in_plain_words]
}

/// What the server answers to a request, so what the daemon prints once TLS has worked.
const REACHED: &str = "the handshake has succeeded";
const HERE: &str = "-addext subjectAltName=IP:127.0.0.1";
const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

/// Certificates are files `NAME.crt` with `NAME.key`, in the sandbox's directory.
struct Bench {
    sandbox: Sandbox,
    world: World,
    openssl: PathBuf,
}

impl Bench {
    async fn new(sandbox: Sandbox) -> Result<Self> {
        let openssl = which::which("openssl").map_err(|_| LeftOut("openssl is not installed".into()))?;
        let answer =
            json!({"error": {"message": REACHED}, "kind": "Status", "code": 400, "message": REACHED});
        fs::create_dir_all(sandbox.dir().join("v3/auth"))?;
        for path in ["v3/auth/tokens", "version"] {
            sandbox.write(path, format!("HTTP/1.0 400 Bad Request\r\n\r\n{answer}"))?;
        }
        Ok(Self { world: World::simulated(&sandbox).await?.0, sandbox, openssl })
    }

    fn openssl(&self, words: &str) -> Result<Process> {
        let mut command = Command::new("/usr/bin/env");
        self.sandbox.spawn(
            command.arg("-C").arg(self.sandbox.dir()).arg(&self.openssl).args(words.split_whitespace()),
        )
    }

    /// Unless `options` say otherwise, it is self-signed and marked as an authority.
    async fn issue(&self, name: &str, options: &str) -> Result<()> {
        let words = format!("req -x509 -nodes -subj /CN={name} -out {name}.crt -keyout {name}.key {options}");
        self.openssl(&words)?.exit().await?.with_code(0).map(drop)
    }

    /// Checks what both kinds of client say of a server with this certificate and these options.
    async fn expect(
        &self,
        server: &str,
        options: &str,
        trusted: &str,
        client: Option<&str>,
        words: &[&str],
    ) -> Result<()> {
        let address = self.sandbox.port()?;
        let serve =
            format!("s_server -HTTP -accept {address} -cert {server}.crt -key {server}.key {options}");
        self.openssl(&serve)?.wait_log("ACCEPT").await?;
        let file =
            |name: &str, kind: &str| self.sandbox.dir().join(format!("{name}.{kind}")).display().to_string();

        let pair =
            client.map(|it| format!("cert-file = {}\nkey-file = {}", file(it, "crt"), file(it, "key")));
        let (authority, pair) = (file(trusted, "crt"), pair.unwrap_or_default());
        self.world.write_config(&format!(
            "[Global]\nauth-url = https://{address}\ntoken = t\nca-file = {authority}\n{pair}"
        ))?;
        let to_keystone = self.world.occm().run(&["plan"]).await?.with_code(1)?.output();

        let user =
            client.map(|it| json!({"client-certificate": file(it, "crt"), "client-key": file(it, "key")}));
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("https://{address}"), "certificate-authority": authority}}],
            "users": [{"name": "c", "user": user.unwrap_or(json!({"token": "t"}))}],
        });
        let kubeconfig = self.sandbox.write("kubeconfig", kubeconfig.to_string())?;
        let plan = self.sandbox.launch("ccm-servicelb")?.kubeconfig(&kubeconfig).run(&["plan"]).await?;
        for output in [to_keystone, plan.with_code(1)?.output()] {
            assert_mentions(&format!("{server} {options}: {output}"), words);
        }
        Ok(())
    }
}

async fn what_go_accepts_is_accepted(sandbox: Sandbox) -> Result<()> {
    let it = Bench::new(sandbox).await?;
    let by = |issuer: &str| format!("-CA {issuer}.crt -CAkey {issuer}.key {HERE}");
    it.issue("own", &format!("-newkey rsa:2048 {HERE}")).await?;
    it.issue("ca-521", P521).await?;
    it.issue("ca-384", P384).await?;
    it.issue("under-521", &format!("{P256} {LEAF} {}", by("ca-521"))).await?;
    it.issue("key-521", &format!("{P521} {LEAF} {}", by("ca-384"))).await?;
    it.issue("sha-512", &format!("{P256} {LEAF} -sha512 {}", by("ca-384"))).await?;
    it.issue("marked", &format!("{P256} {}", by("ca-384"))).await?;
    for (server, options, trusted) in [
        ("own", "", "own"),
        ("under-521", "", "ca-521"),
        ("under-521", "", "under-521"),
        ("key-521", "", "ca-384"),
        ("key-521", "-tls1_2", "ca-384"),
        ("sha-512", "", "ca-384"),
        ("marked", "", "ca-384"),
    ] {
        it.expect(server, options, trusted, None, &[REACHED]).await?;
    }

    // With no extension, OpenSSL before 3.2 makes a certificate of version 1.
    let request = format!("req -new -nodes {P256} -subj /CN=client -out client.csr -keyout client.key");
    for words in [&*request, "x509 -req -in client.csr -CA ca-384.crt -CAkey ca-384.key -out client.crt"] {
        it.openssl(words)?.exit().await?.with_code(0)?;
    }
    it.expect("own", "-Verify 1 -verify_return_error -CAfile ca-384.crt", "own", Some("client"), &[REACHED])
        .await
}

async fn what_go_refuses_is_refused_in_plain_words(sandbox: Sandbox) -> Result<()> {
    let it = Bench::new(sandbox).await?;
    it.issue("own", &format!("{P256} {HERE}")).await?;
    it.issue("twin", &format!("{P256} {HERE} -subj /CN=own")).await?;
    it.issue("elsewhere", &format!("{P256} -addext subjectAltName=DNS:keystone.example")).await?;
    it.issue("nameless", P256).await?;
    it.issue("client-only", &format!("{P256} {HERE} -addext extendedKeyUsage=clientAuth")).await?;
    it.issue("sha-1", &format!("{P256} {HERE} -sha1 -CA own.crt -CAkey own.key")).await?;
    it.issue("narrow", &format!("{P256} -addext nameConstraints=excluded;IP:127.0.0.0/255.0.0.0")).await?;
    it.issue("outside", &format!("{P256} {HERE} -CA narrow.crt -CAkey narrow.key")).await?;
    let (mut expired, key) = (CertificateParams::new(["127.0.0.1".to_owned()])?, KeyPair::generate()?);
    (expired.is_ca, expired.not_after) =
        (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(2020, 1, 1));
    it.sandbox.write("expired.crt", expired.self_signed(&key)?.pem())?;
    it.sandbox.write("expired.key", key.serialize_pem())?;

    it.issue("leaf", &format!("{P256} {LEAF}")).await?;
    for issuer in ["leaf", "expired", "client-only"] {
        let by = format!("{P256} {HERE} -CA {issuer}.crt -CAkey {issuer}.key");
        for (server, kind) in [("marked", ""), ("plain", LEAF)] {
            it.issue(server, &format!("{by} {kind}")).await?;
            it.expect(server, "", issuer, None, &["is not trusted"]).await?;
        }
    }

    let cases: [(_, _, _, &[&str]); 9] = [
        ("twin", "", "own", &["is not trusted", "CA file"]),
        ("elsewhere", "", "elsewhere", &["is not for 127.0.0.1", "keystone.example"]),
        ("nameless", "", "nameless", &["has no subject alternative name"]),
        ("expired", "", "expired", &["has expired"]),
        ("client-only", "", "client-only", &["is not for a server"]),
        ("sha-1", "-cipher DEFAULT@SECLEVEL=0", "own", &["is not trusted"]),
        ("outside", "", "narrow", &["is not trusted"]),
        ("own", "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "own", &["We refuse CBC", "AES-GCM"]),
        ("own", "-tls1_2 -Verify 1", "own", &["client certificate"]),
    ];
    for (server, options, trusted, words) in cases {
        it.expect(server, options, trusted, None, words).await?;
    }
    Ok(())
}
