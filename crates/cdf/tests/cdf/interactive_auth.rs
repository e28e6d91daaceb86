//! Interactive OAuth flows, with a mock browser.

use std::path::Path;
use std::sync::Arc;

use cdfsql_cdf::{Client, Config, ErrorKind, ExposeSecret, LoginPrompt, SecretString, TokenCipher};
use cdfsql_sim::{Project, Simulator};
use parking_lot::Mutex;

use crate::simulator_fixture::SimulatorFixture;

type Prompts = Arc<Mutex<Vec<LoginPrompt>>>;

/// Reverses the text. The real cipher belongs to the store, and is tested through the command line.
struct MockCipher;

impl TokenCipher for MockCipher {
    fn encrypt_tokens(&self, _: &str, plaintext: &SecretString) -> std::io::Result<String> {
        Ok(plaintext.expose_secret().chars().rev().collect())
    }

    fn decrypt_tokens(&self, _: &str, ciphertext: &str) -> std::io::Result<SecretString> {
        Ok(ciphertext.chars().rev().collect::<String>().into())
    }
}

fn create_interactive_client(
    simulator: &Simulator,
    settings: &str,
    cache: &Path,
    prompts: &Prompts,
) -> Client {
    let toml = simulator.format_config_toml().replace("client_secret", "# client_secret") + settings;
    let prompts = Arc::clone(prompts);
    let prompt = move |prompt: &LoginPrompt| {
        prompts.lock().push(prompt.clone());
        if prompt.code.is_none() {
            tokio::spawn(run_mock_browser(prompt.url.clone()));
        }
    };
    let config = Config::from_toml(&toml)
        .unwrap()
        .with_token_cache(cache, Arc::new(MockCipher))
        .with_login_prompt(Arc::new(prompt));
    Client::new(config).unwrap()
}

/// Sends a request with a wrong `state` to the redirect URL, and then follows the provider's redirect.
async fn run_mock_browser(url: String) {
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let url = url::Url::parse(&url).unwrap();
    let (_, back) = url.query_pairs().find(|(name, _)| name == "redirect_uri").unwrap();
    assert_eq!(browser.get(format!("{back}/?code=stray&state=stale")).send().await.unwrap().status(), 404);
    browser.get(url).send().await.unwrap();
}

/// Starts a simulator and sends one request, which installs the TLS provider for the mock browser.
async fn start_simulator(options: &str) -> Simulator {
    let cdf = SimulatorFixture::start(&Project::new(), options);
    cdf.client.inspect_token().await.unwrap();
    cdf.simulator
}

#[tokio::test]
async fn tokens_are_cached_in_an_owner_only_file() {
    let simulator = start_simulator("pending_polls=0").await;
    let discovered = format!(
        "login_flow = 'Device-Code'\nprovider = 'other'\ndiscovery_url = '{}'",
        simulator.discovery_url()
    );
    let root_url = simulator.discovery_url().split("/.well-known").next().unwrap().to_owned();
    let root_discovery =
        format!("login_flow = 'device_code'\nprovider = 'other'\ndiscovery_url = '{root_url}/'");
    // The second authority serves its configuration only at the fallback URL.
    let [authority, fallback_authority] = [root_url.trim_end_matches("/v2.0"), &root_url]
        .map(|url| format!("login_flow = 'interactive'\nprovider = 'other'\nauthority_url = '{url}'"));
    for settings in [
        "login_flow = 'interactive'",
        "login_flow = 'device_code'",
        &discovered,
        &root_discovery,
        &authority,
        &fallback_authority,
    ] {
        let (home, prompts) = (tempfile::tempdir().unwrap(), Prompts::default());
        let cache = home.path().join("logins");
        for _ in 0..2 {
            assert!(
                !create_interactive_client(&simulator, settings, &cache, &prompts)
                    .list_data_models()
                    .await
                    .unwrap()
                    .is_empty()
            );
        }
        let [prompt] = prompts.lock().clone().try_into().unwrap();
        assert_eq!(prompt.code.is_none(), settings.contains("interactive"));

        let [file] = std::fs::read_dir(&cache)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        #[cfg(unix)]
        for (path, mode) in [(&cache, 0o700), (&file, 0o600)] {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, mode);
        }
        std::fs::write(file, "damaged").unwrap();
        create_interactive_client(&simulator, settings, &cache, &prompts).inspect_token().await.unwrap();
        assert_eq!(prompts.lock().len(), 2);
    }
}

#[tokio::test]
async fn expired_token_is_refreshed_without_a_prompt() {
    let simulator = start_simulator("token_lifetime_s=2").await;
    let (cache, prompts) = (tempfile::tempdir().unwrap(), Prompts::default());
    let check = async || {
        create_interactive_client(&simulator, "login_flow = 'interactive'", cache.path(), &prompts)
            .inspect_token()
            .await
            .unwrap()
    };
    check().await;
    tokio::time::sleep(std::time::Duration::from_millis(2100)).await;
    check().await;
    assert_eq!(prompts.lock().len(), 1);
}

#[tokio::test]
async fn denied_authorization_fails_after_one_prompt() {
    let simulator = start_simulator("decline_sign_in pending_polls=0").await;
    for settings in ["login_flow = 'interactive'", "login_flow = 'device_code'"] {
        let (cache, prompts) = (tempfile::tempdir().unwrap(), Prompts::default());
        let error = create_interactive_client(&simulator, settings, cache.path(), &prompts)
            .list_data_models()
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Authentication && error.to_string().contains("the login was refused"),
            "{error}"
        );
        assert_eq!((prompts.lock().len(), std::fs::read_dir(cache.path()).unwrap().count()), (1, 0));
    }
}
