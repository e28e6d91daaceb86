use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result};
use crate::options::Tls;

/// Returns the acceptor and, if the certificate was generated, its PEM text for clients to trust.
pub(crate) fn build_acceptor(tls: &Tls) -> Result<(TlsAcceptor, Option<String>)> {
    let (chain, key, generated) = match tls {
        Tls::Files { cert, key } => {
            let chain = read_chain(cert).map_err(map_pem_error("certificate", cert))?;
            (chain, PrivateKeyDer::from_pem_file(key).map_err(map_pem_error("key", key))?, None)
        }
        Tls::SelfSigned { hosts } => {
            let certified_key = rcgen::generate_simple_self_signed(hosts.clone())
                .map_err(|error| Error::Tls(error.to_string()))?;
            let key = PrivateKeyDer::Pkcs8(certified_key.signing_key.serialize_der().into());
            (vec![certified_key.cert.der().clone()], key, Some(certified_key.cert.pem()))
        }
    };
    #[allow(deprecated, reason = "the post-quantum provider needs a C toolchain that ring does not")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // The default versions include TLS 1.2, the newest that Power BI's driver offers.
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| Error::Tls(format!("the certificate and key are not a usable pair ({error})")))?;
    Ok((TlsAcceptor::from(Arc::new(config)), generated))
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let chain = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
}

fn map_pem_error(what: &'static str, path: &Path) -> impl FnOnce(pem::Error) -> Error {
    move |error| {
        let cause = match error {
            pem::Error::NoItemsFound => format!("it holds no unencrypted {what} in PEM form"),
            other => other.to_string(),
        };
        Error::TlsFile { what, path: path.to_owned(), cause }
    }
}
