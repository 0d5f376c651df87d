//! The parts of an image's name.

use stowline_model::spec::{ContainerSpec, ImagePin};

use crate::Error;

pub(crate) const HUB: &str = "docker.io";
const HUB_ALIASES: [&str; 3] = ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"];

/// Returns the name with a tag or digest, since Docker would pull every tag of a bare one. It becomes part of
/// a request's path, so it may hold nothing that changes the path's meaning.
pub(crate) fn reference(image: &str) -> Result<String, Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-:@[]".contains(c);
    if image.split('/').any(|part| part.is_empty() || part.starts_with('.') || !part.chars().all(plain)) {
        return Err(Error::Refused(format!("{image:?} is not a valid image name")));
    }
    Ok(if repository(image) == image { format!("{image}:latest") } else { image.to_owned() })
}

/// Returns what is pulled for a container: its pinned digest if it has one, else its image as written.
pub(crate) fn wanted(container: &ContainerSpec) -> Result<String, Error> {
    match &container.pin {
        Some(ImagePin::Digest(digest)) => by_digest(&container.image, digest),
        Some(ImagePin::Id(_)) | None => reference(&container.image),
    }
}

pub(crate) fn by_digest(image: &str, digest: &str) -> Result<String, Error> {
    reference(&format!("{}@{digest}", repository(image)))
}

pub(crate) fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}

/// Returns the one spelling that stands for a registry.
pub(crate) fn canonical_host(host: &str) -> String {
    match host.strip_suffix(":443").unwrap_or(host).to_ascii_lowercase() {
        host if HUB_ALIASES.contains(&&*host) => HUB.to_owned(),
        host => host,
    }
}

/// Returns the registry of an image, by Docker's rule, and the rest of its name.
pub(crate) fn locate(image: &str) -> (String, &str) {
    let is_host =
        |first: &str| first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase());
    let (host, rest) = image.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((HUB, image));
    let host = canonical_host(host);
    let rest = rest.strip_prefix("library/").filter(|_| host == HUB).unwrap_or(rest);
    (host, rest)
}

/// One image can have come from several repositories, under a different digest in each.
pub(crate) fn digest(reference: &str, known: &[String]) -> Option<String> {
    let pinned = reference.split_once('@');
    let mut known = known.iter().filter_map(|entry| entry.split_once('@'));
    let found = pinned.or_else(|| known.find(|(name, _)| locate(name) == locate(repository(reference))));
    found.map(|(_, digest)| digest.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untagged_name_becomes_latest() {
        for (image, expected) in [
            ("nginx", "nginx:latest"),
            ("host:5000/team/app", "host:5000/team/app:latest"),
            ("host:5000/app:1", "host:5000/app:1"),
            ("app@sha256:ab", "app@sha256:ab"),
        ] {
            assert_eq!(reference(image).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_name_cannot_change_a_request() {
        for image in ["", "/a", "a//b", "../containers/x", "a?b", "a#b", "a b", "a%2f", "é"] {
            assert!(reference(image).is_err(), "{image}");
        }
    }

    #[test]
    fn the_digest_is_that_of_the_named_repository() {
        let known = ["mirror/nginx@sha256:1".to_owned(), "nginx@sha256:2".to_owned()];
        assert_eq!(digest("docker.io/library/nginx:1", &known).as_deref(), Some("sha256:2"));
        assert_eq!(digest("nginx@sha256:3", &known).as_deref(), Some("sha256:3"));
        assert_eq!(digest("retagged:1", &known), None);
    }
}
