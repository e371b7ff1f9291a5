//! Keeps the tables of reasons complete. The compiler finds a listed reason that nothing gives, and only
//! `Problem::fix` and `Problem::retry` accept one that is not listed.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use xtask::Provider;

/// Fails if the daemons' source spells out a reason where it should name one of `reason.rs`.
pub(crate) fn check() -> Result<()> {
    let root = Path::new(crate::ROOT);
    let crates = Provider::all().map(Provider::daemon).chain(["ccm-core".to_owned()]);
    let mut paths: Vec<_> = crates.map(|name| root.join(name).join("src")).collect();
    while let Some(path) = paths.pop() {
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        }
        if path.is_dir() {
            paths.extend(fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?);
            continue;
        }
        let source = fs::read_to_string(&path)?;
        ensure!(!spells_out_a_reason(&source), "{}: declare its reasons in reason.rs", path.display());
    }
    Ok(())
}

fn spells_out_a_reason(source: &str) -> bool {
    let code: String = source.split("mod tests {").take(1).flat_map(str::split_whitespace).collect();
    ["::fix(\"", "::retry(\"", "Notice::new(\"", "Reason(\"", "Reason::from("]
        .iter()
        .any(|call| code.contains(call))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_literal_reason_is_found_over_a_line_break() {
        assert!(super::spells_out_a_reason("Problem::fix(\n    \"Unlisted\", message)"));
        assert!(!super::spells_out_a_reason("Problem::fix(reason::LISTED, \"text\")"));
    }
}
