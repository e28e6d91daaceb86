//! `.plot`: the time series in a result, drawn in Braille characters of two by four dots.

use arrow::array::timezone::Tz;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use cdfsql_engine::Statement;
use cdfsql_format::ColumnFormatter;
use chrono::DateTime;
use nu_ansi_term::{Color, Style};

use crate::error::Result;
use crate::runner::Observer;
use crate::terminal;

const COLOURS: [Color; 6] =
    [Color::Cyan, Color::Yellow, Color::Green, Color::Magenta, Color::Red, Color::Blue];
/// A series with more points is downsampled. The limit far exceeds a terminal's resolution.
const MAX_POINTS: usize = 40_000;
/// The bit of each dot in a character, by column and row.
const DOTS: [[u8; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];

/// Milliseconds and a value.
type Point = (i64, f64);

/// The first time column against `value`, or else against each number. Text columns tell series apart.
#[derive(Default)]
pub struct Chart {
    series: Vec<(String, Vec<Point>)>,
    has_more_series: bool,
    zone: Option<Tz>,
    /// The next points belong to another result.
    is_closed: bool,
}

impl Observer for Chart {
    fn before_statement(&mut self, _statement: &Statement) -> Result<()> {
        self.is_closed = true;
        Ok(())
    }

    fn observe_batch(&mut self, batch: &RecordBatch) {
        // A result that cannot be plotted must not fail the statement.
        let _ = self.record_batch(batch);
    }
}

impl Chart {
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    fn record_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let fields = batch.schema_ref().fields();
        // The column with a preferred name, or else all of the kind.
        let select_columns = |names: &[&str], matches_type: fn(&DataType) -> bool| -> Vec<usize> {
            let candidates = (0..fields.len()).filter(|&index| matches_type(fields[index].data_type()));
            let preferred =
                names.iter().find_map(|name| candidates.clone().find(|&index| fields[index].name() == name));
            preferred.map_or_else(|| candidates.collect(), |index| vec![index])
        };
        let times =
            select_columns(&["timestamp"], |kind| matches!(kind, DataType::Timestamp(..) | DataType::Date32));
        let Some(times) = times.first().map(|&index| batch.column(index)) else { return Ok(()) };
        let zone = match times.data_type() {
            DataType::Timestamp(_, zone) => zone.clone(),
            _ => None,
        };
        let times =
            cast(&cast(times, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?, &DataType::Int64)?;
        let numbers = select_columns(&["value"], DataType::is_numeric);
        let labels = batch.project(&select_columns(&["instance_id", "external_id"], DataType::is_string))?;
        let mut labels = ColumnFormatter::from_batch(&labels)?;
        for &column in &numbers {
            let values = cast(batch.column(column), &DataType::Float64)?;
            let points = times.as_primitive::<Int64Type>().iter().zip(values.as_primitive::<Float64Type>());
            for (row, point) in points.enumerate() {
                let (Some(time), Some(value)) = (point.0, point.1.filter(|v| v.is_finite())) else {
                    continue;
                };
                let measure =
                    (numbers.len() > 1 || labels.is_empty()).then(|| fields[column].name().as_str());
                let label = labels
                    .iter_mut()
                    .filter_map(|cells| cells.format_value(row).ok().flatten())
                    .chain(measure);
                if self.is_closed || self.is_empty() {
                    *self =
                        Self { zone: zone.as_deref().and_then(|name| name.parse().ok()), ..Self::default() };
                }
                self.add_point(label.collect::<Vec<_>>().join(" "), (time, value));
            }
        }
        Ok(())
    }

    fn add_point(&mut self, label: String, point: Point) {
        let is_full = self.series.len() == COLOURS.len();
        match self.series.iter_mut().find(|(name, _)| *name == label) {
            Some((_, points)) => {
                points.push(point);
                if points.len() > MAX_POINTS {
                    downsample_points(points);
                }
            }
            None if is_full => self.has_more_series = true,
            None => self.series.push((label, vec![point])),
        }
    }

    /// Renders the chart for a terminal of `width` by `height`, leaving space for the prompt.
    pub fn render_chart(&mut self, width: usize, height: usize, has_colour: bool) -> String {
        self.series.iter_mut().for_each(|(_, points)| points.sort_by_key(|point| point.0));
        let points = || self.series.iter().flat_map(|(_, points)| points);
        let (start, end) = points().fold((i64::MAX, i64::MIN), |(a, b), p| (a.min(p.0), b.max(p.0)));
        let (low, high) = points().fold((f64::MAX, f64::MIN), |(a, b), p| (a.min(p.1), b.max(p.1)));
        let rows = height.saturating_sub(self.series.len() + 5).clamp(5, 17) | 1;
        let ticks = [(0, high), (rows / 2, low.midpoint(high)), (rows - 1, low)];
        let ticks = ticks.map(|(row, value)| (row, format_axis_number(value, high - low)));
        let margin = ticks.iter().map(|(_, text)| text.len()).max().unwrap_or(0);
        let columns = width.saturating_sub(margin + 3).max(10);

        let mut canvas = Canvas { cells: vec![vec![(0, 0); columns]; rows] };
        for (series, (_, points)) in self.series.iter().enumerate() {
            let to_coordinates = |&(time, value): &Point| {
                let x = normalize_value(time as f64, start as f64, end as f64) * (columns * 2 - 1) as f64;
                (x, (1.0 - normalize_value(value, low, high)) * (rows * 4 - 1) as f64)
            };
            for (from, to) in points.iter().take(1).chain(points).zip(points) {
                canvas.draw_line(to_coordinates(from), to_coordinates(to), series);
            }
        }

        let style = |series: usize| if has_colour { COLOURS[series].normal() } else { Style::new() };
        let mut lines = Vec::new();
        for (row, cells) in canvas.cells.iter().enumerate() {
            let tick_label = ticks.iter().find(|(index, _)| *index == row).map(|(_, text)| text.as_str());
            let dots = cells.iter().map(|&(dots, series)| match char::from_u32(0x2800 + u32::from(dots)) {
                Some(character) if dots != 0 => style(series).paint(character.to_string()).to_string(),
                _ => " ".to_owned(),
            });
            let (tick, dots) = (if tick_label.is_some() { '┤' } else { '│' }, dots.collect::<String>());
            lines.push(format!("{:>margin$} {tick}{}", tick_label.unwrap_or(""), dots.trim_end()));
        }
        lines.push(format!("{:margin$} └{}", "", "─".repeat(columns)));
        let (start, end) = (self.format_axis_time(start), self.format_axis_time(end));
        let rest = columns.saturating_sub(start.len() + 1);
        lines.push(format!("{:margin$}  {start} {end:>rest$}", ""));
        for (series, (label, _)) in self.series.iter().enumerate() {
            lines.push(format!(
                "{:margin$}  {} {}",
                "",
                style(series).paint("──"),
                terminal::escape_text(label)
            ));
        }
        if self.has_more_series {
            lines.push(format!("{:margin$}  (only the first {} series are drawn)", "", COLOURS.len()));
        }
        lines.join("\n")
    }

    fn format_axis_time(&self, milliseconds: i64) -> String {
        let instant = DateTime::from_timestamp_millis(milliseconds).unwrap_or_default();
        let local_time =
            self.zone.map_or(instant.naive_utc(), |zone| instant.with_timezone(&zone).naive_local());
        local_time.format("%Y-%m-%d %H:%M:%S").to_string()
    }
}

/// Keeps the minimum and maximum of each time bucket, which preserves spikes.
fn downsample_points(points: &mut Vec<Point>) {
    points.sort_by_key(|point| point.0);
    let (start, end) = (points[0].0 as f64, points[points.len() - 1].0 as f64);
    let get_bucket =
        |point: &Point| (normalize_value(point.0 as f64, start, end) * (MAX_POINTS / 8) as f64) as usize;
    let by_value = |a: &&Point, b: &&Point| a.1.total_cmp(&b.1);
    let extremes = (points.chunk_by(|a, b| get_bucket(a) == get_bucket(b)))
        .flat_map(|run| [run.iter().min_by(by_value), run.iter().max_by(by_value)]);
    *points = extremes.flatten().copied().collect();
}

/// Maps `value` from `low..=high` to `0..=1`. Returns 0.5 if the bounds are equal.
fn normalize_value(value: f64, low: f64, high: f64) -> f64 {
    if high > low { (value - low) / (high - low) } else { 0.5 }
}

/// Formats `value` with enough decimals to distinguish the ticks of an axis that spans `range`.
fn format_axis_number(value: f64, range: f64) -> String {
    let range = if range > 0.0 { range } else { value.abs().max(1.0) };
    match 2 - range.log10().floor().clamp(-20.0, 20.0) as i32 {
        decimals @ -9..=9 => format!("{value:.0$}", decimals.max(0) as usize),
        _ => format!("{value:.3e}"),
    }
}

struct Canvas {
    /// By row and column: the dots, and the series that drew there last.
    cells: Vec<Vec<(u8, usize)>>,
}

impl Canvas {
    fn draw_line(&mut self, from: (f64, f64), to: (f64, f64), series: usize) {
        let steps = (to.0 - from.0).abs().max((to.1 - from.1).abs()).ceil().max(1.0);
        for step in 0..=steps as usize {
            let interpolate =
                |from: f64, to: f64| (from + (to - from) * step as f64 / steps).round() as usize;
            let (x, y) = (interpolate(from.0, to.0), interpolate(from.1, to.1));
            if let Some(cell) = self.cells.get_mut(y / 4).and_then(|row| row.get_mut(x / 2)) {
                *cell = (cell.0 | DOTS[x % 2][y % 4], series);
            }
        }
    }
}
