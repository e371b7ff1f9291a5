//! Reading variables, and noting each one that is wrong.

use std::{
    io::ErrorKind,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ccm_core::{Mistakes, Secret, limits, text};

pub(super) struct Env<'a> {
    pub(super) variable: &'a dyn Fn(&str) -> Option<String>,
    pub(super) mistakes: &'a mut Mistakes,
}

/// A secret from `X`, or from the file that `X_FILE` names, which may be rewritten while we run.
#[derive(Clone, Debug)]
pub(crate) struct Credential {
    at_start: Secret,
    file: Option<PathBuf>,
    /// Whether the file was there at the last read, and could not be read.
    unreadable: Arc<AtomicBool>,
}

impl Env<'_> {
    /// An empty variable counts as unset, since charts render one for each value that is left out.
    pub(super) fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let value = (self.variable)(name).filter(|value| !text::clean(value).is_empty())?;
        self.parsed(name, &value, parse)
    }

    /// An empty boolean is a mistake, since it is anybody's guess which way it was meant.
    pub(super) fn switch(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, &(self.variable)(name)?, text::boolean)
    }

    /// `Ok(None)` if neither variable is set, or the secret is empty; `Err` once a mistake is noted.
    pub(super) fn credential(&mut self, name: &str) -> Result<Option<Credential>, ()> {
        let file_name = format!("{name}_FILE");
        let (secret, file) =
            match ((self.variable)(name), self.get(&file_name, |path| Ok(PathBuf::from(path)))) {
                (Some(secret), _) => (secret, None),
                (None, Some(path)) => match limits::read_file(&path) {
                    Ok(secret) => (secret, Some(path)),
                    Err(error) => {
                        self.mistakes.add(format!("{file_name}: cannot read {}: {error}", path.display()));
                        return Err(());
                    }
                },
                (None, None) => return Ok(None),
            };
        Ok(trimmed(&secret).map(|at_start| Credential { at_start, file, unreadable: Arc::default() }))
    }

    fn parsed<T>(&mut self, name: &str, value: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse(text::clean(value))
            .map_err(|allowed| self.mistakes.add(format!("{name} is {value:?}: {allowed}")))
            .ok()
    }
}

impl Credential {
    pub(crate) fn value(&self) -> Secret {
        self.at_start.clone()
    }

    /// What the file holds now. One that is missing or empty is taken to be in the middle of a rewrite.
    pub(crate) fn reread(&self) -> Option<Secret> {
        let path = self.file.as_ref()?;
        let content = limits::read_file(path);
        let error = content.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound);
        let was_logged = self.unreadable.swap(error.is_some(), Ordering::Relaxed);
        if let Some(error) = error.filter(|_| !was_logged) {
            tracing::warn!("cannot read {}, so its change is not taken up: {error}", path.display());
        }
        trimmed(&content.ok()?)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.unreadable.load(Ordering::Relaxed)
    }
}

/// Quotes stay, since a password may begin and end with one.
fn trimmed(secret: &str) -> Option<Secret> {
    let secret = secret.trim_start_matches('\u{feff}').trim();
    (!secret.is_empty()).then(|| secret.into())
}
