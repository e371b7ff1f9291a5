//! How much is read from outside. Each limit is far above real use, and past it comes a refusal that names it.

use std::{
    error::Error,
    fs::File,
    io::{self, Read},
    path::Path,
};

use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::text;

const MIB: usize = 1 << 20;
/// Four times what a Secret or ConfigMap can hold.
const FILE_BYTES: usize = 4 * MIB;
/// The size of one reply of a cloud.
pub const REPLY_BYTES: usize = 32 * MIB;
/// The pages of one list.
pub const PAGES: usize = 1000;

/// Reads a configuration or credential file.
pub fn read_file(path: impl AsRef<Path>) -> io::Result<String> {
    let mut content = Vec::new();
    File::open(path)?.take(FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
    if content.len() > FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", FILE_BYTES / MIB)));
    }
    String::from_utf8(content).map_err(|_| io::Error::other("it is not UTF-8: save it so"))
}

/// Reads the body of a reply, up to [`REPLY_BYTES`]. The deadline is the HTTP client's to set.
pub async fn read_reply<B>(body: B) -> Result<Vec<u8>, String>
where
    B: BodyExt<Error: Into<Box<dyn Error + Send + Sync>>>,
{
    match Limited::new(body, REPLY_BYTES).collect().await {
        Ok(whole) => Ok(whole.to_bytes().into()),
        Err(error) if error.is::<LengthLimitError>() => Err(reply_too_large()),
        Err(error) => Err(text::root_cause(&*error)),
    }
}

/// What to say of a reply beyond [`REPLY_BYTES`].
pub fn reply_too_large() -> String {
    format!("the reply is larger than {} MiB", REPLY_BYTES / MIB)
}
