//! Drawing `ringway top`. It uses the terminal's own sixteen colours, so it suits a light theme and a dark one.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, LineGauge, Padding, Paragraph, Row, Table};

use super::model::{Load, Model, Node, Resize, Trend};
use crate::cli::hotkeys::{By, HotKey, bytes, grouped, percent};
use crate::web::text::printable;

const NODE_COLOURS: [Color; 6] =
    [Color::LightBlue, Color::Cyan, Color::Magenta, Color::Yellow, Color::Green, Color::LightMagenta];
/// Below this width the lesser columns give way to the names.
const ROOMY: u16 = 110;

pub fn draw(frame: &mut Frame, model: &Model) {
    let area = frame.area();
    let node_rows = model.nodes.len().min(usize::from(area.height / 3)) as u16;
    let (failed, resizing) = (model.failure.is_some(), model.resize.state != "idle");
    let rows = [Length(1), Length(failed.into()), Length(resizing.into()), Length(node_rows + 3), Fill(1), Length(1)];
    let [summary, failure, resize, nodes, keys, help] = Layout::vertical(rows).areas(area);

    frame.render_widget(summary_line(model), summary);
    frame.render_widget(Line::from(format!(" {}", safe(model.failure.as_deref().unwrap_or_default()))).red(), failure);
    frame.render_widget(gauge(&model.resize), resize);
    draw_nodes(frame, model, nodes);
    draw_keys(frame, model, keys);
    let reach = if model.ranking.all { "this proxy" } else { "all proxies" };
    let hints = [("q", "quit"), ("s", "sort"), ("a", reach), ("p", if model.is_paused { "resume" } else { "pause" })];
    let hints = hints.into_iter().flat_map(|(key, action)| [format!(" {key} ").bold(), format!("{action}  ").dim()]);
    frame.render_widget(Line::from_iter(hints), help);
    if failed {
        frame.buffer_mut().set_style(nodes.union(keys), Style::new().dim());
    }
}

fn summary_line(model: &Model) -> Line<'static> {
    let (down, all) = (model.nodes.iter().filter(|(node, _)| node.status != "up").count(), model.nodes.len());
    let health = match down {
        _ if model.is_paused => "● paused".yellow(),
        _ if model.failure.is_some() => "● no answer, trying again".red(),
        0 => format!("● {all} of {all} nodes up").green(),
        _ => format!("● {down} of {all} nodes down").red(),
    };
    let about = format!("  {} · epoch {}", safe(&model.address), model.resize.epoch);
    Line::from_iter([" ringway  ".bold(), health.bold(), about.dim()])
}

fn gauge(resize: &Resize) -> LineGauge<'static> {
    let Resize { state, change, keys_copied, keys_total, .. } = resize;
    let is_copying = state == "copying";
    let state = if resize.outcome.as_deref() == Some("undone") { "undoing" } else { state };
    let left = resize.eta_ms.filter(|_| is_copying).map(|eta| format!(", {} s left", eta.div_ceil(1000)));
    let label = format!(
        " {}: {state}, {} of about {} keys{}",
        change.as_deref().unwrap_or_default(),
        grouped(*keys_copied),
        grouped(*keys_total),
        left.unwrap_or_default()
    );
    let ratio = if is_copying { (*keys_copied as f64 / (*keys_total).max(1) as f64).min(0.99) } else { 1.0 };
    let gauge = LineGauge::default().label(safe(&label)).ratio(ratio).filled_symbol("━");
    gauge.filled_style(Color::LightBlue).unfilled_style(Style::new().dim())
}

fn draw_nodes(frame: &mut Frame, model: &Model, area: Rect) {
    let loads = || model.nodes.iter().filter_map(|(_, load)| load.as_ref());
    let total = loads().fold(0, |sum: u64, load| sum.saturating_add(load.requests));
    let top = loads().flat_map(|load| &load.trend).copied().max().unwrap_or_default();
    let (is_roomy, trend_width) = (area.width >= ROOMY, trend_width(area));
    let row = |(node, load): &(Node, Option<Load>)| {
        let (name, load) = (safe(&node.name), load.as_ref());
        let figure = |text: Option<String>| right(text.unwrap_or_else(|| "-".to_owned()));
        let colour = colour(model, &name);
        Row::new([
            name.fg(colour).bold().into(),
            safe(&node.status).fg(if node.status == "up" { Color::Green } else { Color::Red }).into(),
            node.error.as_deref().map_or_else(|| safe(&node.address).dim(), |error| safe(error).red()).into(),
            right(percent(node.share, 1.0)),
            figure(load.map(|load| percent(load.requests as f64, total as f64))),
            figure(load.map(|load| grouped(load.errors))),
            figure(load.and_then(|load| load.mean_latency_us).map(latency)),
            figure(load.map(|load| grouped(load.requests))).bold(),
            right(load.map(|load| sparkline(&load.trend, top, trend_width)).unwrap_or_default()).fg(colour),
        ])
    };
    let heading = heading(["NODE", "", "ADDRESS", "RING", "LOAD", "ERR/S", "LATENCY", "REQ/S", ""], 3..8);
    let widths = [name_width(model), 4, 0, 4, 4, if is_roomy { 6 } else { 0 }, 8, 9, trend_width];
    let mut widths = widths.map(Length);
    widths[2] = Fill(1);
    // The nodes that are down come first, since a short terminal may not have room for all.
    let mut nodes: Vec<_> = model.nodes.iter().collect();
    nodes.sort_by_key(|(node, _)| node.status == "up");
    let block = panel(format!("Nodes · {} requests/s", grouped(total)));
    frame.render_widget(Table::new(nodes.into_iter().map(row), widths).header(heading).block(block), area);
}

fn draw_keys(frame: &mut Frame, model: &Model, area: Rect) {
    let order = match model.ranking.by {
        By::Rate => "rate",
        By::Bytes => "bytes",
        By::LongTerm => "long-term count",
    };
    let block = panel(format!("Hottest keys · by {order}{}", if model.ranking.all { " · all proxies" } else { "" }));
    if model.keys.is_empty() {
        let text = Line::from("No key has been used lately, or hotkeys.track is off.").dim();
        return frame.render_widget(Paragraph::new(vec![Line::default(), text]).centered().block(block), area);
    }
    let (is_roomy, trend_width) = (area.width >= ROOMY, trend_width(area));
    let row = |(key, trend): &(HotKey, Trend)| {
        let (node, heat) = (key.node(), if key.hot { Style::new().light_red().bold() } else { Style::new() });
        let colour = colour(model, &node);
        let db = if key.db == 0 { String::new() } else { format!(" db {}", key.db) };
        let state = match (key.clamped, key.cached) {
            (1.., _) => Style::new().yellow(),
            (_, 1..) => Style::new().green(),
            _ if key.hot => heat,
            _ => Style::new().dim(),
        };
        // Only a hot key's trend reaches the top of its row.
        let top = trend.iter().copied().max().unwrap_or_default().saturating_mul(if key.hot { 1 } else { 3 });
        Row::new([
            Line::from_iter([Span::styled(key.name(), heat), db.dim()]),
            Line::styled(key.state(), state),
            node.fg(colour).into(),
            right(key.write_share()).dim(),
            right(bytes(key.bytes_per_second)).dim(),
            right(grouped(key.per_second)).patch_style(heat).bold(),
            right(sparkline(trend, top, trend_width)).fg(heat.fg.unwrap_or(colour)),
        ])
    };
    let heading = heading(["KEY", "STATE", "NODE", "WRITES", "BYTES/S", "PER SEC", ""], 3..6);
    let states = model.keys.iter().map(|(key, _)| key.state().len()).max().unwrap_or_default().clamp(5, 32) as u16;
    let bytes = if is_roomy || model.ranking.by == By::Bytes { 10 } else { 0 };
    let mut widths = [0, states, name_width(model), if is_roomy { 6 } else { 0 }, bytes, 9, trend_width].map(Length);
    widths[0] = Fill(1);
    frame.render_widget(Table::new(model.keys.iter().map(row), widths).header(heading).block(block), area);
}

fn panel(title: String) -> Block<'static> {
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(Color::DarkGray);
    block.padding(Padding::horizontal(1)).title(format!(" {title} ").fg(Color::Reset).bold())
}

fn heading<const N: usize>(titles: [&'static str; N], numbers: std::ops::Range<usize>) -> Row<'static> {
    let cell = |(column, title)| if numbers.contains(&column) { right(title) } else { Line::from(title) };
    Row::new(titles.into_iter().enumerate().map(cell)).dim()
}

fn right(text: impl Into<Line<'static>>) -> Line<'static> {
    text.into().right_aligned()
}

fn safe(text: &str) -> String {
    printable(text.as_bytes())
}

fn colour(model: &Model, name: &str) -> Color {
    let index = model.nodes.iter().position(|(node, _)| node.name == name);
    index.map_or(Color::Reset, |index| NODE_COLOURS[index % NODE_COLOURS.len()])
}

fn name_width(model: &Model) -> u16 {
    model.nodes.iter().map(|(node, _)| Span::raw(safe(&node.name)).width()).max().unwrap_or_default().clamp(4, 21)
        as u16
        + 1
}

fn trend_width(area: Rect) -> u16 {
    (area.width.saturating_sub(50) / 3).min(60)
}

/// The latest `width` rates, as bars that reach their full height at `top`.
fn sparkline(trend: &Trend, top: u64, width: u16) -> String {
    // The full block is left out, or it would run into the row above.
    const BARS: [char; 8] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let bar = |&rate: &u64| BARS[((7.0 * rate as f64 / top.max(1) as f64).ceil() as usize).min(7)];
    trend.iter().skip(trend.len().saturating_sub(width.into())).map(bar).collect()
}

fn latency(micros: u64) -> String {
    if micros < 1000 { format!("{micros} µs") } else { format!("{:.1} ms", micros as f64 / 1e3) }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::{from_value, json};

    use super::*;
    use crate::cli::top::model::Reading;

    /// Two readings, two seconds apart, in the middle of a resize.
    fn model() -> Model {
        let (mut model, start) = (Model::new("redis://proxy:6380".into(), Default::default()), Instant::now());
        for step in [1, 2] {
            let node = json!({"name": "a", "status": "up", "share": 1, "requests": 3000 * step, "total_latency_us": 750_000 * step});
            let resize = json!({"state": "copying", "change": "add b", "keys_copied": 1200, "keys_total": 1000});
            model.update(Ok(Reading {
                at: start + Duration::from_secs(2 * step),
                keys: from_value(json!([{"key": "商品", "node": "a", "hot": 1, "per_second": 700 * step}])).unwrap(),
                nodes: from_value(json!([node])).unwrap(),
                resize: from_value(resize).unwrap(),
            }));
        }
        model
    }

    fn screen(model: &Model, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, model)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn rates_latencies_and_trends_come_from_successive_readings() {
        let screen = screen(&model(), 80, 24);
        for expected in ["1,500 requests/s", "250 µs", "▄▇", "add b: copying, 1,200 of about 1,000 keys"] {
            assert!(screen.contains(expected), "{expected}:\n{screen}");
        }
    }

    #[test]
    fn a_terminal_of_any_size_gets_the_summary_if_it_has_room() {
        let model = model();
        for (width, height) in [1, 5, 40, 300].into_iter().flat_map(|width| [0, 1, 4, 24].map(|height| (width, height)))
        {
            let screen = screen(&model, width, height);
            assert!(screen.contains("ringway") || width < 40 || height < 24, "{screen}");
        }
    }
}
