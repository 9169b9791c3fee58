//! A certificate chain with its private key, from PEM.

use std::{net::IpAddr, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    crypto::{
        CryptoProvider,
        ring::{self, sign::any_supported_type},
    },
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// What is wrong with a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Certificate,
    Key,
    Mismatch,
}

impl Flaw {
    /// Continues a sentence that starts with the certificate or, for the other flaws, the key.
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Certificate => "holds no PEM certificate",
            Self::Key => "is not an unencrypted PEM key (RSA of 2048 bits or more, P-256, P-384 or Ed25519)",
            Self::Mismatch => "does not belong to the certificate",
        }
    }
}

pub(crate) fn parse(certificate: &[u8], key: &[u8]) -> Result<CertifiedKey, Flaw> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>().unwrap_or_default();
    let leaf = chain.first().ok_or(Flaw::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().and_then(|key| any_supported_type(&key).ok()).ok_or(Flaw::Key)?;
    // rustls's own check refuses the X.509 version 1 that `openssl x509 -req` makes and Kubernetes accepts.
    if key.public_key().is_some_and(|public| !leaf.windows(public.len()).any(|bytes| bytes == &*public)) {
        return Err(Flaw::Mismatch);
    }
    Ok(CertifiedKey::new(chain, key))
}

/// A certificate for this address and its key, both PEM.
pub(crate) fn self_signed(address: IpAddr) -> Result<(String, String), rcgen::Error> {
    let pair = rcgen::generate_simple_self_signed([address.to_string()])?;
    Ok((pair.cert.pem(), pair.signing_key.serialize_pem()))
}

/// The certificates of a PEM file, which may hold a key too.
pub(crate) fn certificates_in(pem: &[u8]) -> String {
    let block =
        |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    CertificateDer::pem_slice_iter(pem).flatten().map(block).collect()
}

/// The one provider that is compiled in.
#[allow(deprecated, reason = "only for its lack of post-quantum key exchange, which no API server requires")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
