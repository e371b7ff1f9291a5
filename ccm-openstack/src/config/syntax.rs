//! The INI dialect of `cloud.conf`, which is that of Go's gcfg. No error quotes a value.

use std::{iter::Peekable, str::Chars};

/// What is wrong with one line.
#[derive(Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) line: usize,
    pub(super) message: String,
}

/// A line that says something. Names are in lower case.
pub(super) enum Item {
    Header { name: String, subsection: Option<String> },
    Entry { key: String, value: Option<Text> },
}

/// A value, with its quotes and escapes resolved.
pub(super) struct Text {
    pub(super) text: String,
    /// A comment began in the middle of a word, which is seldom meant.
    pub(super) cut_short: bool,
}

/// Every item with its line, and every line that cannot be read.
pub(super) fn scan(text: &str) -> Vec<Result<(usize, Item), Fault>> {
    let text = text.trim_start_matches('\u{feff}').replace('\r', "");
    let mut lines = text.lines().zip(1..);
    let mut items = Vec::new();
    while let Some((content, line)) = lines.next() {
        let content = content.trim_start();
        let item = if content.contains('\0') {
            Err("holds a NUL character: save the file as UTF-8".into())
        } else if is_blank(content) {
            continue;
        } else if let Some(rest) = content.strip_prefix('[') {
            header(rest)
        } else {
            entry(content, &mut lines.by_ref().map(|(content, _)| content))
        };
        items.push(item.map(|item| (line, item)).map_err(|message| Fault { line, message }));
    }
    items
}

fn is_blank(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| matches!(first, '#' | ';'))
}

/// Splits off a name, and the blanks after it.
fn name(text: &str) -> Result<(String, &str), String> {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '-').unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    if rest.starts_with(['_', '.']) {
        const RULE: &str = "a name has only letters, digits and -, as in auth-url";
        // What stands before " = " is a key, and so no secret.
        let key = text.split_once(" = ").map(|(key, _)| key).filter(|key| !key.contains(['=', ':', '"']));
        return Err(key.map_or_else(|| RULE.into(), |key| format!("{}: {RULE}", key.trim())));
    }
    if !name.starts_with(char::is_alphabetic) {
        return Err("a name begins with a letter".into());
    }
    Ok((name.to_lowercase(), rest.trim_start()))
}

fn header(text: &str) -> Result<Item, String> {
    const SHAPE: &str = "a section begins with [Name] or [Name \"title\"], alone on its line";
    let (name, mut rest) = name(text.trim_start())?;
    let mut subsection = None;
    if let Some(quoted) = rest.strip_prefix('"') {
        let (mut chars, mut title) = (quoted.chars(), String::new());
        loop {
            match chars.next().ok_or(SHAPE)? {
                '"' => break,
                '\\' => title.push(chars.next().filter(|c| matches!(c, '\\' | '"')).ok_or(SHAPE)?),
                other => title.push(other),
            }
        }
        if title.is_empty() {
            return Err("a section's title cannot be empty".into());
        }
        (subsection, rest) = (Some(title), chars.as_str().trim_start());
    }
    match rest.strip_prefix(']') {
        Some(rest) if is_blank(rest) => Ok(Item::Header { name, subsection }),
        _ => Err(SHAPE.into()),
    }
}

fn entry<'a>(text: &'a str, following: &mut impl Iterator<Item = &'a str>) -> Result<Item, String> {
    let (key, rest) = name(text)?;
    let value = match rest.strip_prefix('=') {
        Some(raw) => Some(value(raw, following).map_err(|why| format!("{key}: {why}"))?),
        None if is_blank(rest) => None,
        // The line may be the tail of a secret, so its first word is not repeated.
        None => return Err("must have the form key = value".into()),
    };
    Ok(Item::Entry { key, value })
}

fn value<'a>(raw: &'a str, following: &mut impl Iterator<Item = &'a str>) -> Result<Text, &'static str> {
    let mut chars = raw.trim_start().chars().peekable();
    let (mut text, mut quoted, mut cut_short) = (String::new(), false, false);
    // Where the text ends without its unquoted trailing blanks.
    let mut end = 0;
    while let Some(next) = chars.next() {
        match next {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => {
                cut_short = end == text.len() && (end > 0 || raw.starts_with(next));
                break;
            }
            '\\' if !quoted && chars.peek().is_none() => {
                chars = following.next().unwrap_or_default().chars().peekable();
            }
            '\\' => text.push(escape(&mut chars, quoted)?),
            other => text.push(other),
        }
        if quoted || !next.is_whitespace() {
            end = text.len();
        }
    }
    if quoted {
        return Err("a quote is not closed");
    }
    text.truncate(end);
    Ok(Text { text, cut_short })
}

fn escape(chars: &mut Peekable<Chars<'_>>, quoted: bool) -> Result<char, &'static str> {
    match (chars.next(), quoted) {
        (Some('"'), _) => Ok('"'),
        (Some('\\'), true) => Ok('\\'),
        (Some('n'), true) => Ok('\n'),
        (Some('t'), true) => Ok('\t'),
        _ => Err("to write a backslash, put the value in double quotes and double the backslash"),
    }
}
