//! The examples in README.md and docs/.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use cdfsql_cdf::Config;
use cdfsql_sim::{Options, Project, Simulator};

use crate::harness::{RunningProcess, Sandbox, get_repository_root};

const MODEL: &str = r#"{"space": "plant", "externalId": "Plant", "version": "1", "views": []}"#;

fn read_pages() -> impl Iterator<Item = (String, String)> {
    let docs = fs::read_dir(get_repository_root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    docs.filter(|path| path.extension() == Some("md".as_ref()))
        .chain([get_repository_root().join("README.md")])
        .map(read)
}

fn extract_code_blocks(page: &str, language: &str) -> Vec<String> {
    let mut lines = page.lines().map(str::trim_start);
    let mut blocks = Vec::new();
    while lines.any(|line| line.strip_prefix("```") == Some(language)) {
        blocks.push(lines.by_ref().take_while(|line| *line != "```").collect::<Vec<_>>().join("\n"));
    }
    blocks
}

/// Returns the commands that start with `cdfsql`, including continuation lines after `\` or in quotes.
fn extract_commands(block: &str) -> Vec<String> {
    let mut lines = block.lines().map(|line| line.trim_start_matches("$ "));
    let mut commands = Vec::new();
    while let Some(first) = lines.find(|line| line.starts_with("cdfsql ")) {
        let mut command = first.to_owned();
        while command.ends_with('\\') || command.matches('"').count() % 2 == 1 {
            command = format!("{command}\n{}", lines.next().expect("an unfinished command"));
        }
        commands.push(command);
    }
    commands
}

/// A block of the language `output` must be part of what the page's statements print.
#[test]
fn every_sql_example_runs() {
    let mut count = 0;
    for (name, page) in read_pages() {
        let sql = extract_code_blocks(&page, "sql");
        if !sql.is_empty() {
            let output =
                Sandbox::new().run_with_stdin(sql.join("\n;\n"), &["demo", "--format", "table", "-f", "-"]);
            assert_eq!(output.code, Some(0), "{name}\n{}", output.stderr);
            let printed = output.stdout.lines().map(str::trim).collect::<Vec<_>>().join("\n");
            for expected in extract_code_blocks(&page, "output") {
                assert!(printed.contains(&expected), "{name}: expected\n{expected}\nin\n{printed}");
            }
        }
        count += sql.len();
    }
    assert!(count > 10);
}

/// The commands of a page run in order, in a directory that contains the files that they reference.
#[test]
fn every_command_runs() {
    let simulator = Simulator::start(Project::new_demo(1.0), Options::default()).unwrap();
    let mut count = 0;
    for (name, page) in read_pages() {
        let sandbox = Sandbox::new();
        sandbox.write_file("config.toml", simulator.format_config_toml());
        sandbox.write_file("plant.toml", simulator.format_config_toml());
        sandbox.write_file("my-model.json", MODEL);
        sandbox.write_file("typed", "what a person would type");
        let mut services = Vec::new();
        for command in [extract_code_blocks(&page, "sh"), extract_code_blocks(&page, "console")]
            .concat()
            .iter()
            .flat_map(|b| extract_commands(b))
        {
            count += 1;
            // The default port may be in use.
            let line = command.replace("cdfsql serve", "cdfsql serve --listen 127.0.0.1:0");
            if line.starts_with("cdfsql ui") || line.contains("--ui") {
                // The browser tests run these. Here they would open the developer's browser.
                continue;
            }
            if line.starts_with("cdfsql sim") || line.contains("cdfsql serve") || line.contains("--serve") {
                let mut service = RunningProcess::spawn_command(
                    sandbox.build_program_command("sh").args(["-c", &format!("exec {line}")]),
                );
                assert!(service.read_address().starts_with("127.0.0.1:"), "{name}: {command}");
                services.push(service);
            } else {
                let output = sandbox.run_shell(&format!("exec < typed; {line}"));
                assert_eq!(output.code, Some(0), "{name}: {command}\n{}", output.stderr);
            }
        }
    }
    assert!(count > 15);
}

#[test]
fn every_config_example_is_a_complete_connection() {
    let examples: Vec<_> = read_pages().flat_map(|(_, page)| extract_code_blocks(&page, "toml")).collect();
    let projects = examples.iter().map(|text| Config::from_toml(text).unwrap().project().to_owned());
    assert_eq!(projects.collect::<HashSet<_>>(), HashSet::from(["my-project".to_owned()]));
}
