//! With the feature `ui`, builds the workbench's page into `OUT_DIR/ui/dist`. The source tree is only read.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const MIN_NODE_VERSION: u32 = 26;
const LOCK_FILE: &str = "package-lock.json";
const SOURCES: [&str; 6] =
    ["src", "index.html", "package.json", LOCK_FILE, "tsconfig.json", "vite.config.ts"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_UI").is_some()
        && let Err(error) = build_page()
    {
        println!("cargo::error=cannot build the workbench: {error}");
        println!("cargo::error=to build cdfsql without the workbench, pass --no-default-features");
    }
}

fn build_page() -> io::Result<()> {
    check_node_version()?;
    let source_directory = Path::new("../../ui");
    let build_directory = PathBuf::from(env::var("OUT_DIR").map_err(io::Error::other)?).join("ui");
    fs::create_dir_all(&build_directory)?;
    for name in SOURCES {
        println!("cargo::rerun-if-changed={}", source_directory.join(name).display());
        replace_with_copy(&source_directory.join(name), &build_directory.join(name))?;
    }
    let lock = fs::read(build_directory.join(LOCK_FILE))?;
    let installed_lock_path = build_directory.join("node_modules").join(LOCK_FILE);
    if !fs::read(&installed_lock_path).is_ok_and(|installed_lock| installed_lock == lock) {
        run_npm(
            &build_directory,
            &["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--prefer-offline"],
        )?;
        fs::write(installed_lock_path, lock)?;
    }
    run_npm(&build_directory, &["run", "build"])
}

fn check_node_version() -> io::Result<()> {
    let output = Command::new("node").arg("--version").output().map(|output| output.stdout);
    let version = String::from_utf8(output.unwrap_or_default()).unwrap_or_default();
    let major_version = version.trim_start_matches('v').split('.').next().and_then(|text| text.parse().ok());
    if major_version >= Some(MIN_NODE_VERSION) {
        return Ok(());
    }
    let found = if version.is_empty() { "none" } else { version.trim() };
    Err(io::Error::other(format!("it needs Node.js {MIN_NODE_VERSION} or later, and PATH has {found}")))
}

fn replace_with_copy(source: &Path, target: &Path) -> io::Result<()> {
    if !source.is_dir() {
        return fs::write(target, fs::read(source)?);
    }
    if target.exists() {
        fs::remove_dir_all(target)?;
    }
    fs::create_dir(target)?;
    fs::read_dir(source)?.try_for_each(|entry| {
        let name = entry?.file_name();
        replace_with_copy(&source.join(&name), &target.join(&name))
    })
}

fn run_npm(directory: &Path, arguments: &[&str]) -> io::Result<()> {
    let command = format!("npm {}", arguments.join(" "));
    let output = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" })
        .args(arguments)
        .current_dir(directory)
        .env_remove("NODE_ENV")
        .output()
        .map_err(|error| io::Error::other(format!("cannot start `{command}`: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    Err(io::Error::other(format!("`{command}` failed with {}", output.status)))
}
