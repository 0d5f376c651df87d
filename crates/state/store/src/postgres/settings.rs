//! Gathers connection settings as libpq does: from the URL, then a service file, then variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::url;
use crate::Error;

/// These are the keywords and their variables. Those that only shape a session's output, such as `PGTZ`, do not
/// apply.
const VARIABLES: [(&str, &str); 25] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("user", "PGUSER"),
];

/// The driver lacks these protections, and each is listed with the values that ask for none. Other values are
/// refused, since ignoring one would connect where libpq would not.
const UNSUPPORTED: [(&str, &[&str]); 6] = [
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", &["allow"]),
    ("sslcrldir", &[]),
];

/// The variables and the home directory in which libpq's settings are looked up. The default has neither.
#[derive(Default)]
pub struct Environment {
    pub(super) variables: BTreeMap<String, String>,
    pub(super) home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self { variables: variables.collect(), home: std::env::home_dir() }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Finds one of libpq's own files by its names on Unix and on Windows.
    fn file(&self, unix: &str, windows: &str) -> Option<PathBuf> {
        let path = if cfg!(windows) {
            Path::new(self.variable("APPDATA")?).join("postgresql").join(windows)
        } else {
            self.home.as_ref()?.join(unix)
        };
        path.exists().then_some(path)
    }

    /// Returns the settings in a service's section of the first file that has one.
    fn service(&self, name: &str) -> Result<Vec<(String, String)>, Error> {
        let own = self.variable("PGSERVICEFILE").map(PathBuf::from);
        let own = own.or_else(|| self.file(".pg_service.conf", ".pg_service.conf"));
        let shared = self.variable("PGSYSCONFDIR").map(|folder| Path::new(folder).join("pg_service.conf"));
        for path in own.into_iter().chain(shared.filter(|path| path.exists())) {
            let fault = |cause: String| Error::Url(format!("cannot read {}: {cause}", path.display()));
            let text = std::fs::read_to_string(&path).map_err(|cause| fault(cause.to_string()))?;
            let mut lines = text.lines().map(str::trim).zip(1..);
            if lines.any(|(line, _)| line == format!("[{name}]")) {
                let section = lines.take_while(|(line, _)| !line.starts_with('['));
                let settings = section.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
                return settings
                    .map(|(line, number)| match line.split_once('=') {
                        Some((keyword, value)) => Ok((keyword.to_owned(), value.to_owned())),
                        None => Err(fault(format!("line {number} is not NAME=VALUE"))),
                    })
                    .collect();
            }
        }
        Err(Error::Url(format!("the service {name:?} is not in ~/.pg_service.conf or PGSERVICEFILE")))
    }
}

/// Connection settings, by libpq's keywords. Each part of the store takes out those that it honours.
pub(super) struct Settings {
    values: BTreeMap<String, Vec<u8>>,
    environment: Environment,
}

impl Settings {
    pub(super) fn gather(url: &str, environment: Environment) -> Result<Self, Error> {
        let mut this = Self { values: url::parse(url)?, environment };
        let service = this.take("service").or_else(|| this.environment.variable("PGSERVICE").map(Into::into));
        let of_service = service.map(|name| this.environment.service(&name)).transpose()?;
        let of_variables = VARIABLES.into_iter().filter_map(|(keyword, variable)| {
            Some((keyword.to_owned(), this.environment.variable(variable)?.to_owned()))
        });
        for (keyword, value) in of_service.into_iter().flatten().chain(of_variables) {
            this.values.entry(keyword).or_insert(value.into());
        }
        for (keyword, harmless) in UNSUPPORTED {
            if let Some(value) = this.take(keyword).filter(|value| !harmless.contains(&value.as_str())) {
                return Err(Error::Url(format!("{} is {value:?}, which is not supported", name(keyword))));
            }
        }
        Ok(this)
    }

    pub(super) fn take_bytes(&mut self, keyword: &str) -> Option<Vec<u8>> {
        self.values.remove(keyword).filter(|value| !value.is_empty())
    }

    pub(super) fn take(&mut self, keyword: &str) -> Option<String> {
        self.take_bytes(keyword).map(|value| String::from_utf8_lossy(&value).into_owned())
    }

    /// Finds the file that libpq uses when no setting names one.
    pub(super) fn default_file(&self, unix: &str, windows: &str) -> Option<PathBuf> {
        self.environment.file(unix, windows)
    }

    /// Returns the settings that have not been taken, as a connection string for the driver.
    pub(super) fn rest(&self) -> String {
        let quoted = |(keyword, value): (&String, &Vec<u8>)| {
            format!(
                "{keyword}='{}' ",
                String::from_utf8_lossy(value).replace('\\', r"\\").replace('\'', r"\'")
            )
        };
        self.values.iter().map(quoted).collect()
    }
}

/// Names a keyword together with its variable, since the user may have set either.
pub(super) fn name(keyword: &str) -> String {
    let variable = VARIABLES.into_iter().find(|(known, _)| *known == keyword);
    variable.map_or_else(|| keyword.to_owned(), |(_, variable)| format!("{keyword} (or {variable})"))
}
