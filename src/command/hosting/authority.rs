//! A certificate authority of a control plane.

use super::home::Files;
use crate::command::Error;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use std::time::{Duration, SystemTime};
use yasna::models::ObjectIdentifier;

const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// The verifier's clock may be behind ours.
const BACKDATING: Duration = Duration::from_secs(300);

pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its key, both PEM.
pub type Pair = (String, String);

fn failure(error: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot make a certificate with the keys in the Secret pki: {error}"))
}

fn parameters(
    user: &str,
    group: Option<&str>,
    hosts: &[String],
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::new(hosts).map_err(failure)?;
    parameters.distinguished_name = DistinguishedName::new();
    group.into_iter().for_each(|group| parameters.distinguished_name.push(DnType::OrganizationName, group));
    parameters.distinguished_name.push(DnType::CommonName, user);
    (parameters.not_before, parameters.not_after) =
        ((SystemTime::now() - BACKDATING).into(), (SystemTime::now() + lifetime).into());
    Ok(parameters)
}

pub fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate().map_err(failure)
}

/// Also reads the SEC1 form that `hack/tenant` has OpenSSL write, which rcgen takes only inside PKCS #8.
pub fn read_key(pem: &str) -> Result<KeyPair, Error> {
    let Ok(PrivateKeyDer::Sec1(key)) = PrivateKeyDer::from_pem_slice(pem.as_bytes()) else {
        return KeyPair::from_pem(pem).map_err(failure);
    };
    let p256 = [&[1, 2, 840, 10045, 2, 1][..], &[1, 2, 840, 10045, 3, 1, 7]].map(ObjectIdentifier::from_slice);
    let wrapped = yasna::construct_der(|writer| {
        writer.write_sequence(|fields| {
            fields.next().write_u8(0);
            fields.next().write_sequence(|algorithm| p256.iter().for_each(|oid| algorithm.next().write_oid(oid)));
            fields.next().write_bytes(key.secret_sec1_der());
        });
    });
    KeyPair::try_from(wrapped).map_err(failure)
}

impl Authority {
    /// The one in `NAME.crt` and `NAME.key`.
    pub fn read(files: &Files, name: &str) -> Result<Self, Error> {
        let file = |ending: &str| {
            files.get(&format!("{name}.{ending}")).ok_or_else(|| failure(format!("it has no {name}.{ending}")))
        };
        let issuer = Issuer::from_ca_cert_pem(file("crt")?, read_key(file("key")?)?).map_err(failure)?;
        Ok(Self { certificate: file("crt")?.clone(), issuer })
    }

    pub fn generate(name: &str) -> Result<Pair, Error> {
        let (mut parameters, key) = (parameters(name, None, &[], LIFETIME)?, new_key()?);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok((parameters.self_signed(&key).map_err(failure)?.pem(), key.serialize_pem()))
    }

    /// For a server if it has `hosts`, and otherwise for a client.
    pub fn issue(&self, user: &str, group: Option<&str>, hosts: &[String], lifetime: Duration) -> Result<Pair, Error> {
        let (mut parameters, key) = (parameters(user, group, hosts, lifetime)?, new_key()?);
        parameters.extended_key_usages = vec![if hosts.is_empty() { ClientAuth } else { ServerAuth }];
        Ok((parameters.signed_by(&key, &self.issuer).map_err(failure)?.pem(), key.serialize_pem()))
    }
}
