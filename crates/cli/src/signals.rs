//! Termination signals, handled so that CDF requests are cancelled and temporary files removed.

use crate::error::{CliError, Result};

/// Registers handlers for SIGINT, SIGTERM and SIGHUP, and returns a future that resolves on the first.
#[cfg(unix)]
pub fn listen_for_shutdown() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    // With a SIGXFSZ handler, exceeding the file size limit fails the write instead of killing the process.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = (!is_sighup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    })
}

/// `nohup` sets SIGHUP to be ignored, which registering a handler would override.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_sighup_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes the current one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(windows)]
pub fn listen_for_shutdown() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

/// Awaits `future`, or drops it and returns an error when `cancellation` resolves.
pub async fn run_until_cancelled<T>(
    cancellation: impl Future,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        _ = cancellation => Err(CliError::from_interrupt()),
        result = future => result,
    }
}
