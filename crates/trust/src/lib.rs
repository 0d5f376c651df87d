//! How a client finds and knows its server, and signs for it. The agent, the CLI and the server share this code.
//!
//! A [`Dialer`] hands out a connection only when the peer is on loopback, or has shown a certificate
//! for the URL's host that leads to what the caller trusts. So no secret is sent before that.

pub mod certificate;
pub mod data_dir;
mod dial;
mod handshake;
pub mod random;
pub mod sigv4;
pub mod token;
mod url;
mod verifier;

pub use self::dial::{DialError, Dialer, Stream};
pub use self::handshake::{ChainRule, client_builder};
pub use self::url::{InvalidUrl, ServerUrl, is_host};
pub use self::verifier::Trust;

/// The cryptography behind every TLS connection.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but cross-compiles with only a C compiler"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
