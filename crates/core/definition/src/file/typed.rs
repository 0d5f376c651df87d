//! Reads a file of some other kind into its own type, with the same tolerance and the same reports.

use serde::de::DeserializeOwned;

use super::{Checked, Finding, reader, syntax};

/// What is wrong with a member that was read without fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The member's path, such as `bootstrap.before[0]`. If that was not written, the nearest member around
    /// it is shown.
    pub path: String,
    pub message: String,
    /// The part of a long value that is at fault.
    pub excerpt: Option<String>,
}

/// Reads a `T`, and returns what `validate` makes of it.
pub fn read_as<T: DeserializeOwned, U>(
    name: &str,
    bytes: &[u8],
    validate: impl FnOnce(T) -> Result<U, Vec<Problem>>,
) -> Result<U, Box<Checked>> {
    let mut validated = None;
    let checked = Checked::of(name, bytes, |_, source| {
        let root = syntax::parse_plain(name, source).map_err(|fault| vec![fault])?;
        let (value, map) = reader::read(&root)?;
        let finding = |Problem { path, message, excerpt }| {
            let place = map.value(&path).map(|whole| {
                let narrow = |text: String| {
                    let start = whole.start + source.get(whole.start..)?.find(&text)?;
                    Some(start..start + text.len())
                };
                excerpt.and_then(narrow).unwrap_or(whole)
            });
            Finding::error(message).at(place)
        };
        validated =
            Some(validate(value).map_err(|problems| Vec::from_iter(problems.into_iter().map(finding)))?);
        Ok(())
    });
    validated.ok_or_else(|| Box::new(checked))
}
