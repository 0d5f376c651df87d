//! Every API of the pinned botocore, with the names of its operations, so that any request can be refused by name.
//!
//! The catalogue is one text, which is searched where it lies in the program's file. It has a paragraph for each
//! signing name of each API, in the order of those names. A paragraph's first line has the signing name, the API's
//! name, its protocols, its version and its target prefix, if any. Each other line has an operation. For REST it goes
//! on with the method, the URI pattern, and any headers that tell the operation from another with that pattern.

use std::sync::LazyLock;

use crate::protocol::Protocol;

static CATALOGUE: &str = include_str!("generated/catalogue.txt");
const PARAGRAPH_END: &str = "\n\n";

/// An entry describes one API.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub signing_name: &'static str,
    pub name: &'static str,
    protocols: &'static str,
    pub version: &'static str,
    pub target_prefix: Option<&'static str>,
    lines: &'static str,
}

/// A REST request is for an operation if it has this method, path, query parameters and headers.
pub(crate) struct RestRoute {
    pub(crate) method: &'static str,
    pub(crate) path: &'static str,
    pub(crate) query: &'static str,
    headers: &'static str,
}

impl RestRoute {
    pub(crate) fn headers(&self) -> impl Iterator<Item = &'static str> {
        self.headers.split_terminator(' ')
    }
}

impl Entry {
    fn parse(paragraph: &'static str) -> Option<Self> {
        let (first, lines) = paragraph.split_once('\n')?;
        let mut words = first.split(' ');
        Some(Self {
            signing_name: words.next()?,
            name: words.next()?,
            protocols: words.next()?,
            version: words.next()?,
            target_prefix: words.next(),
            lines,
        })
    }

    pub fn protocols(&self) -> impl Iterator<Item = Protocol> + use<> {
        self.protocols.split(',').filter_map(Protocol::parse)
    }

    pub fn operations(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.lines.lines().filter_map(|line| line.split(' ').next())
    }

    pub(crate) fn rest_operations(&self) -> impl Iterator<Item = (&'static str, RestRoute)> + use<> {
        self.lines.lines().map_while(|line| {
            let mut words = line.splitn(4, ' ');
            let (name, method, uri) = (words.next()?, words.next()?, words.next()?);
            let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
            Some((name, RestRoute { method, path, query, headers: words.next().unwrap_or_default() }))
        })
    }
}

fn entries(text: &'static str) -> impl Iterator<Item = Entry> {
    text.split(PARAGRAPH_END).filter_map(Entry::parse)
}

/// Returns every API. Only an unsigned request needs this, and the list is kept so that strangers cost little.
pub fn all() -> impl Iterator<Item = Entry> {
    static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| entries(CATALOGUE).collect());
    ALL.iter().copied()
}

/// Returns the APIs that have this signing name. The search is binary, so it brings few pages into memory.
pub fn signed_as(signing_name: &str) -> impl Iterator<Item = Entry> {
    // Both bounds are the starts of paragraphs, and the first match begins at one of them or between them.
    let (mut low, mut high) = (0, CATALOGUE.len());
    while low < high {
        let before = CATALOGUE[low..low.midpoint(high)].rfind(PARAGRAPH_END);
        let start = before.map_or(low, |offset| low + offset + PARAGRAPH_END.len());
        let rest = &CATALOGUE[start..high];
        if rest.split(' ').next() < Some(signing_name) {
            low = rest.find(PARAGRAPH_END).map_or(high, |offset| start + offset + PARAGRAPH_END.len());
        } else {
            high = start;
        }
    }
    entries(&CATALOGUE[low..]).take_while(move |entry| entry.signing_name == signing_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_what_a_scan_finds() {
        let everything: Vec<_> = all().collect();
        assert!(everything.len() > 400);
        for name in everything.iter().map(|entry| entry.signing_name).chain(["", "ec", "zzz"]) {
            let scanned =
                everything.iter().filter(|entry| entry.signing_name == name).map(|entry| entry.name);
            assert_eq!(Vec::from_iter(signed_as(name).map(|entry| entry.name)), Vec::from_iter(scanned));
        }
        assert!(
            everything.iter().all(|entry| entry.protocols().count() == entry.protocols.split(',').count())
        );
    }
}
