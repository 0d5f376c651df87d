//! Reads a `valueFrom`. Partition, region and account are ignored, so that ARNs saved from AWS work.

use stowline_wire::Arn;

/// A parameter's name that begins with this names a secret of Secrets Manager.
pub(crate) const SECRET_AS_PARAMETER: &str = "/aws/reference/secretsmanager/";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ValueFrom<'a> {
    /// A parameter's name or ARN, with any version.
    Parameter(&'a str),
    Secret(SecretSelector<'a>),
    /// A secret that is named by what follows [`SECRET_AS_PARAMETER`].
    Reference(&'a str),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SecretSelector<'a> {
    /// The secret's name, with or without the suffix of an ARN.
    pub(crate) name: &'a str,
    pub(crate) key: Option<&'a str>,
    pub(crate) stage: Option<&'a str>,
    pub(crate) version: Option<&'a str>,
}

/// The account and the resource of an ARN of this service.
pub(crate) fn arn<'a>(text: &'a str, service: &str) -> Option<(&'a str, &'a str)> {
    Arn::of(service, text).map(|arn| (arn.account, arn.resource))
}

impl<'a> ValueFrom<'a> {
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
        let resource = arn(text, "secretsmanager").and_then(|(_, resource)| resource.strip_prefix("secret:"));
        let resource = resource.ok_or("is not the ARN of a parameter or of a secret")?;
        let mut parts = resource.split(':').map(|part| Some(part).filter(|part| !part.is_empty()));
        let [name, key, stage, version] = std::array::from_fn(|_| parts.next().flatten());
        match (name, parts.next()) {
            (Some(name), None) => Ok(Self::Secret(SecretSelector { name, key, stage, version })),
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
        let whole = SecretSelector { name: "a/b-AbCdEf", ..SecretSelector::default() };
        for (text, expected) in [
            (arn("a/b-AbCdEf"), whole),
            (arn("a/b-AbCdEf:::"), whole),
            (arn("a/b-AbCdEf:user::"), SecretSelector { key: Some("user"), ..whole }),
            (arn("a/b-AbCdEf::AWSPREVIOUS:"), SecretSelector { stage: Some("AWSPREVIOUS"), ..whole }),
            (arn("a/b-AbCdEf:k::v"), SecretSelector { key: Some("k"), version: Some("v"), ..whole }),
        ] {
            assert_eq!(ValueFrom::parse(&text), Ok(ValueFrom::Secret(expected)), "{text}");
        }
        assert_eq!(ValueFrom::parse("/aws/reference/secretsmanager/a/b"), Ok(ValueFrom::Reference("a/b")));
        for text in ["db", "/a/b:3", "arn:aws-us-gov:ssm:us-gov-west-1:1:parameter/a"] {
            assert_eq!(ValueFrom::parse(text), Ok(ValueFrom::Parameter(text)));
        }
        for text in [arn(""), arn("a:k:s:v:more"), "arn:aws:s3:::bucket/key".to_owned(), "arn:".to_owned()] {
            assert!(ValueFrom::parse(&text).is_err(), "{text}");
        }
    }
}
