//! The fields of a query or a form.

use std::str::FromStr;

use http::StatusCode;
use http::request::Parts;

use crate::reply::PageError;

pub(crate) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(crate) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub(crate) fn of_query(head: &Parts) -> Self {
        Self::parse(head.uri.query().unwrap_or_default().as_bytes())
    }

    /// Returns a field's trimmed text, which is empty if the field is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(given, _)| given == name).map_or("", |(_, value)| value.trim())
    }

    pub(crate) fn given(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, PageError> {
        let refuse = |text| {
            PageError::new(
                StatusCode::BAD_REQUEST,
                format!("The {name} must be a whole number, not {text:?}."),
            )
        };
        self.given(name).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
    }

    /// Returns all the fields, with some replaced.
    pub(crate) fn with<'a>(&'a self, changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let all = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = all.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        kept.chain(changes.iter().copied()).collect()
    }
}

/// Builds a URL from a path and a query. Empty fields are left out.
pub(crate) fn url(path: &str, fields: &[(&str, &str)]) -> String {
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}
