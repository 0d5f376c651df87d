//! Chooses the login for a pull: the task's own, then the agent's, then what `docker pull` would use.
//!
//! A stored login goes only to the host and port that it is stored for. A source that cannot be read is
//! passed over, since the image may be public, and is named if the registry then refuses.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::credential_helper;
use super::names::{HUB, canonical_host, locate, repository};
use super::{Login, Logins, Settings, StoredLogin};

/// What `docker login` files Docker Hub under.
const HUB_KEY: &str = "https://index.docker.io/v1/";
const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// What is presented to a registry.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
    /// A refresh token, which is exchanged for an access token.
    pub(crate) identitytoken: Option<String>,
    /// A bearer token, which is sent as it is.
    pub(crate) registrytoken: Option<String>,
}

pub(crate) struct ChosenLogin {
    pub(crate) credentials: Option<Credentials>,
    /// The registry, as `docker login` files it.
    pub(crate) registry: String,
    /// Where the login came from, or where one could be put.
    origin: String,
    problems: Vec<String>,
}

impl ChosenLogin {
    /// A registry may repeat what it was sent. Only here is it known which login that was.
    pub(crate) fn conceal(&self, words: &str) -> String {
        let Some(login) = &self.credentials else { return words.to_owned() };
        let username = login.username.as_deref().unwrap_or_default();
        let secrets = [&login.password, &login.identitytoken, &login.registrytoken];
        let secrets = secrets.into_iter().flatten().filter(|secret| !secret.is_empty());
        secrets.fold(words.to_owned(), |words, secret| {
            crate::Concealer::of_login(username, secret).conceal(&words)
        })
    }
}

impl fmt::Display for ChosenLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)?;
        self.problems.iter().try_for_each(|problem| write!(f, "; {problem}"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    auths: Option<Logins>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

impl StoredLogin {
    /// Returns `None` for an empty entry, which `docker login` leaves when a helper holds the login.
    pub(crate) fn credentials(&self) -> Result<Option<Credentials>, &'static str> {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let (username, password) = if self.auth.is_empty() {
            (given(&self.username), given(&self.password))
        } else {
            let encoded: String = self.auth.split_whitespace().collect();
            let bytes = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
            // `echo name:word | base64` takes the line's end with it.
            let pair = text.trim_end_matches(['\r', '\n']).split_once(':');
            pair.map(|(name, word)| (given(name), given(word)))
                .ok_or("its auth is not NAME:PASSWORD in Base64")?
        };
        let (identitytoken, registrytoken) = (given(&self.identitytoken), given(&self.registrytoken));
        let usable = password.is_some() || identitytoken.is_some() || registrytoken.is_some();
        Ok(usable.then_some(Credentials { username, password, identitytoken, registrytoken }))
    }
}

/// Returns the entries for an image's registry, best first. A key may have a scheme and a path, and of
/// several for one host, the longest path that the repository lies under comes first.
fn for_image<'a, T>(entries: &'a BTreeMap<String, T>, image: &str) -> Vec<(&'a String, &'a T)> {
    let (host, name) = locate(repository(image));
    let rank = |key: &str| {
        let key = key.split_once("://").map_or(key, |(_, rest)| rest);
        let (key_host, path) = key.split_once('/').unwrap_or((key, ""));
        let levels = path.split('/').filter(|level| !level.is_empty());
        let levels: Vec<_> = levels.skip_while(|level| ["v1", "v2"].contains(level)).collect();
        let under = name.split('/').take(levels.len()).eq(levels.iter().copied());
        (canonical_host(key_host) == host).then_some(under.then_some(levels.len()))
    };
    let mut found: Vec<_> = entries.iter().filter_map(|entry| Some((rank(entry.0)?, entry))).collect();
    found.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
    found.into_iter().map(|(_, entry)| entry).collect()
}

pub(crate) async fn choose(settings: &Settings, image: &str, own: Option<Login>) -> ChosenLogin {
    let (host, mut problems) = (locate(image).0, Vec::new());
    let address = if host == HUB { HUB_KEY } else { &host };
    let found = match own {
        Some(Login { username, password }) => {
            let login =
                Credentials { username: Some(username), password: Some(password), ..Default::default() };
            Some((login, "the container's repositoryCredentials".to_owned()))
        }
        None => match stored(&settings.logins, image, "ECS_ENGINE_AUTH_DATA", &mut problems) {
            None => from_docker(settings, image, address, &mut problems).await,
            found => found,
        },
    };
    for problem in &problems {
        tracing::warn!("while looking for a login for {host}: {problem}");
    }
    let origin = match &found {
        Some((_, source)) => format!("the login for {host} came from {source}"),
        None => format!(
            "no login for {host} was found; give one with repositoryCredentials, ECS_ENGINE_AUTH_DATA, or \
             `docker login` as the agent's user"
        ),
    };
    ChosenLogin { credentials: found.map(|(login, _)| login), registry: address.to_owned(), origin, problems }
}

fn stored(
    logins: &Logins,
    image: &str,
    source: &str,
    problems: &mut Vec<String>,
) -> Option<(Credentials, String)> {
    for_image(&logins.0, image).into_iter().find_map(|(key, login)| {
        let unusable = |problem| problems.push(format!("the entry {key} of {source} is unusable: {problem}"));
        Some((login.credentials().map_err(unusable).ok()??, source.to_owned()))
    })
}

async fn from_docker(
    settings: &Settings,
    image: &str,
    address: &str,
    problems: &mut Vec<String>,
) -> Option<(Credentials, String)> {
    let named = || std::env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = settings.docker_config.clone().or_else(named);
    let path = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")))?.join("config.json");
    let file = path.display().to_string();
    let config = read(&path).await.map_err(|problem| problems.push(format!("{file} {problem}"))).ok()?;
    let helpers = config.cred_helpers.unwrap_or_default();
    // An empty name for one registry turns the general store off for it.
    let name = for_image(&helpers, image).first().map(|(_, name)| *name).or(config.creds_store.as_ref());
    if let Some(name) = name.filter(|name| !name.is_empty()) {
        let program = format!("docker-credential-{name}");
        match credential_helper::ask(&program, address, settings.helper_timeout).await {
            Ok(Some(login)) => return Some((login, format!("{program}, named in {file}"))),
            Ok(None) => {}
            Err(problem) => problems.push(format!("{program}, named in {file}, {problem}")),
        }
    }
    stored(&config.auths?, image, &file, problems)
}

/// Reads Docker's config file. Each pull does so, so that a new `docker login` needs no restart.
async fn read(path: &Path) -> Result<ConfigFile, String> {
    let mut bytes = Vec::new();
    match async {
        tokio::fs::File::open(path).await?.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes).await
    }
    .await
    {
        Ok(length) if length as u64 > MAX_CONFIG_BYTES => return Err("is larger than 4 MiB".to_owned()),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            return Err(format!("cannot be read: {error}"));
        }
        Ok(_) | Err(_) => {}
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.trim().is_empty() {
        return Ok(ConfigFile::default());
    }
    // The parser's own words could quote a password.
    serde_json::from_str(&text)
        .map_err(|error| format!("is not a Docker config file: see its line {}", error.line()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best<'a>(keys: &[&'a str], image: &str) -> Option<&'a str> {
        let entries = keys.iter().map(|&key| (key.to_owned(), key)).collect();
        for_image(&entries, image).first().map(|(_, key)| **key)
    }

    #[test]
    fn a_login_is_for_one_host_and_port_however_they_are_spelt() {
        let hub = ["nginx", "team/app:1", "docker.io/team/app", "index.docker.io/library/nginx@sha256:ab"];
        let registries: [(&[&str], &[&str]); 6] = [
            (&[HUB_KEY, "docker.io", "registry-1.docker.io", "https://index.docker.io/v2/"], &hub),
            (
                &["a.test", "https://a.test", "http://A.test/v2/", "a.test:443"],
                &["a.test/app", "a.test/x/y:1"],
            ),
            (&["a.test:5000", "https://a.test:5000/v1/"], &["a.test:5000/app:5001"]),
            (&["a.test.b.test"], &["a.test.b.test/a.test/app"]),
            (&["localhost"], &["localhost/app"]),
            (&["team", "nginx"], &[]),
        ];
        for (mine, (keys, _)) in registries.iter().enumerate() {
            for (theirs, (_, images)) in registries.iter().enumerate() {
                for (key, image) in keys.iter().flat_map(|key| images.iter().map(move |image| (key, image))) {
                    assert_eq!(best(&[key], image).is_some(), mine == theirs, "{key} {image}");
                }
            }
        }
    }

    #[test]
    fn the_longest_path_above_the_repository_wins() {
        let keys = ["a.test", "a.test/team", "https://a.test/v1/team/app", "a.test/other"];
        assert_eq!(best(&keys, "a.test/team/app:1"), Some(keys[2]));
        assert_eq!(best(&keys, "a.test/team/apple"), Some(keys[1]));
        assert_eq!(best(&keys, "a.test/teams/app"), Some(keys[0]));
    }

    #[test]
    fn an_identity_token_goes_with_its_user_name() {
        let entry =
            StoredLogin { auth: "bWU6".to_owned(), identitytoken: "t".to_owned(), ..Default::default() };
        let found = entry.credentials().unwrap().unwrap();
        assert_eq!(
            (found.username, found.password, found.identitytoken),
            (Some("me".into()), None, Some("t".into()))
        );
    }
}
