//! Statement metrics: a progress line that is redrawn during execution, and a summary afterwards.

use std::io::{IsTerminal, Write, stderr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cdfsql_cdf::{ReadMetrics, ReadMetricsSnapshot};
use indicatif::HumanBytes;
use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior};

use crate::terminal::{self, format_count};

/// Quicker statements show no progress line.
const INITIAL_DELAY: Duration = Duration::from_millis(400);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Not a progress bar of indicatif's: those fill their line, so the `^C` that a terminal echoes lands on the
/// next one, and the bar is left behind.
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(PartialEq)]
enum LineState {
    Unused,
    Drawn,
    Closed,
}

fn get_initial_line_state() -> LineState {
    if stderr().is_terminal() { LineState::Unused } else { LineState::Closed }
}

/// A progress line that is drawn only on a terminal and erased on drop.
pub struct Progress {
    line: Arc<Mutex<LineState>>,
    started: Instant,
    redraws: Interval,
    metrics: ReadMetrics,
}

impl Progress {
    pub fn start_timer() -> Self {
        let started = Instant::now();
        let mut redraws = tokio::time::interval_at((started + INITIAL_DELAY).into(), REDRAW_INTERVAL);
        redraws.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let line = Arc::new(Mutex::new(get_initial_line_state()));
        Self { line, started, redraws, metrics: ReadMetrics::default() }
    }

    pub fn set_metrics(&mut self, metrics: ReadMetrics) {
        self.metrics = metrics;
    }

    /// Returns a function that erases and closes the line, callable from any thread.
    pub fn create_eraser(&self) -> impl Fn() + Send + use<> {
        let line = self.line.clone();
        move || {
            if std::mem::replace(&mut *line.lock(), LineState::Closed) == LineState::Drawn {
                let _ = stderr().write_all(CLEAR_LINE.as_bytes());
            }
        }
    }

    /// Allows the line to be drawn again, after the rows that closed it have been written.
    pub fn reopen_line(&self) {
        self.create_eraser()();
        *self.line.lock() = get_initial_line_state();
    }

    pub async fn display_during<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        loop {
            tokio::select! {
                biased;
                _ = self.redraws.tick() => self.redraw_line(),
                output = &mut future => return output,
            }
        }
    }

    fn redraw_line(&self) {
        let mut line = self.line.lock();
        if *line != LineState::Closed {
            let max_width =
                terminal::get_size().map_or(usize::MAX, |(width, _)| width.saturating_sub("^C ".len()));
            let text: String = format!("{}, {}", self.format_metrics(), self.format_time())
                .chars()
                .take(max_width)
                .collect();
            let _ = stderr().write_all(format!("{CLEAR_LINE}{text}").as_bytes());
            *line = LineState::Drawn;
        }
    }

    pub fn format_metrics(&self) -> String {
        let ReadMetricsSnapshot { requests, rows, bytes, retries, throttled, .. } =
            self.metrics.take_snapshot();
        let mut parts = vec![format_count(requests, "request"), format_count(rows, "row") + " fetched"];
        parts.push(HumanBytes(bytes).to_string());
        if retries > 0 {
            parts.push(format!("{retries} retried"));
        }
        if !throttled.is_zero() {
            parts.push(format!("{:.3} s throttled", throttled.as_secs_f64()));
        }
        parts.join(", ")
    }

    pub fn format_time(&self) -> String {
        format!("{:.3} s", self.started.elapsed().as_secs_f64())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.create_eraser()();
    }
}
