//! Brings this program into a container, to play one of its other roles there.

use anyhow::{Context, Result};

use crate::shell::Shell;

pub(crate) const DIRECTORY: &str = "/e2e";

/// With its own libraries, since the image's may be older. Returns the command that runs it.
pub(crate) async fn copy_to(shell: &Shell, container: &str) -> Result<String> {
    let program = std::env::current_exe()?;
    let program = program.to_str().context("this program's path is not UTF-8")?;
    let linked = shell.run_with("ldd", &[program]).await?;
    let libraries: Vec<_> = linked.split_whitespace().filter(|word| word.starts_with('/')).collect();
    let loader = libraries.iter().rfind(|path| path.contains("/ld-")).context("ldd names no loader")?;
    let copy_of = |path: &str| format!("{DIRECTORY}/{}", path.rsplit('/').next().unwrap_or(path));

    shell.run(&format!("docker exec {container} mkdir {DIRECTORY}")).await?;
    for file in libraries.iter().chain([&program]) {
        shell.run_with("docker cp --follow-link", &[file, &format!("{container}:{}", copy_of(file))]).await?;
    }
    Ok(format!("{} --library-path {DIRECTORY} {}", copy_of(loader), copy_of(program)))
}
