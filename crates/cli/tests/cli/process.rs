//! Deadlines and signal dispositions for the tests' child processes.

use std::process::{Child, Command, Output};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Long enough for the slowest command on a loaded machine.
const CHILD_TIMEOUT: Duration = Duration::from_secs(300);

/// Kills a child, and the process group that it leads, unless it is dropped within the timeout.
pub struct Deadline {
    _cancel: Sender<()>,
}

impl Deadline {
    pub fn new(child: &Child) -> Self {
        Self::with_timeout(child, CHILD_TIMEOUT)
    }

    fn with_timeout(child: &Child, timeout: Duration) -> Self {
        let process_id = child.id();
        let (cancel, cancelled) = mpsc::channel();
        std::thread::spawn(move || {
            if cancelled.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                eprintln!("killing child process {process_id}: timeout of {timeout:?} exceeded");
                kill_process_tree(process_id);
            }
        });
        Self { _cancel: cancel }
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library cannot signal a child from another thread")]
fn kill_process_tree(process_id: u32) {
    for target in [-(process_id as libc::pid_t), process_id as libc::pid_t] {
        // SAFETY: `kill` takes no pointers. The child has not been reaped, so the id is still its own.
        unsafe { libc::kill(target, libc::SIGKILL) };
    }
}

#[cfg(not(unix))]
fn kill_process_tree(process_id: u32) {
    let _ = Command::new("taskkill").args(["/F", "/T", "/PID", &process_id.to_string()]).status();
}

/// Runs `command` under a [`Deadline`], and returns the output of the streams that it pipes.
pub fn run_to_completion(command: &mut Command) -> Output {
    let child = command.spawn().unwrap();
    let _deadline = Deadline::new(&child);
    child.wait_with_output().unwrap()
}

/// Restores the default dispositions, which `nohup` and background jobs pass on as ignored.
#[cfg(unix)]
#[allow(unsafe_code, reason = "dispositions can be reset only between fork and exec")]
pub fn reset_signal_dispositions(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: the closure calls only `signal`, which is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        });
    }
}

#[cfg(unix)]
#[test]
fn deadline_kills_a_child_that_does_not_exit() {
    let mut child = Command::new("sleep").arg("60").spawn().unwrap();
    let _deadline = Deadline::with_timeout(&child, Duration::from_millis(10));
    assert_eq!(child.wait().unwrap().code(), None);
}
