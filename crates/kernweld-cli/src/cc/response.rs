//! Response files, as compilers read them: words, quotes and backslashes, and none of a shell's comments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_NESTING: u32 = 16;

/// Replaces each `@FILE` by the words in the file.
pub fn expand(words: &[OsString], depth: u32) -> Result<Vec<OsString>> {
    let mut expanded = Vec::new();
    for word in words {
        let Some(file) = word.as_bytes().strip_prefix(b"@").map(|name| Path::new(OsStr::from_bytes(name))) else {
            expanded.push(word.clone());
            continue;
        };
        let name = file.display();
        ensure!(depth < MAX_NESTING, "@{name}: response files nest deeper than {MAX_NESTING}");
        let text = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        let inner = split(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
        expanded
            .extend(expand(&inner.with_context(|| format!("{name} has a quote that is never closed"))?, depth + 1)?);
    }
    Ok(expanded)
}

fn split(text: &[u8]) -> Option<Vec<OsString>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if quote != Some(b'\'') => {
                bytes.next_if_eq(&b'\r');
                let escaped = bytes.next().filter(|&escaped| escaped != b'\n');
                escaped.into_iter().for_each(|escaped| word.get_or_insert_default().push(escaped));
            }
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => (quote, _) = (Some(byte), word.get_or_insert_default()),
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}
