//! Turns settings into one target for each host, since tokio-postgres tries hosts only one after another and
//! gives them all the same TLS and password.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::password_file;
use super::session::explain;
use super::settings::{self, Settings};
use super::tls::{self, Locality, Tls};
use crate::Error;

const MAX_HOSTS: usize = 16;
const DEFAULT_PORT: u16 = 5432;
const KEEPALIVE: Duration = Duration::from_secs(5);
/// The password file calls these directories `localhost`. Which of them is libpq's default depends on its build.
const USUAL_SOCKETS: [&str; 3] = ["/var/run/postgresql", "/run/postgresql", "/tmp"];

pub(super) struct Target {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// The reason why the password file gave no password.
    password_fault: Option<String>,
}

fn invalid(keyword: &str, problem: &str) -> Error {
    Error::Url(format!("{} {problem}", settings::name(keyword)))
}

/// Returns each host's name, the address to dial in its place, and its port.
fn hosts(settings: &mut Settings) -> Result<Vec<(String, Option<IpAddr>, u16)>, Error> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|keyword| {
        settings.take(keyword).map_or_else(Vec::new, |list| list.split(',').map(str::to_owned).collect())
    });
    let count = names.len().max(addresses.len()).max(1);
    if count > MAX_HOSTS {
        return Err(Error::Url(format!("it names more than {MAX_HOSTS} hosts")));
    }
    if [&names, &addresses].iter().any(|list| ![0, count].contains(&list.len())) {
        return Err(invalid("hostaddr", "must have one address for each host"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(invalid("port", "must have one number, or one for each host"));
    }
    let host = |index: usize| {
        let given = |list: &[String], index: usize| list.get(index).filter(|text| !text.is_empty()).cloned();
        let (address, port) = (given(&addresses, index), given(&ports, index % ports.len().max(1)));
        let name = given(&names, index).or_else(|| address.clone());
        Ok((
            name.ok_or_else(|| Error::Url("it names no host, and neither does PGHOST".to_owned()))?,
            address
                .map(|text| text.parse())
                .transpose()
                .map_err(|_| invalid("hostaddr", "is not an IP address"))?,
            port.map_or(Ok(DEFAULT_PORT), |text| text.parse())
                .map_err(|_| invalid("port", "is not a port number"))?,
        ))
    };
    (0..count).map(host).collect()
}

fn locality(config: &Config) -> Locality {
    let is_loopback = |address: &IpAddr| address.to_canonical().is_loopback();
    let is_near = match (config.get_hostaddrs(), &config.get_hosts()[0]) {
        ([address, ..], _) => is_loopback(address),
        ([], Host::Tcp(name)) => {
            name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address| is_loopback(&address))
        }
        #[cfg(unix)]
        ([], Host::Unix(_)) => return Locality::Socket,
    };
    if is_near { Locality::Loopback } else { Locality::Network }
}

pub(super) fn all(mut settings: Settings) -> Result<Vec<Target>, Error> {
    let (hosts, tls) = (hosts(&mut settings)?, Tls::take(&mut settings)?);
    let user = settings.take("user").ok_or_else(|| {
        Error::Url("it names no user, as postgres://USER@HOST/DATABASE or PGUSER does".to_owned())
    })?;
    let database = settings.take("dbname").unwrap_or_else(|| user.clone());
    let password = settings.take_bytes("password");
    let passwords = settings.take("passfile").map(PathBuf::from);
    let passwords = passwords.or_else(|| settings.default_file(".pgpass", "pgpass.conf"));
    let mut shared: Config = settings.rest().parse().map_err(|error| Error::Url(explain(&error)))?;
    if shared.get_application_name().is_none() {
        shared.application_name("stowline");
    }
    shared.user(&user).dbname(&database).target_session_attrs(TargetSessionAttrs::ReadWrite);
    shared.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE);
    let target = |(name, address, port): (String, Option<IpAddr>, u16)| {
        let (mut config, mut password_fault) = (shared.clone(), None);
        config.host(&name).port(port);
        if let Some(address) = address {
            config.hostaddr(address);
        }
        if let Some(password) = &password {
            config.password(password);
        } else if let Some(file) = &passwords {
            let look_up = |host| password_file::look_up(file, [host, &port.to_string(), &database, &user]);
            let is_usual_socket = USUAL_SOCKETS.contains(&name.as_str());
            match look_up(&name)
                .or_else(|fault| if is_usual_socket { look_up("localhost") } else { Err(fault) })
            {
                Ok(found) => _ = config.password(found),
                Err(fault) => password_fault = Some(fault),
            }
        }
        let (mode, tls) = tls.connector(locality(&config))?;
        config.ssl_mode(mode);
        Ok(Target { config, tls, password_fault })
    };
    hosts.into_iter().map(target).collect()
}

impl Target {
    /// Adds what to do about a refusal, where that is known.
    pub(super) fn with_remedy(&self, cause: String) -> String {
        let of_password = self.password_fault.as_deref().filter(|_| cause.contains("password missing"));
        match tls::remedy(&cause).or(of_password) {
            Some(remedy) => format!("{cause}; {remedy}"),
            None => cause,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.config.get_ports()[0];
        match &self.config.get_hosts()[0] {
            Host::Tcp(name) if name.contains(':') => write!(f, "[{name}]:{port}"),
            Host::Tcp(name) => write!(f, "{name}:{port}"),
            #[cfg(unix)]
            Host::Unix(directory) => write!(f, "{}:{port}", directory.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;
    use crate::postgres::settings::Environment;

    fn targets(url: &str, variables: &[(&str, &str)]) -> Result<Vec<Target>, Error> {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        all(Settings::gather(url, Environment { variables, home: None })?)
    }

    fn described(url: &str, variables: &[(&str, &str)]) -> Vec<String> {
        let describe = |target: &Target| {
            let Target { config, .. } = target;
            let password = config.get_password().unwrap_or_default().escape_ascii();
            format!("{}:{password}@{target}/{}", config.get_user().unwrap(), config.get_dbname().unwrap())
        };
        targets(url, variables).unwrap().iter().map(describe).collect()
    }

    #[test]
    fn each_host_gets_the_login_and_the_url_wins_over_variables() {
        let variables = [
            ("PGHOST", "b,c"),
            ("PGPORT", "7"),
            ("PGUSER", "you"),
            ("PGPASSWORD", "other"),
            ("PGDATABASE", "theirs"),
        ];
        assert_eq!(
            described("postgresql://me:p@s%2Fs%FF@a,[::1]:6000/db?sslmode=require", &variables),
            [r"me:p@s/s\xff@a:5432/db", r"me:p@s/s\xff@[::1]:6000/db"]
        );
        assert_eq!(described("postgres://a/db?user=me@corp", &variables), ["me@corp:other@a:7/db"]);
        assert_eq!(described("postgres://", &variables), ["you:other@b:7/theirs", "you:other@c:7/theirs"]);
        assert_eq!(described("postgres://me@?hostaddr=::1", &[]), ["me:@[::1]:5432/me"]);
        let odd = targets("postgres://me@a", &[("PGOPTIONS", r"-c a='b\' host=c")]).unwrap();
        assert_eq!(odd[0].config.get_options(), Some(r"-c a='b\' host=c"));
    }

    #[test]
    fn a_service_ranks_between_the_url_and_the_variables() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[other]\nport=1\n[main]\n# Ours.\nhost=a\nuser=me\n\n[last]\nport=2\n")
            .unwrap();
        let path = file.path().to_str().unwrap();
        let variables = [("PGSERVICEFILE", path), ("PGSERVICE", "main"), ("PGHOST", "b"), ("PGPORT", "7")];
        assert_eq!(described("postgres://you@/db", &variables), ["you:@a:7/db"]);
        assert!(
            targets("postgres://?service=absent", &variables).err().unwrap().to_string().contains("absent")
        );
    }

    #[cfg(unix)]
    #[test]
    fn tls_is_required_wherever_the_address_that_is_dialled_is_not_this_machines() {
        let modes = |url, variables| -> Vec<_> {
            targets(url, variables).unwrap().iter().map(|target| target.config.get_ssl_mode()).collect()
        };
        let (required, preferred) = (SslMode::Require, SslMode::Prefer);
        assert_eq!(modes("postgres://me@localhost,127.1.2.3,[::1],[::ffff:127.0.0.1]", &[]), [preferred; 4]);
        assert_eq!(modes("postgres://me@db,localhost.example,203.0.113.5,0.0.0.0", &[]), [required; 4]);
        assert_eq!(modes("postgres://me@localhost", &[("PGHOSTADDR", "203.0.113.5")]), [required]);
        assert_eq!(modes("postgres://me@localhost", &[("PGREQUIRESSL", "1")]), [required]);
        assert_eq!(modes("postgres://me@%2Frun,db?sslmode=require", &[]), [SslMode::Disable, required]);
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("mysql://me:hunter2@a/db", "must look like"),
            ("postgres://me:hunter2@/db", "no host"),
            ("postgres://a/db?password=hunter2", "no user"),
            ("postgres://me:hunter2@a:x/db", "port"),
            ("postgres://me:hunter2@[::1/db", "IPv6"),
            ("postgres://me:1/hunter2@a/db", "%2F"),
            ("postgres://me:1?hunter2@a/db", "%3F"),
            ("postgres://me:hunter2@a/db?sslmode=always", "verify-full"),
            ("postgres://me:hunter2@a/db?colour=red", "colour"),
            ("postgres://me:hunter2@a,b/db?hostaddr=::1", "one address for each host"),
            ("postgres://me:hunter2@a/db?gssencmode=require", "PGGSSENCMODE"),
        ] {
            let error = targets(url, &[]).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
