//! Paths, query strings and forms, and the URI patterns of the REST protocols.

use percent_encoding::percent_decode_str;

use super::{CodecError, MAX_VALUES};

/// Bytes that are not UTF-8 are refused, since replacing them would change the caller's text.
pub(super) fn unescape(text: &str) -> Result<String, CodecError> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| CodecError::new("has an escape that is not valid UTF-8"))
}

/// Splits a query string or a form into names and values, which are still escaped.
pub(super) fn raw_pairs(form: &str) -> impl Iterator<Item = (&str, &str)> {
    form.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

pub(super) fn pairs(form: &str) -> Result<Vec<(String, String)>, CodecError> {
    if raw_pairs(form).nth(MAX_VALUES).is_some() {
        return Err(CodecError::too_many_values());
    }
    let decode = |text: &str| unescape(&text.replace('+', " "));
    raw_pairs(form).map(|(name, value)| Ok((decode(name)?, decode(value)?))).collect()
}

/// Where two patterns fit one path, the one with the greater segment at their first difference is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment<'a> {
    /// A greedy label takes one or more segments of the path.
    Greedy(&'a str),
    Label(&'a str),
    Literal(&'a str),
}

pub(super) fn segments(pattern: &str) -> impl Iterator<Item = Segment<'_>> {
    pattern.split('/').filter(|segment| !segment.is_empty()).map(|segment| {
        match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(label) => label.strip_suffix('+').map_or(Segment::Label(label), Segment::Greedy),
            None => Segment::Literal(segment),
        }
    })
}

/// Returns each label's name and escaped value, if the path fits a pattern such as `/{Bucket}/{Key+}`.
///
/// Clients differ on whether a path ends with a slash, so that matters only in the value of a greedy label.
pub(super) fn labels<'a>(pattern: &'a str, path: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let (mut rest, mut labels) = (path.strip_prefix('/')?, Vec::new());
    let mut segments = segments(pattern);
    while let Some(segment) = segments.next() {
        let (first, after) = rest.split_once('/').unwrap_or((rest, ""));
        rest = match segment {
            Segment::Literal(literal) if literal == first => after,
            Segment::Label(name) if !first.is_empty() => {
                labels.push((name, first));
                after
            }
            Segment::Greedy(name) if !rest.is_empty() => {
                // The label leaves one segment of the path for each that follows it in the pattern.
                let following: Vec<_> = segments.by_ref().collect();
                for segment in following.into_iter().rev() {
                    let (before, last) = rest.rsplit_once('/')?;
                    match segment {
                        Segment::Literal(literal) if literal == last => {}
                        Segment::Label(name) if !last.is_empty() => labels.push((name, last)),
                        _ => return None,
                    }
                    rest = before;
                }
                labels.push((name, rest));
                ""
            }
            _ => return None,
        };
    }
    rest.is_empty().then_some(labels)
}
