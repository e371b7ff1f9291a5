//! The files that follow from the chart and the code.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use xtask::Provider;

use crate::ROOT;
use crate::checkout::Checkout;
use crate::tools::{self, output};

const KUSTOMIZATION: &str = "\
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - daemon.yaml
";

const GENERATED: &str = "<!-- Written by `cargo xtask generate` from the code. -->";
const WARNINGS: &str = "\
# Warnings

Every reason that a daemon gives in an Event, in a condition or in [`plan`](status.md#plan), and what to do. The
message beside the reason names the object and the setting. Look under [every daemon](#every-daemon), and then under
[Hetzner](#hetzner), [OpenStack](#openstack), [ServiceLB](#servicelb) or [MicroShift](#microshift).
";

/// Writes the files or, with `check`, names those that differ.
pub(crate) fn generate(check: bool) -> Result<()> {
    tools::require(&[tools::HELM])?;
    check_chart_version()?;
    let mut files = manifests()?;
    files.extend(pages()?);

    let path = |name: &str| Path::new(ROOT).join(name);
    files
        .retain(|(name, text)| !fs::read_to_string(path(name)).is_ok_and(|old| old.lines().eq(text.lines())));
    let names: Vec<_> = files.iter().map(|(name, _)| name.as_str()).collect();
    ensure!(
        !check || names.is_empty(),
        "run `cargo xtask generate`, since these are stale: {}",
        names.join(", ")
    );
    for (name, text) in &files {
        let directory = path(name).with_file_name("");
        fs::create_dir_all(directory).and_then(|()| fs::write(path(name), text)).context(name.clone())?;
        eprintln!("wrote {name}");
    }
    Ok(())
}

/// The chart's default tag has to name the images that this checkout builds.
fn check_chart_version() -> Result<()> {
    let chart = fs::read_to_string(Path::new(ROOT).join("deploy/chart/Chart.yaml"))?;
    for key in ["version", "appVersion"] {
        let wanted = format!("{key}: {}", env!("CARGO_PKG_VERSION"));
        ensure!(chart.lines().any(|line| line == wanted), "deploy/chart/Chart.yaml must have `{wanted}`");
    }
    Ok(())
}

fn manifests() -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for provider in Provider::all() {
        let mut add = |name: &str, text: &str| {
            let text = format!("# Written by `cargo xtask generate` from deploy/chart.\n{text}");
            files.push((format!("deploy/{provider}/{name}"), text));
        };
        // The rights of every controller and any configuration file, so that the flags can be edited.
        add(
            "rbac.yaml",
            &render(provider, "rbac.yaml", &["--set=args.controllers=*,args.cloud-config=any"])?,
        );
        add("daemon.yaml", &render(provider, "daemon.yaml", &[])?);
        add("kustomization.yaml", KUSTOMIZATION);
        // The Job borrows the ServiceAccount of the Go controller.
        if provider.go_program().is_some() {
            add("plan.yaml", &render(provider, "plan.yaml", &["--set=plan.enabled=true"])?);
        }
    }
    Ok(files)
}

fn render(provider: Provider, template: &str, values: &[&str]) -> Result<String> {
    let mut helm = Command::new("helm");
    helm.current_dir(ROOT)
        .args(["template", &provider.daemon(), "deploy/chart", "--namespace=kube-system"])
        .args([format!("--set=provider={provider}"), format!("--show-only=templates/{template}")])
        .args(values);
    let text = output(&mut helm)?;
    // Releases of Helm differ in their blank lines.
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    Ok(lines.map(|line| format!("{line}\n")).collect())
}

fn pages() -> Result<Vec<(String, String)>> {
    let built = Checkout::own()?.build()?;
    let page = |name: &str, daemon: &str, args: &[&str]| {
        let text = output(Command::new(built.join(daemon)).args(args))?;
        let text = format!("{GENERATED}\n\n{text}\n");
        Ok((format!("docs/reference/{name}.md"), text))
    };
    let own = Provider::all().map(Provider::daemon).map(|name| page(&name, &name, &["reference"]));
    let mut warnings = format!("{GENERATED}\n\n{WARNINGS}");
    for (title, daemon, args) in [
        ("Every daemon", "ccm-hcloud", &["reference", "common", "reasons"][..]),
        ("Hetzner", "ccm-hcloud", &["reference", "reasons"]),
        ("OpenStack", "ccm-openstack", &["reference", "reasons"]),
        ("ServiceLB", "ccm-servicelb", &["reference", "reasons"]),
        ("MicroShift", "ccm-microshift", &["reference", "reasons"]),
    ] {
        warnings += &format!("\n## {title}\n\n{}\n", output(Command::new(built.join(daemon)).args(args))?);
    }
    let common = page("common", "ccm-hcloud", &["reference", "common"]);
    own.chain([common, Ok(("docs/warnings.md".into(), warnings))]).collect()
}
