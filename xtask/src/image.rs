//! The daemons' container images, built with no registry.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xtask::Provider;

use crate::checkout::Checkout;
use crate::{ROOT, run, tools};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_BYTES: usize = 25_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose images to build [default: all]
    #[arg(value_name = "PROVIDER", ignore_case = true)]
    providers: Vec<Provider>,
    /// The images are named ccm-PROVIDER:TAG
    #[arg(long, default_value = VERSION)]
    tag: String,
    /// Take the debug builds that the tests use, with this machine's libraries. Quick, and only for tests
    #[arg(long)]
    debug: bool,
}

pub(crate) fn main(args: &Args) -> Result<()> {
    tools::require(&[tools::DOCKER])?;
    check_engine()?;
    build(&Checkout::own()?, &Provider::chosen(&args.providers), &args.tag, args.debug)
}

/// Spares a long build that would end at an engine which is down.
pub(crate) fn check_engine() -> Result<()> {
    tools::output(&mut docker("version --format={{.Server.Version}}"))
        .context("Docker's engine does not answer")?;
    Ok(())
}

/// An older glibc loads its resolver from a library, even in a static program. The image would find no name.
fn check_glibc(version: &str) -> Result<()> {
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    ensure!(
        numbers[..] >= [2, 34][..],
        "an image needs glibc 2.34, not {version}: build it in a newer container"
    );
    Ok(())
}

/// Builds the daemons as the released images hold them, and returns their directory.
pub(crate) fn compile(checkout: &Checkout, providers: &[Provider]) -> Result<PathBuf> {
    if cfg!(target_env = "gnu") {
        check_glibc(&tools::output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?)?;
    }
    // Naming the target keeps the flag from build scripts and macros, which cannot be linked statically.
    let triple = tools::output(Command::new("rustc").args(["--print", "host-tuple"]).current_dir(ROOT))?;
    let flags = env::var("RUSTFLAGS").unwrap_or_default() + " -C target-feature=+crt-static";
    run(checkout
        .cargo("build --release --locked")
        .args(["--target", &triple])
        .args(providers.iter().map(|provider| format!("--package={}", provider.daemon())))
        .env("RUSTFLAGS", flags))?;
    Ok(checkout.target.join(triple).join("release"))
}

pub(crate) fn build(checkout: &Checkout, providers: &[Provider], tag: &str, debug: bool) -> Result<()> {
    let compiled = if debug { checkout.build()? } else { compile(checkout, providers)? };
    for provider in providers {
        let (daemon, context) = (provider.daemon(), tempfile::tempdir()?);
        let (binary, root) = (compiled.join(&daemon), context.path().join("root"));
        let libraries = if debug { libraries_of(&binary)? } else { Vec::new() };
        let bytes = lay_out(*provider, &binary, &libraries, &root)?;
        ensure!(
            debug || bytes <= MAX_BYTES,
            "the image of {daemon} would hold {bytes} bytes, over {MAX_BYTES}"
        );

        let image = format!("{daemon}:{tag}");
        fs::copy(Path::new(ROOT).join("deploy/Dockerfile"), context.path().join("Dockerfile"))?;
        let labels =
            [format!("--build-arg=DAEMON={daemon}"), format!("--build-arg=VERSION={}", checkout.version)];
        tools::output(docker("build").arg(format!("--tag={image}")).args(labels).arg(context.path()))?;
        let confined = "run --rm --pull=never --read-only --network=none --cap-drop=ALL";
        let version = tools::output(docker(confined).args([&image, "--version"]))?;
        ensure!(version == format!("{daemon} {}", checkout.version), "{image} runs {version}");
        println!("{image}  {:.1} MB", bytes as f64 / 1e6);
    }
    Ok(())
}

/// The paths of a program's loader and shared libraries.
fn libraries_of(binary: &Path) -> Result<Vec<String>> {
    let linked = tools::output(Command::new("ldd").arg(binary))?;
    Ok(linked.split_whitespace().filter(|word| word.starts_with('/')).map(String::from).collect())
}

/// Writes the image's files, and returns their size.
fn lay_out(provider: Provider, binary: &Path, libraries: &[String], root: &Path) -> Result<usize> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    // This machine's own bundle may hold private authorities.
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let roots: Vec<_> = roots.map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    let mut files = vec![
        (format!("bin/{}", provider.daemon()), 0o755, read(binary)?),
        ("etc/ssl/cert.pem".into(), 0o644, pem::encode_many(&roots).into()),
        ("etc/nsswitch.conf".into(), 0o644, "hosts: files dns\n".into()),
        ("LICENSE".into(), 0o644, read(&Path::new(ROOT).join("LICENSE"))?),
    ];
    for library in libraries {
        files.push((library.trim_start_matches('/').into(), 0o755, read(Path::new(library))?));
    }

    // Docker keeps the modes, and the umask may shut out the image's user.
    let parents = files.iter().flat_map(|(name, ..)| Path::new(name).ancestors().skip(1));
    for directory in parents.chain([Path::new("etc/ssl/certs")]).map(|it| root.join(it)) {
        fs::create_dir_all(&directory)?;
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    for (name, mode, content) in &files {
        fs::write(root.join(name), content)?;
        fs::set_permissions(root.join(name), Permissions::from_mode(*mode))?;
    }
    symlink("../cert.pem", root.join("etc/ssl/certs/ca-certificates.crt"))?;
    for link in ["ccm"].into_iter().chain(provider.go_program()) {
        symlink(provider.daemon(), root.join("bin").join(link))?;
    }
    Ok(files.iter().map(|(_, _, content)| content.len()).sum())
}

fn docker(args: &str) -> Command {
    let mut command = Command::new("docker");
    command.args(args.split(' ')).stdin(Stdio::null());
    command
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_glibc_whose_resolver_is_not_built_in_is_refused() {
        let accepted = ["glibc 2.9", "glibc 2.31", "glibc 2.34", "glibc 2.41.9000"].map(super::check_glibc);
        assert_eq!(accepted.map(|result| result.is_ok()), [false, false, true, true]);
    }
}
