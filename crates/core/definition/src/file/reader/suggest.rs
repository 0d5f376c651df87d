//! What a misspelt key or value was meant to be.

/// Longer text gets no suggestion. No name is this long, and comparing costs the product of the lengths.
const MAX_COMPARED_BYTES: usize = 100;
const MAX_LISTED: usize = 18;

pub(super) fn help(written: &str, names: &[&str]) -> String {
    match nearest(written, names) {
        Some(name) => format!("did you mean '{name}'?"),
        None if names.len() <= MAX_LISTED => format!("expected one of {}", names.join(", ")),
        None => "ECS has nothing of a similar name here; remove it".to_owned(),
    }
}

pub(in crate::file) fn nearest<'a>(written: &str, names: &[&'a str]) -> Option<&'a str> {
    if written.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let fold = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let written = fold(written);
    let distance = |name: &str| {
        let name = fold(name);
        let edits = strsim::osa_distance(&written, &name);
        let shorter = written.len().min(name.len());
        // People abridge names, as in `env` for `environment` or `ports` for `portMappings`.
        let abridged =
            shorter >= 3 && (name.starts_with(written.trim_end_matches('s')) || written.starts_with(&name));
        (edits <= shorter.div_ceil(4) || abridged).then_some(edits)
    };
    names
        .iter()
        .filter_map(|&name| Some((distance(name)?, name)))
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, name)| name)
}
