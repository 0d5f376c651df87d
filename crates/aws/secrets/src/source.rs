//! Reads a `valueFrom`. Partition, region and account are ignored, so that ARNs saved from AWS work.

use stowline_wire::Arn;

/// Parameter Store's way to name a secret of Secrets Manager.
pub(crate) const SECRET_AS_PARAMETER: &str = "/aws/reference/secretsmanager/";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source<'a> {
    /// A name or an ARN, with any version.
    Parameter(&'a str),
    Secret(Selection<'a>),
    /// What follows [`SECRET_AS_PARAMETER`].
    Reference(&'a str),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Selection<'a> {
    /// A name, with or without the suffix of an ARN.
    pub(crate) name: &'a str,
    pub(crate) key: Option<&'a str>,
    pub(crate) stage: Option<&'a str>,
    pub(crate) version: Option<&'a str>,
}

/// The account and the resource of an ARN of this service.
pub(crate) fn arn<'a>(text: &'a str, service: &str) -> Option<(&'a str, &'a str)> {
    Arn::of(service, text).map(|arn| (arn.account, arn.resource))
}

impl<'a> Source<'a> {
    /// As on ECS, a bare name is a parameter's.
    pub(crate) fn parse(text: &'a str) -> Result<Self, &'static str> {
        let text = text.trim();
        let parameter = arn(text, "ssm").map(|(_, resource)| resource.trim_start_matches("parameter"));
        if let Some(name) = parameter.unwrap_or(text).strip_prefix(SECRET_AS_PARAMETER) {
            return Ok(Self::Reference(name));
        }
        if parameter.is_some() || !Arn::is_meant(text) {
            return Ok(Self::Parameter(text));
        }
        let resource = arn(text, "secretsmanager").and_then(|(_, it)| it.strip_prefix("secret:"));
        let resource = resource.ok_or("is not the ARN of a parameter or of a secret")?;
        let mut parts = resource.split(':').map(|part| Some(part).filter(|part| !part.is_empty()));
        let [name, key, stage, version] = std::array::from_fn(|_| parts.next().flatten());
        match (name, parts.next()) {
            (Some(name), None) => Ok(Self::Secret(Selection { name, key, stage, version })),
            _ => Err("does not end in secret:NAME or secret:NAME:JSON-KEY:VERSION-STAGE:VERSION-ID"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_its_store_and_its_parts() {
        let arn = |rest: &str| format!("arn:aws-cn:secretsmanager:cn-north-1:123456789012:secret:{rest}");
        let whole = Selection { name: "a/b-AbCdEf", ..Selection::default() };
        for (text, expected) in [
            (arn("a/b-AbCdEf"), whole),
            (arn("a/b-AbCdEf:::"), whole),
            (arn("a/b-AbCdEf:user::"), Selection { key: Some("user"), ..whole }),
            (arn("a/b-AbCdEf::AWSPREVIOUS:"), Selection { stage: Some("AWSPREVIOUS"), ..whole }),
            (arn("a/b-AbCdEf:k::v"), Selection { key: Some("k"), version: Some("v"), ..whole }),
        ] {
            assert_eq!(Source::parse(&text), Ok(Source::Secret(expected)), "{text}");
        }
        assert_eq!(Source::parse("/aws/reference/secretsmanager/a/b"), Ok(Source::Reference("a/b")));
        for text in ["db", "/a/b:3", "arn:aws-us-gov:ssm:us-gov-west-1:1:parameter/a"] {
            assert_eq!(Source::parse(text), Ok(Source::Parameter(text)));
        }
        for text in [arn(""), arn("a:k:s:v:more"), "arn:aws:s3:::bucket/key".to_owned(), "arn:".to_owned()] {
            assert!(Source::parse(&text).is_err(), "{text}");
        }
    }
}
