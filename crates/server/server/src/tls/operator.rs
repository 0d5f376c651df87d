//! A certificate that the operator brings.

use std::path::PathBuf;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use stowline_trust::certificate::{self, Certificate, FileError, is_issued_by};

#[derive(Debug, Clone)]
pub struct CertificateFiles {
    /// This file holds the server's certificate, and then those that lead to its root.
    pub chain: PathBuf,
    pub key: PathBuf,
    /// This file holds the root, if the chain lacks it.
    pub ca: Option<PathBuf>,
}

impl CertificateFiles {
    /// Returns the chain, the CA and the key. The chain ends with the CA if that is known.
    pub(super) fn read(
        &self,
    ) -> Result<(Vec<Certificate>, Option<Certificate>, PrivateKeyDer<'static>), FileError> {
        let mut chain = certificate::read(&self.chain)?;
        let key = PrivateKeyDer::from_pem_slice(&certificate::read_pem(&self.key)?)
            .map_err(|_| FileError::new(&self.key, "it holds no unencrypted private key in PEM form"))?;
        let ends_at_root = |chain: &[Certificate]| chain.last().is_some_and(|last| is_issued_by(last, last));
        if let Some(file) = &self.ca {
            let mut offered = certificate::read(file)?;
            if !offered.iter().any(|ca| chain.last().is_some_and(|last| last == ca || is_issued_by(last, ca)))
            {
                return Err(FileError::new(file, format!("it did not issue {}", self.chain.display())));
            }
            while !ends_at_root(&chain)
                && let Some(next) =
                    offered.iter().position(|ca| chain.last().is_some_and(|last| is_issued_by(last, ca)))
            {
                chain.push(offered.swap_remove(next));
            }
        }
        let ca = chain.last().filter(|_| self.ca.is_some() || ends_at_root(&chain)).cloned();
        Ok((chain, ca, key))
    }
}
