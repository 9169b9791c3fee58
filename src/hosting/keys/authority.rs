//! A certificate authority of a control plane.

use crate::api::key_pair;
use crate::hosting::home::Files;
use crate::terminal::Error;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, Issuer, KeyPair, SanType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};
use x509_parser::asn1_rs::Tag;
use x509_parser::oid_registry::{OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_SUBJECT_KEY_IDENTIFIER};
use x509_parser::prelude::{GeneralName, X509Certificate, parse_x509_certificate};
use yasna::models::ObjectIdentifier;

const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// The verifier's clock may be behind ours.
const BACKDATING: Duration = Duration::from_secs(300);

pub struct Authority {
    /// Its own, and during a rotation the others that are trusted after that.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// What a certificate is for: a server if it has `hosts`, and otherwise a client.
#[derive(Clone, Copy, Default)]
pub struct Leaf<'a> {
    pub user: &'a str,
    pub group: Option<&'a str>,
    pub hosts: &'a [String],
    /// Without one, it lasts as long as its authority.
    pub lifetime: Option<Duration>,
}

/// A certificate and its key, both PEM.
pub type Pair = (String, String);

fn failure(error: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot make a certificate with the keys in the Secret pki: {error}"))
}

fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate) -> T) -> Result<T, Error> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(failure)?;
    Ok(look(&parse_x509_certificate(&der).map_err(failure)?.1))
}

fn validity(certificate: &X509Certificate) -> [SystemTime; 2] {
    [certificate.validity().not_before, certificate.validity().not_after].map(|time| time.to_datetime().into())
}

fn hosts_in(certificate: &X509Certificate) -> Vec<SanType> {
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => name.try_into().ok().map(SanType::DnsName),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            address.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(SanType::IpAddress)
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name().ok().flatten();
    names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect()
}

/// The DNS names in a certificate.
pub fn host_names(certificate: &str) -> Vec<String> {
    let name = |host| if let SanType::DnsName(name) = host { Some(name.as_str().to_owned()) } else { None };
    inspect(certificate, hosts_in).unwrap_or_default().into_iter().filter_map(name).collect()
}

/// The IP addresses in a certificate, in its order.
pub fn addresses(certificate: &str) -> Vec<IpAddr> {
    let address = |host| if let SanType::IpAddress(address) = host { Some(address) } else { None };
    inspect(certificate, hosts_in).unwrap_or_default().into_iter().filter_map(address).collect()
}

/// The certificates or keys in a file of PEM, each as it is written there.
pub fn blocks(pem: &str) -> Vec<String> {
    let mut blocks = vec![String::new()];
    for line in pem.split_inclusive('\n') {
        blocks.last_mut().into_iter().for_each(|block| block.push_str(line));
        blocks.extend(line.starts_with("-----END").then(String::new));
    }
    blocks.pop();
    blocks.into_iter().map(|block| if block.ends_with('\n') { block } else { block + "\n" }).collect()
}

fn authority_parameters(name: DnValue, [start, end]: [SystemTime; 2]) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (start.into(), end.into());
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyCertSign, DigitalSignature];
    parameters
}

pub fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate().map_err(failure)
}

/// Also reads the SEC1 form that OpenSSL wrote for the first tenants, which rcgen takes only inside PKCS #8.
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

    pub fn generate(name: &str, now: SystemTime) -> Result<Pair, Error> {
        let (parameters, key) = (authority_parameters(name.into(), [now - BACKDATING, now + LIFETIME]), new_key()?);
        Ok((parameters.self_signed(&key).map_err(failure)?.pem(), key.serialize_pem()))
    }

    pub fn has_its_key(&self) -> bool {
        inspect(&self.certificate, |own| {
            own.public_key().subject_public_key.as_ref() == self.issuer.key().public_key_raw()
        })
        .unwrap_or(false)
    }

    /// A certificate by which those who trust this authority trust what `next` issues.
    pub fn vouch_for(&self, next: &Self) -> Result<String, Error> {
        let mut parameters = inspect(&next.certificate, |it| {
            let name = it.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
            authority_parameters(name.unwrap_or_default().into(), validity(it))
        })?;
        parameters.use_authority_key_identifier_extension = true;
        Ok(parameters.signed_by(next.issuer.key(), &self.issuer).map_err(failure)?.pem())
    }

    /// Strict clients refuse an authority without a key identifier, as LibreSSL and OpenSSL 1 made them. This signs
    /// such a one again. Its key, serial number and name stay, so either certificate vouches for all that it issues.
    pub fn with_key_identifier(self) -> Result<Self, Error> {
        let parameters = inspect(&self.certificate, |own| {
            own.get_extension_unique(&OID_X509_EXT_SUBJECT_KEY_IDENTIFIER).ok()?.is_none().then_some(())?;
            let [name] = Vec::from_iter(own.subject().iter_attributes())[..] else { return None };
            let text = own.subject().iter_common_name().next()?.as_str().ok()?;
            let name = match name.attr_value().tag() {
                Tag::Utf8String => DnValue::Utf8String(text.into()),
                Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
                _ => return None,
            };
            let mut parameters = authority_parameters(name, validity(own));
            parameters.serial_number = Some(own.serial.to_bytes_be().into());
            Some(parameters)
        })?;
        let Some(parameters) = parameters else { return Ok(self) };
        let certificate = parameters.self_signed(self.issuer.key()).map_err(failure)?.pem();
        // The issuer's identifier is the default one already, since it had none.
        Ok(Self { certificate, ..self })
    }

    fn end_of(&self, leaf: Leaf, issued: SystemTime) -> Result<SystemTime, Error> {
        match leaf.lifetime {
            // A certificate has no fractions of a second.
            Some(lifetime) => Ok(issued + Duration::from_secs(lifetime.as_secs())),
            None => inspect(&self.certificate, |own| validity(own)[1]),
        }
    }

    pub fn issue(&self, leaf: Leaf, now: SystemTime) -> Result<Pair, Error> {
        let (mut parameters, key) = (CertificateParams::new(leaf.hosts).map_err(failure)?, new_key()?);
        parameters.distinguished_name = DistinguishedName::new();
        leaf.group.into_iter().for_each(|group| parameters.distinguished_name.push(DnType::OrganizationName, group));
        parameters.distinguished_name.push(DnType::CommonName, leaf.user);
        (parameters.not_before, parameters.not_after) = ((now - BACKDATING).into(), self.end_of(leaf, now)?.into());
        // RFC 5280 asks for these, and so do strict clients, such as Python from 3.13.
        (parameters.is_ca, parameters.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        parameters.key_usages = vec![DigitalSignature];
        parameters.extended_key_usages = vec![if leaf.hosts.is_empty() { ClientAuth } else { ServerAuth }];
        Ok((parameters.signed_by(&key, &self.issuer).map_err(failure)?.pem(), key.serialize_pem()))
    }

    /// Whether this pair is what `issue` makes for `leaf`, and has more than half of its lifetime left.
    pub fn is_current(&self, certificate: &str, key: &str, leaf: Leaf, now: SystemTime) -> bool {
        let fits = |it: &X509Certificate| {
            let [start, end] = validity(it);
            inspect(&self.certificate, |own| it.verify_signature(Some(own.public_key())).is_ok()).unwrap_or(false)
                && matches!(it.get_extension_unique(&OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER), Ok(Some(_)))
                && CertificateParams::new(leaf.hosts).is_ok_and(|wanted| {
                    HashSet::<_>::from_iter(hosts_in(it)) == HashSet::from_iter(wanted.subject_alt_names)
                })
                && self.end_of(leaf, start + BACKDATING).is_ok_and(|wanted| wanted == end)
                && (start..end - leaf.lifetime.unwrap_or_default() / 2).contains(&now)
        };
        key_pair::parse(certificate.as_bytes(), key.as_bytes()).is_ok() && inspect(certificate, fits).unwrap_or(false)
    }
}
