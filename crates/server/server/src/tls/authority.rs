//! The CA that a server makes for itself, and the certificates that it signs.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::PrivateKeyDer;
use stowline_files::Damage;
use stowline_trust::certificate::{self, Certificate, FileError};
use stowline_trust::{data_dir, token};

use super::Error;

const KEY_FILE: &str = "ca-key.pem";
const CERTIFICATE_FILE: &str = "ca.pem";

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_LIFETIME: Duration = DAY.saturating_mul(30 * 365);
pub(super) const SERVER_LIFETIME: Duration = DAY.saturating_mul(90);

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(super) certificate: Certificate,
    pub(super) file: PathBuf,
}

/// Makes a P-256 key. That curve is known to every client, and is many times quicker than P-384 when a fleet
/// dials at once.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Returns a certificate's parameters. Its validity begins a day early, for clients whose clocks are behind
/// or in the wrong zone.
fn parameters(
    names: Vec<String>,
    title: &str,
    now: SystemTime,
    life: Duration,
) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, title);
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + life).into());
    Ok(parameters)
}

fn own_parameters(key: &KeyPair, now: SystemTime) -> Result<CertificateParams, Error> {
    let title = format!("Stowline CA {:.12}", token::digest(key.der_bytes()));
    let mut parameters = parameters(Vec::new(), &title, now, CA_LIFETIME)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(parameters)
}

fn read_key(path: &Path) -> Result<KeyPair, FileError> {
    KeyPair::from_pem(&String::from_utf8_lossy(&certificate::read_pem(path)?))
        .map_err(|_| FileError::new(path, "it is not a private key"))
}

/// This is a CA as text, for the store and for files.
pub(crate) struct AuthorityPem {
    key: String,
    certificate: String,
}

impl AuthorityPem {
    /// Reads the CA from the directory, or makes one. The key is written first and the CA's name follows from
    /// it, so a lost certificate can be made again.
    pub(crate) fn find_or_make(directory: &Path, keep_key: bool) -> Result<Self, Error> {
        let (key_file, file) = (directory.join(KEY_FILE), directory.join(CERTIFICATE_FILE));
        let is_new = !key_file.exists();
        let key = match is_new {
            true if keep_key && file.exists() => {
                return Err(Error::KeyLost { key: key_file, certificate: file });
            }
            true => new_key()?,
            false => read_key(&key_file)?,
        };
        let is_whole = !is_new && file.exists();
        let certificate = match is_whole {
            true => certificate::read(&file)?.swap_remove(0),
            false => own_parameters(&key, SystemTime::now())?.self_signed(&key)?.into(),
        };
        let pem = Self { key: key.serialize_pem(), certificate: certificate::to_pem(&[certificate]) };
        if keep_key && !is_whole {
            pem.write(directory)?;
        }
        Ok(pem)
    }

    pub(crate) fn damaged_files(directory: &Path) -> Vec<Damage> {
        let (key, certificate) = (directory.join(KEY_FILE), directory.join(CERTIFICATE_FILE));
        let faults = [read_key(&key).err(), certificate::read(&certificate).err()].into_iter().flatten();
        // A file that is missing, or that this user may not read, is not known to be damaged.
        let damaged = faults.filter(|fault| certificate::read_pem(&fault.path).is_ok());
        let remedy = "start the server again, which takes the CA from its store";
        damaged.map(|fault| Damage::new(&fault.path, fault.problem, remedy)).collect()
    }

    pub(crate) fn write(&self, directory: &Path) -> Result<(), data_dir::Error> {
        data_dir::write_text(directory, KEY_FILE, &self.key)?;
        self.write_certificate(directory)
    }

    pub(crate) fn write_certificate(&self, directory: &Path) -> Result<(), data_dir::Error> {
        data_dir::write_text(directory, CERTIFICATE_FILE, &self.certificate)
    }

    pub(crate) fn join(&self) -> String {
        format!("{}{}", self.key, self.certificate)
    }

    pub(crate) fn split(text: &str) -> Option<Self> {
        let (key, certificate) = text.split_at(text.find("-----BEGIN CERTIFICATE")?);
        Some(Self { key: key.to_owned(), certificate: certificate.to_owned() })
    }
}

impl Authority {
    /// Opens a CA whose certificate is already in the directory.
    pub(super) fn open(pem: &AuthorityPem, directory: &Path, now: SystemTime) -> Result<Self, Error> {
        let (key, file) = (KeyPair::from_pem(&pem.key)?, directory.join(CERTIFICATE_FILE));
        let certificate = certificate::read(&file)?.swap_remove(0);
        Ok(Self { issuer: Issuer::new(own_parameters(&key, now)?, key), certificate, file })
    }

    /// Issues a chain that ends with the CA, and its key, which never reaches the disk.
    pub(super) fn issue(
        &self,
        names: Vec<String>,
        now: SystemTime,
    ) -> Result<(Vec<Certificate>, PrivateKeyDer<'static>), Error> {
        let mut parameters = parameters(names, "Stowline server", now, SERVER_LIFETIME)?;
        // Strict verifiers want both key identifiers, and rcgen writes the subject's only with this.
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.use_authority_key_identifier_extension = true;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let leaf = parameters.signed_by(&key, &self.issuer)?;
        Ok((vec![leaf.into(), self.certificate.clone()], key.into()))
    }
}
