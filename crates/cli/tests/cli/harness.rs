use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use cdfsql_sim::{Instances, Model, Options, Project, Simulator, View};
use serde_json::Value;
use tempfile::TempDir;
use tokio_postgres::NoTls;

use crate::process::{Deadline, run_to_completion};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_cdfsql");

pub fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs `sql` on the server at `connection` and returns its single integer result.
pub fn query_integer(connection: &str, sql: &str) -> Result<i64, tokio_postgres::Error> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (client, connection) = tokio_postgres::connect(connection, NoTls).await?;
        tokio::spawn(connection);
        Ok(client.query_one(sql, &[]).await?.get(0))
    })
}

/// A temporary working directory and home directory, isolated from the user's settings.
pub struct Sandbox {
    directory: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { directory: TempDir::new().unwrap() }
    }

    /// With a `config.toml` for a project whose view `Pump` has this many rows.
    pub fn with_pumps(rows: usize) -> (Self, Simulator) {
        let project = Project::new()
            .with_model(Model::new("plant", "Plant", "v1").with_view(View::new("Pump", &[("flow", "int64")])))
            .with_instances(
                Instances::new_nodes("Pump", rows).with_space("site").with_field("flow", |i| i as i64),
            );
        let simulator = Simulator::start(project, Options::default()).unwrap();
        let sandbox = Self::new();
        sandbox.write_file("config.toml", simulator.format_config_toml());
        (sandbox, simulator)
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.get_path(name), contents).unwrap();
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn list_files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.directory.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn build_program_command(&self, program: &str) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let binary_directory = Path::new(PROGRAM).parent().unwrap().to_owned();
        let path =
            std::env::join_paths([binary_directory].into_iter().chain(std::env::split_paths(&inherited)))
                .unwrap();
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).env_clear().env("PATH", path);
        #[cfg(unix)]
        crate::process::reset_signal_dispositions(&mut command);
        command.env("CDFSQL_HOME", self.get_path("home"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.build_program_command(PROGRAM);
        command.args(arguments);
        command
    }

    pub fn run_cli(&self, arguments: &[&str]) -> ProcessOutput {
        run_to_completion(&mut self.build_command(arguments)).into()
    }

    pub fn run_with_stdin(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> ProcessOutput {
        let mut child = self.build_command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let _deadline = Deadline::new(&child);
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// A line for `sh`, in which `cdfsql` is the program under test.
    pub fn run_shell(&self, line: &str) -> ProcessOutput {
        let mut command = self.build_program_command("sh");
        // In its own process group, so that the deadline also ends the commands of the line.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        run_to_completion(command.args(["-c", line])).into()
    }

    pub fn spawn_cli(&self, arguments: &[&str]) -> RunningProcess {
        RunningProcess::spawn_command(&mut self.build_command(arguments))
    }
}

#[derive(Debug)]
pub struct ProcessOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for ProcessOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl ProcessOutput {
    /// Asserts exit code 0 and returns standard output.
    #[track_caller]
    pub fn assert_success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        &self.stdout
    }

    /// The rows of each result, in `--format json`.
    #[track_caller]
    pub fn parse_results(&self) -> Vec<Vec<Value>> {
        serde_json::Deserializer::from_str(self.assert_success()).into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn assert_failure(&self, code: i32, expected_message: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(expected_message),
            "expected {code}, {expected_message}: {self:#?}"
        );
    }
}

/// A process that is killed if the test ends before it does.
pub struct RunningProcess {
    child: Option<Child>,
    stdout: BufReader<ChildStdout>,
}

impl RunningProcess {
    pub fn spawn_command(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child: Some(child) }
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        let _deadline = Deadline::new(self.child.as_ref().unwrap());
        self.stdout.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{:?}", self.child.take().unwrap().wait_with_output());
        line.trim_end().to_owned()
    }

    pub fn read_address(&mut self) -> String {
        self.read_line().strip_prefix("listening on ").unwrap().to_owned()
    }

    pub fn stop_with_signal(mut self, signal: &str) -> ProcessOutput {
        let _deadline = Deadline::new(self.child.as_ref().unwrap());
        let kill = format!("kill -{signal} {}", self.child.as_ref().unwrap().id());
        assert!(run_to_completion(Command::new("sh").args(["-c", &kill])).status.success());
        self.child.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
