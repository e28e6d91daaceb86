use std::collections::BTreeMap;

use crate::{Config, Error, ErrorKind, ExposeSecret};
use proptest::prelude::*;

use crate::test_support::build_proptest_config;

const SECRET: &str = "s3cr$t~Value.x";
const TOML: &str = "[cognite]\nproject = \"plant\"\ncdf_cluster = \"westeurope-1\"\ntenant_id = \"tenant\"\n\
                    client_id = \"client\"\nclient_secret = \"s3cr$t~Value.x\"\n";
const DOTENV: &str = "CDF_PROJECT=plant\nCDF_CLUSTER=westeurope-1\nIDP_TENANT_ID=tenant\nIDP_CLIENT_ID=client\n\
                      IDP_CLIENT_SECRET=s3cr$t~Value.x\n";

fn discover_config(files: &[(&str, &[u8])], variables: &[(&str, &str)]) -> Result<Option<Config>, Error> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    Config::discover_in(
        None,
        directory.path(),
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
    )
}

fn get_exposed_keys(config: &Config) -> BTreeMap<String, String> {
    config.to_keys().into_iter().map(|(key, value)| (key, value.expose_secret().to_owned())).collect()
}

fn encode_utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn encoding_and_formatting_variants_parse_identically() {
    let expected = get_exposed_keys(&Config::from_toml(TOML).unwrap());
    assert_eq!(expected["client_secret"], SECRET);
    let edited_toml = [
        TOML.replace("[cognite]", "# mine\n[other]\nx = 1\n[Cognite] # here").replace("project", "  PROJECT"),
        TOML.replace("\"plant\"", "' plant ' # test").replace("client_id", "Client-Id"),
    ];
    let edited_dotenv = [
        DOTENV.replace('=', " = \"").replace('\n', "\"  \n"),
        DOTENV.replace('=', "='").replace('\n', "' # note\n\n"),
        DOTENV.replace("CDF_", "export cdf_"),
        format!("OTHER='\n[1, 2]\n'\n[development]\n{DOTENV}"),
        format!("OTHER=two words\nDIR=C:\\Users\nCDF_URL=\nT=tenant\n{}", DOTENV.replace("=tenant", "=${T}")),
    ];
    for (name, clean, edited) in
        [("config.toml", TOML, edited_toml.as_slice()), (".env", DOTENV, &edited_dotenv)]
    {
        let windows = clean.replace('\n', "\r\n");
        let mut files = vec![encode_utf16(&windows, u16::to_le_bytes), encode_utf16(clean, u16::to_be_bytes)];
        let texts = [format!("\u{feff}{clean}"), clean.trim_end().to_owned(), windows];
        files.extend(texts.iter().chain(edited).map(|text| text.clone().into_bytes()));
        for bytes in files {
            let config = discover_config(&[(name, &bytes)], &[]).unwrap().unwrap();
            assert_eq!(get_exposed_keys(&config), expected, "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn a_cluster_may_be_a_name_a_host_or_a_url() {
    for cluster in
        ["WestEurope-1", "westeurope-1.cognitedata.com", "https://westeurope-1.cognitedata.com/api/v1/"]
    {
        let config = Config::from_toml(&TOML.replace("westeurope-1", cluster)).unwrap();
        assert_eq!(config.base_url(), "https://westeurope-1.cognitedata.com");
        assert_eq!(config.project_key(), "westeurope-1.cognitedata.com/plant");
    }
}

#[test]
fn sources_are_tried_in_order() {
    let (toml, dotenv, named) =
        (TOML.replace("plant", "toml"), DOTENV.replace("plant", "dotenv"), TOML.replace("plant", "named"));
    let files =
        [("config.toml", toml.as_bytes()), (".env", dotenv.as_bytes()), ("other.toml", named.as_bytes())];
    let project = |files, variables| {
        discover_config(files, variables).unwrap().map(|config| config.project().to_owned())
    };
    assert_eq!(
        project(&files, &[("CDFSQL_CONFIG", "other.toml"), ("CDF_PROJECT", "variable")]).unwrap(),
        "named"
    );
    assert_eq!(project(&files, &[("CDF_PROJECT", "variable")]).unwrap(), "variable");
    assert_eq!(project(&files, &[]).unwrap(), "dotenv");
    assert_eq!(project(&files[..1], &[("PROVIDER", "of something else")]).unwrap(), "toml");
    assert_eq!(project(&[], &[("HOME", "/")]), None);
}

#[test]
fn parent_dotenv_is_the_last_source() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("modules");
    std::fs::create_dir(&directory).unwrap();
    let discover_project = || {
        Config::discover_in(None, &directory, BTreeMap::new())
            .unwrap()
            .map(|config| config.project().to_owned())
    };
    std::fs::write(parent.path().join(".env"), DOTENV).unwrap();
    assert_eq!(discover_project().unwrap(), "plant");
    #[cfg(unix)]
    for (mode, is_found) in [(0o1777, false), (0o755, true)] {
        std::fs::set_permissions(parent.path(), std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
        assert_eq!(discover_project().is_some(), is_found);
    }
    std::fs::write(directory.join("config.toml"), TOML.replace("plant", "toml")).unwrap();
    assert_eq!(discover_project().unwrap(), "toml");
}

#[test]
fn file_name_selects_the_parser() {
    let read_file =
        |name: &str, text: &str| discover_config(&[(name, text.as_bytes())], &[("CDFSQL_CONFIG", name)]);
    for name in [".env", "prod.ENV", ".env.local", ".env-test"] {
        assert!(read_file(name, DOTENV).is_ok() && read_file(name, TOML).is_err(), "{name}");
    }
    for name in ["config.toml", "env.toml", "cognite"] {
        assert!(read_file(name, TOML).is_ok() && read_file(name, DOTENV).is_err(), "{name}");
    }
    assert!(read_file("cognite", DOTENV).unwrap_err().to_string().contains("name it NAME.env"));
}

#[test]
fn toolkit_dotenv_may_have_unquoted_spaces_and_defaults() {
    let text = DOTENV.replace("=plant", "=${PROJECT:-fallback}") + "IDP_SCOPES=openid profile";
    for (variables, project) in [([("OTHER", "x")], "fallback"), ([("PROJECT", "given")], "given")] {
        let keys =
            get_exposed_keys(&discover_config(&[(".env", text.as_bytes())], &variables).unwrap().unwrap());
        assert_eq!((keys["project"].as_str(), keys["scopes"].as_str()), (project, "openid profile"));
    }
}

#[test]
fn keys_round_trip() {
    let config =
        Config::from_toml(&format!("{TOML}scopes = ['a', 'b']\ntimeout = 2.5\nunrelated = 1")).unwrap();
    let rebuilt = Config::from_keys(config.to_keys()).unwrap();
    assert_eq!(get_exposed_keys(&rebuilt), get_exposed_keys(&config));
    assert_eq!(get_exposed_keys(&rebuilt)["scopes"], "a,b");
    assert!(!get_exposed_keys(&rebuilt).contains_key("unrelated"));
    assert!(!format!("{config:?}").contains(SECRET));
}

#[test]
fn errors_name_the_cause_and_omit_secrets() {
    let cases = [
        ("config.toml", TOML.replace("x\"", "x"), "line 6 is not valid TOML"),
        ("config.toml", TOML.replace("\"s3", "s3").replace("x\"", "x"), "line 6 is not valid TOML"),
        ("config.toml", TOML.replace("[cognite]", ""), "no [cognite] table"),
        (
            "config.toml",
            TOML.replace("client_secret", "client_secrets"),
            "is 'client_secrets' meant to be client_secret",
        ),
        ("config.toml", TOML.replace("tenant_id", "#"), "IDP_TENANT_ID"),
        ("config.toml", TOML.replace("\"plant\"", "\"<your project>\""), "placeholder"),
        ("config.toml", TOML.replace("westeurope-1", "elsewhere.example"), "any other address as base_url"),
        (
            "config.toml",
            format!("{TOML}base_url = 'http://cdf.example'"),
            "base_url must begin with https://",
        ),
        (
            "config.toml",
            format!("{TOML}token_url = 'http://127.0.0.1.example/token'"),
            "token_url must begin with https://",
        ),
        (
            "config.toml",
            format!("{TOML}base_url = 'https://me:{SECRET}@cdf.example'"),
            "user name or password",
        ),
        ("config.toml", format!("{TOML}login_flow = '{SECRET}'"), "login_flow must be"),
        ("config.toml", format!("{TOML}timeout = -1"), "timeout must be a number of seconds"),
        (".env", DOTENV.replace("=s3", "='s3").replace("Value.x", "Value.x' y"), "line 5 cannot be read"),
        (".env", DOTENV.replace("IDP_CLIENT_ID=client", "LOGIN_FLOW=device_code"), "add IDP_CLIENT_ID="),
        (".env", format!("{DOTENV}LOGIN_FLOW=session"), "set LOGIN_FLOW=client_credentials"),
        (".env", DOTENV.replace("=client", "=\"client"), "line 4 cannot be read"),
        (".env", DOTENV.replace("CDF_PROJECT=plant", ""), "CDF_PROJECT"),
        (".env", DOTENV.replace('\n', "\r"), "lone carriage return"),
        ("config.toml", TOML.replace('\n', "\r"), "lone carriage return"),
    ];
    for (name, text, expected) in cases {
        let error = discover_config(&[(name, text.as_bytes())], &[]).unwrap_err();
        let message = format!("{error} {}", error.hint().unwrap_or_default());
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(message.contains(expected) && !message.contains("Value"), "{message}");
    }
    let error = discover_config(&[("config.toml", b"# bl\xe5\n")], &[]).unwrap_err();
    assert_eq!(error.hint(), Some("save the file as UTF-8"));
}

proptest! {
    #![proptest_config(build_proptest_config(200))]

    #[test]
    fn corrupt_file_never_panics_or_leaks_the_secret(at in 0..100usize, damage in "[\"'#$\\\\{}= \n\ré]{1,4}") {
        for (name, text) in [("config.toml", TOML), (".env", DOTENV)] {
            let damaged = format!("{}{damage}{}", &text[..at], &text[at..]);
            if let Err(error) = discover_config(&[(name, damaged.as_bytes())], &[]) {
                let message = format!("{error:?}");
                prop_assert!(!message.contains("Value"), "{}", message);
            }
        }
    }
}
