//! Converts settings into URLs and credentials, with the same defaults as Cognite's tools.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use super::credentials::{Credentials, OAuthClient, OAuthEndpoints, ResolvedEndpoints};
use super::files::{SETTING_VARIABLES, Settings};
use crate::{Error, Result};

const PUBLIC_DOMAIN: &str = ".cognitedata.com";
const ENTRA_ID: &str = "https://login.microsoftonline.com";
const OPENID_CONFIGURATION_PATH: &str = ".well-known/openid-configuration";
const COGNITE_TOKEN_URL: &str = "https://auth.cognite.com/oauth2/token";

#[derive(Clone, Copy, PartialEq)]
enum IdentityProvider {
    EntraId,
    Auth0,
    Cognite,
    Other,
}

/// Settings with keys in lower case, values trimmed and empty ones left out.
pub(super) struct NormalizedSettings(pub Settings);

impl NormalizedSettings {
    pub fn new(settings: Settings) -> Self {
        let normalize = |(key, value): (String, SecretString)| {
            let value = value.expose_secret().trim();
            (!value.is_empty()).then(|| (key.trim().to_lowercase().replace('-', "_"), value.into()))
        };
        Self(settings.into_iter().filter_map(normalize).collect())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(ExposeSecret::expose_secret)
    }

    fn get_required(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| {
            let is_known = |name: &str| SETTING_VARIABLES.iter().any(|(known_key, _)| *known_key == name);
            let variable = SETTING_VARIABLES
                .iter()
                .find(|(known_key, _)| *known_key == key)
                .map_or("", |(_, variable)| variable);
            let similar_key = cdfsql_common::find_closest_name(
                key,
                self.0.keys().map(String::as_str).filter(|name| !is_known(name)),
            );
            Error::invalid_config(format!("the connection has no {key}")).with_hint(match similar_key {
                Some(name) => format!("is '{name}' meant to be {key}?"),
                None => format!("set {key} in the [cognite] table, or the variable {variable}"),
            })
        })
    }

    /// A name that goes into a URL's path or host.
    fn get_name(&self, key: &str) -> Result<&str> {
        validate_name(key, self.get_required(key)?)
    }

    fn get_url(&self, key: &str) -> Result<Option<Url>> {
        self.get(key).map(|text| parse_url(key, text)).transpose()
    }

    pub fn get_project(&self) -> Result<&str> {
        self.get_name("project")
    }

    pub fn get_duration(&self, key: &str) -> Result<Option<Duration>> {
        let parse = |text: &str| {
            let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
            seconds.map(Duration::from_secs_f64).ok_or_else(|| {
                Error::invalid_config(format!("{key} must be a number of seconds, above 0 and at most a day"))
            })
        };
        self.get(key).map(parse).transpose()
    }

    /// Returns the base URL of API requests.
    pub fn get_base_url(&self) -> Result<Url> {
        self.get_url("base_url")?.map_or_else(|| self.get_cluster_url(), Ok)
    }

    /// A `base_url` that names a cluster has priority over `cdf_cluster`, because requests go there.
    pub fn get_cluster_host(&self) -> Option<String> {
        [self.get_base_url(), self.get_cluster_url()]
            .into_iter()
            .find_map(|url| find_cluster_host(url.ok()?.host_str()?))
    }

    /// The cluster may be given by name, as a host or as a URL.
    fn get_cluster_url(&self) -> Result<Url> {
        let cluster = self.get_required("cdf_cluster")?.to_lowercase();
        let address = if cluster.contains(['.', ':']) {
            cluster
        } else {
            format!("{}{PUBLIC_DOMAIN}", validate_name("cdf_cluster", &cluster)?)
        };
        let mut url = parse_url("cdf_cluster", &address)?;
        if !is_loopback(&url) && !url.host_str().is_some_and(|host| host.ends_with(PUBLIC_DOMAIN)) {
            return Err(Error::invalid_config(format!(
                "cdf_cluster is not a cluster's name or a host under {}",
                &PUBLIC_DOMAIN[1..]
            ))
            .with_hint("give a name such as westeurope-1, and any other address as base_url"));
        }
        url.set_path("");
        Ok(url)
    }

    /// Returns the resource that tokens are issued for: the cluster's public URL, even with a private link.
    fn get_token_resource(&self) -> Result<String> {
        let url =
            if self.get("cdf_cluster").is_some() { self.get_cluster_url()? } else { self.get_base_url()? };
        Ok(match url.host_str().and_then(|host| host.split_once(".plink.")) {
            Some((_, public)) => format!("https://{public}"),
            None => url.origin().ascii_serialization(),
        })
    }

    fn get_enum_value(&self, key: &str) -> Option<String> {
        self.get(key).map(|text| text.to_lowercase().replace(['-', ' '], "_"))
    }

    fn get_provider(&self) -> Result<IdentityProvider> {
        match self.get_enum_value("provider").as_deref() {
            None | Some("entra_id") => Ok(IdentityProvider::EntraId),
            Some("auth0") => Ok(IdentityProvider::Auth0),
            Some("cdf") => Ok(IdentityProvider::Cognite),
            Some("other") => Ok(IdentityProvider::Other),
            Some(_) => Err(Error::invalid_config("provider must be entra_id, auth0, cdf or other")),
        }
    }

    pub fn build_credentials(&self) -> Result<Credentials> {
        let has_only_token = self.get("token").is_some() && self.get("client_secret").is_none();
        match self.get_enum_value("login_flow").as_deref() {
            None if has_only_token => self.build_token_credentials(),
            Some("token") => self.build_token_credentials(),
            None | Some("client_credentials") => Ok(Credentials::ClientSecret {
                oauth_client: self.build_oauth_client()?,
                secret: self.get_required("client_secret")?.into(),
                token_url: self.get_token_url()?,
            }),
            Some("interactive") => {
                Ok(Credentials::Interactive(self.build_oauth_client()?, self.get_oauth_endpoints()?))
            }
            Some("device_code") if self.get("client_id").is_none() && self.get_provider()? == IdentityProvider::EntraId => {
                Err(Error::invalid_config("login_flow device_code needs a client_id, because the Toolkit's built-in application is only for the Toolkit").with_hint(
                    "add IDP_CLIENT_ID=<application id> (client_id in config.toml), of an Entra ID application that \
                     allows public client flows and has CDF's delegated user_impersonation permission",
                ))
            }
            Some("session") => Err(Error::invalid_config("login_flow session uses the Toolkit's own sign-in, which cdfsql cannot read").with_hint(
                "in a copy of the file, set LOGIN_FLOW=client_credentials and add IDP_CLIENT_ID and IDP_CLIENT_SECRET, \
                 or set LOGIN_FLOW=interactive and add IDP_CLIENT_ID; for Entra ID also set PROVIDER=entra_id and \
                 IDP_TENANT_ID; then pass the copy with --config",
            )),
            Some("device_code") => {
                Ok(Credentials::DeviceCode(self.build_oauth_client()?, self.get_oauth_endpoints()?))
            }
            Some(_) => Err(Error::invalid_config(
                "login_flow must be client_credentials, token, interactive or device_code",
            )),
        }
    }

    fn build_token_credentials(&self) -> Result<Credentials> {
        let token = self.get_required("token")?;
        Ok(Credentials::Token(token.strip_prefix("Bearer ").unwrap_or(token).into()))
    }

    fn build_oauth_client(&self) -> Result<OAuthClient> {
        let client_id = self.get_required("client_id")?.to_owned();
        let provider = self.get_provider()?;
        if provider == IdentityProvider::Cognite {
            return Ok(OAuthClient { client_id, scopes: Vec::new(), audience: None });
        }
        let project = self.get_project()?;
        let (scopes, audience) = match provider {
            IdentityProvider::Auth0 => (
                "IDENTITY user_impersonation".to_owned(),
                Some(format!("https://{project}.fusion.cognite.com/{project}")),
            ),
            _ => (format!("{}/.default", self.get_token_resource()?), None),
        };
        let scopes =
            self.get("scopes").unwrap_or(&scopes).split([',', ' ']).filter(|scope| !scope.is_empty());
        Ok(OAuthClient {
            client_id,
            scopes: scopes.map(str::to_owned).collect(),
            audience: self.get("audience").map(str::to_owned).or(audience),
        })
    }

    fn get_token_url(&self) -> Result<Url> {
        match self.get_provider()? {
            IdentityProvider::Cognite => {
                parse_url("token_url", self.get("token_url").unwrap_or(COGNITE_TOKEN_URL))
            }
            IdentityProvider::EntraId if self.get("token_url").is_none() => self.get_entra_endpoint("token"),
            _ => parse_url("token_url", self.get_required("token_url")?),
        }
    }

    /// Derives an endpoint from `authority_url`, else from `token_url`, else from `tenant_id`.
    fn get_entra_endpoint(&self, name: &str) -> Result<Url> {
        let authority = match (self.get("authority_url"), self.get_url("token_url")?) {
            (Some(authority), _) => authority.trim_end_matches('/').to_owned(),
            (None, Some(token_url)) => return token_url.join(name).map_err(Error::invalid_config),
            (None, None) => format!("{ENTRA_ID}/{}", self.get_name("tenant_id")?),
        };
        parse_url("authority_url", &format!("{authority}/oauth2/v2.0/{name}"))
    }

    fn get_oauth_endpoints(&self) -> Result<OAuthEndpoints> {
        let is_entra_id = self.get_provider()? == IdentityProvider::EntraId;
        if let (false, None, Some(authority)) =
            (is_entra_id, self.get("discovery_url"), self.get_url("authority_url")?)
        {
            // Microsoft's providers serve the current protocol under v2.0, and an older one at the root.
            let url = append_path(&authority, &format!("v2.0/{OPENID_CONFIGURATION_PATH}"));
            let fallback_url = Some(Box::new(append_path(&authority, OPENID_CONFIGURATION_PATH)));
            return Ok(OAuthEndpoints::Discovered { url, fallback_url });
        }
        if !is_entra_id || self.get("discovery_url").is_some() {
            let url = parse_url("discovery_url", self.get_required("discovery_url")?)?;
            // The Toolkit takes the provider's root URL, not that of the document.
            let url = if url.path().contains("/.well-known/") {
                url
            } else {
                append_path(&url, OPENID_CONFIGURATION_PATH)
            };
            return Ok(OAuthEndpoints::Discovered { url, fallback_url: None });
        }
        Ok(OAuthEndpoints::Resolved(Box::new(ResolvedEndpoints {
            token: self.get_token_url()?,
            authorize: Some(self.get_entra_endpoint("authorize")?),
            device: Some(self.get_entra_endpoint("devicecode")?),
        })))
    }
}

fn append_path(url: &Url, path: &str) -> Url {
    let mut joined = url.clone();
    joined.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
    joined
}

fn validate_name<'a>(key: &str, name: &'a str) -> Result<&'a str> {
    let is_valid = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_valid && !name.starts_with('.') {
        return Ok(name);
    }
    Err(Error::invalid_config(format!("{key} may contain only letters, digits, '-', '_' and '.'"))
        .with_hint("look for a placeholder that was not filled in, or for stray quotes"))
}

/// Parses a URL that may receive credentials. Errors never quote `text`, which may be a misplaced secret.
pub(crate) fn parse_url(key: &str, text: &str) -> Result<Url> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let url = url.map_err(|error| Error::invalid_config(format!("{key} is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid_config(format!("{key} must not contain a user name or password")));
    }
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => Err(Error::invalid_config(format!("{key} must begin with https://"))
            .with_hint("plain http:// would expose the credentials, so it is accepted only for localhost")),
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Returns the public host of the cluster that `host` belongs to. A private link's host ends with it.
pub(super) fn find_cluster_host(host: &str) -> Option<String> {
    let cluster = host.strip_suffix(PUBLIC_DOMAIN)?.rsplit('.').next()?;
    Some(format!("{cluster}{PUBLIC_DOMAIN}"))
}
