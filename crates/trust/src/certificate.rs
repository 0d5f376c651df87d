//! Certificates as files, and what they say of themselves.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

pub type Certificate = CertificateDer<'static>;

const LABEL: &str = "CERTIFICATE";
/// The limit is several times the size of a bundle of all public roots.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The SHA-256 of a certificate's DER.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }

    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        hex::decode(text).ok()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Reads a PEM file. PEM is text that people copy, so it is decoded by its byte-order mark, if it has one.
pub fn read_pem(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| FileError::new(path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes())
}

/// Reads every certificate of a PEM file, which must hold at least one.
pub fn read(path: &Path) -> Result<Vec<Certificate>, FileError> {
    let blocks = pem::parse_many(read_pem(path)?).map_err(|error| FileError::new(path, error))?;
    let blocks = blocks.into_iter().filter(|block| block.tag() == LABEL);
    let found: Vec<Certificate> = blocks.map(|block| block.into_contents().into()).collect();
    if found.iter().any(|der| parse_x509_certificate(der).is_ok()) {
        Ok(found)
    } else {
        Err(FileError::new(path, "it holds no certificate in PEM form (-----BEGIN CERTIFICATE-----)"))
    }
}

/// Reads the certificates of a CA file. A join token's fingerprint narrows them to the one that it names.
pub fn read_named(path: &Path, named: Option<Fingerprint>) -> Result<Vec<Certificate>, FileError> {
    let mut found = read(path)?;
    found.retain(|ca| named.is_none_or(|named| named == Fingerprint::of(ca)));
    if found.is_empty() {
        let problem = "it does not hold the CA that the join token names; take both from the same server";
        return Err(FileError::new(path, problem));
    }
    Ok(found)
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates.iter().map(|der| pem::encode_config(&Pem::new(LABEL, der.to_vec()), config)).collect()
}

/// Whether the certificate names `issuer` as its issuer. Signatures are left to the verifier.
pub fn is_issued_by(certificate: &[u8], issuer: &[u8]) -> bool {
    match (parse_x509_certificate(certificate), parse_x509_certificate(issuer)) {
        (Ok((_, certificate)), Ok((_, issuer))) => certificate.issuer().as_raw() == issuer.subject().as_raw(),
        _ => false,
    }
}

/// Returns when the certificate is valid, in seconds since the Unix epoch.
pub fn validity(certificate: &[u8]) -> Option<std::ops::RangeInclusive<i64>> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    Some(certificate.validity().not_before.timestamp()..=certificate.validity().not_after.timestamp())
}

/// Returns the host names and addresses that a certificate is for.
pub fn names(certificate: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = parse_x509_certificate(certificate) else { return Vec::new() };
    let Ok(Some(names)) = certificate.subject_alternative_name() else { return Vec::new() };
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(std::net::IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    };
    names.value.general_names.iter().filter_map(text).collect()
}
