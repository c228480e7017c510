//! Drawing `ringway top`. It leans on the terminal's own sixteen colours, so it suits a light theme and a dark one.

use std::time::UNIX_EPOCH;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, LineGauge, Padding, Paragraph, Row, Table};

use super::model::{Load, Model, Node, Resize, Trend};
use super::{attention, names};
use crate::cli::hotkeys::{By, HotKey, bytes, grouped, percent};
use crate::text::printable;

const NODE_COLOURS: [Color; 6] =
    [Color::LightBlue, Color::Cyan, Color::Magenta, Color::Yellow, Color::Green, Color::LightMagenta];
/// Of the 256, for further nodes: neither red nor grey, and legible on black and on white.
const MORE_COLOURS: [u8; 18] = [27, 64, 99, 30, 136, 163, 35, 61, 142, 39, 91, 72, 175, 24, 106, 135, 37, 94];
/// Below this width the lesser columns give way to the names.
const ROOMY: u16 = 120;
/// A panel's borders and padding.
const FRAME: u16 = 4;

pub fn draw(frame: &mut Frame, model: &Model) {
    let area = frame.area();
    let concerns: Vec<Line> = attention::concerns(model)
        .into_iter()
        .flat_map(|(text, colour)| {
            let lines = names::wrap(&safe(&text), area.width.saturating_sub(2).into());
            lines.into_iter().map(move |line| Line::from(format!(" {line}")).fg(colour))
        })
        .take((area.height / 3).into())
        .collect();
    let node_rows = model.nodes.len().min(usize::from(area.height / 3)) as u16;
    let (failed, resizing) = (model.failure.is_some(), model.resize.state != "idle");
    let rows = [1, concerns.len() as u16, resizing.into(), node_rows + 3].map(Length);
    let [summary, attention, resize, nodes, keys, help] =
        Layout::vertical(rows.into_iter().chain([Fill(1), Length(1)])).areas(area);

    frame.render_widget(summary_line(model), summary);
    frame.render_widget(Paragraph::new(concerns), attention);
    frame.render_widget(gauge(&model.resize), resize);
    if model.shows_whole_names {
        draw_whole_names(frame, model, nodes.union(keys));
    } else {
        draw_nodes(frame, model, nodes);
        draw_keys(frame, model, keys);
    }
    let names = if model.shows_whole_names { "tables" } else { "whole names" };
    let reach = if model.ranking.all { "this proxy" } else { "all proxies" };
    let hints = [
        ("q", "quit"),
        ("s", "sort"),
        ("a", reach),
        ("n", names),
        ("p", if model.is_paused { "resume" } else { "pause" }),
    ];
    let hints = hints.into_iter().flat_map(|(key, action)| [format!(" {key} ").bold(), format!("{action}  ").dim()]);
    frame.render_widget(Line::from_iter(hints), help);
    if failed {
        frame.buffer_mut().set_style(nodes.union(keys), Style::new().dim());
    }
}

fn summary_line(model: &Model) -> Line<'static> {
    let (down, all) = (model.nodes.iter().filter(|(node, _)| node.status != "up").count(), model.nodes.len());
    let seconds = model.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let time = format!("{:02}:{:02}:{:02} UTC", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    let health = match down {
        _ if model.is_paused => format!("● paused at {time}").yellow(),
        _ if model.failure.is_some() => format!("● no answer since {time}, trying again").red(),
        0 => format!("● {all} of {all} nodes up").green(),
        _ => format!("● {down} of {all} nodes down").red(),
    };
    let about = format!("  {} · epoch {}", safe(&model.address), model.resize.epoch);
    Line::from_iter([" ringway  ".bold(), health.bold(), about.dim()])
}

fn gauge(resize: &Resize) -> LineGauge<'static> {
    let Resize { state, change, keys_copied, keys_cleaned, keys_total, .. } = resize;
    let is_copying = state == "copying";
    let is_undoing = resize.outcome.as_deref() == Some("undone");
    let state = if is_undoing { "undoing" } else { state };
    let left = resize.eta_ms.filter(|_| is_copying).map(|eta| format!(", {} s left", eta.div_ceil(1000)));
    let label = format!(
        " {}: {state}, {} of about {} keys{}",
        change.as_deref().unwrap_or_default(),
        grouped(*keys_copied),
        grouped(*keys_total),
        left.unwrap_or_default()
    );
    // The part of the keys that is on the new owners, so it runs back while a change is undone.
    let moved = keys_copied.saturating_sub(*keys_cleaned) as f64 / (*keys_total).max(1) as f64;
    let ratio = if is_copying || is_undoing { moved.min(0.95) } else { 1.0 };
    let gauge = LineGauge::default().label(safe(&label)).ratio(ratio).filled_symbol("━");
    gauge.filled_style(if is_undoing { Color::Yellow } else { Color::LightBlue }).unfilled_style(Style::new().dim())
}

fn draw_nodes(frame: &mut Frame, model: &Model, area: Rect) {
    let loads = || model.nodes.iter().filter_map(|(_, load)| load.as_ref());
    let total = loads().fold(0, |sum: u64, load| sum.saturating_add(load.requests));
    let top = loads().flat_map(|load| &load.trend).copied().max().unwrap_or_default();
    let (is_roomy, trend_width) = (area.width >= ROOMY, trend_width(area));
    let roomy = |width| if is_roomy { width } else { 0 };
    let mut widths = [0, 4, 0, if is_roomy { 15 } else { 9 }, 4, 4, 4, roomy(6), 8, 7, roomy(trend_width)];
    let spare = spare_width(area, &widths);
    widths[0] = node_name_width(model).min(spare);
    widths[2] = spare - widths[0];
    let (names, addresses) = (node_names(model, widths[0]), model.nodes.iter().map(|(node, _)| safe(&node.address)));
    let addresses = names::fit(&addresses.collect::<Vec<_>>(), widths[2].into());
    let row = |(index, (node, load)): (usize, &(Node, Option<Load>))| {
        let (load, is_up, colour) = (load.as_ref(), node.status == "up", colour(model, &safe(&node.name)));
        let figure = |text: Option<String>| right(text.unwrap_or_else(|| "-".to_owned()));
        let limit = node.max_memory.filter(|&limit| limit > 0 && is_roomy);
        let memory = node.used_memory.filter(|_| is_up).map(|used| {
            bytes(used) + &limit.map(|limit| format!(" {:>4}", percent(used as f64, limit as f64))).unwrap_or_default()
        });
        Row::new([
            names[index].clone().fg(colour).bold().into(),
            safe(&node.status).fg(if is_up { Color::Green } else { Color::Red }).into(),
            if node.address == node.name || widths[2] < 12 {
                Line::default()
            } else {
                addresses[index].clone().dim().into()
            },
            figure(memory),
            figure(is_up.then(|| node.replicas.len().to_string())),
            right(percent(node.share, 1.0)),
            figure(load.map(|load| percent(load.requests as f64, total as f64))),
            figure(load.map(|load| grouped(load.errors))),
            figure(load.and_then(|load| load.mean_latency_us).map(latency)),
            figure(load.map(|load| grouped(load.requests))).bold(),
            right(load.map(|load| sparkline(&load.trend, top, trend_width)).unwrap_or_default()).fg(colour),
        ])
    };
    let heading = heading(["NODE", "", "", "MEMORY", "REPL", "RING", "LOAD", "ERR/S", "LATENCY", "REQ/S", ""], 3..10);
    // The nodes that are down come first, since a short terminal may not have room for all.
    let mut nodes: Vec<_> = model.nodes.iter().enumerate().collect();
    nodes.sort_by_key(|(_, (node, _))| node.status == "up");
    let hidden = nodes.len().saturating_sub(area.height.saturating_sub(3).into());
    let hidden = if hidden > 0 { format!(" · {hidden} more need a taller terminal") } else { String::new() };
    let across = model.transactions.map(|rate| format!(" · {} transactions/s", grouped(rate))).unwrap_or_default();
    let block = panel(format!("Nodes · {} requests/s{across}{hidden}", grouped(total)));
    frame.render_widget(Table::new(nodes.into_iter().map(row), widths.map(Length)).header(heading).block(block), area);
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
    let roomy = |width| if is_roomy { width } else { 0 };
    let bytes_width = if is_roomy || model.ranking.by == By::Bytes { 10 } else { 0 };
    let mut widths = [0, node_name_width(model).min(area.width / 4), roomy(6), bytes_width, 7, roomy(trend_width)];
    widths[0] = spare_width(area, &widths);
    let key_names: Vec<_> = model.keys.iter().map(|(key, _)| key.name()).collect();
    let (key_names, node_names) = (names::fit(&key_names, widths[0].into()), node_names(model, widths[1]));
    let row = |((key, trend), name): (&(HotKey, Trend), String)| {
        let heat = if key.hot { Style::new().light_red().bold() } else { Style::new() };
        let node = model.nodes.iter().position(|(node, _)| safe(&node.name) == key.node());
        let (colour, is_down) = (colour(model, &key.node()), node.is_some_and(|at| model.nodes[at].0.status != "up"));
        let style = match () {
            _ if is_down => Style::new().red(),
            _ if key.throttled > 0.0 => Style::new().yellow(),
            _ if key.is_cached() => Style::new().green(),
            _ if key.hot => heat,
            _ => Style::new().dim(),
        };
        let notes =
            [(key.db != 0).then(|| format!("db {}", key.db)), is_down.then(|| "node down".into()), Some(key.state())];
        let notes = notes.into_iter().flatten().filter(|note| !note.is_empty()).collect::<Vec<_>>().join(", ");
        // The name comes first. What does not fit beside it goes below.
        let (room, mut lines) = (usize::from(widths[0]), vec![Line::from(Span::styled(name, heat))]);
        if lines[0].width() + 2 + notes.len() <= room {
            lines[0].push_span(Span::styled(format!("  {notes}"), style));
        } else {
            let below = names::wrap(&notes, room.saturating_sub(2));
            lines.extend(below.into_iter().map(|line| Line::styled(format!("  {line}"), style)));
        }
        // Only a hot key's trend reaches the top of its row.
        let top = trend.iter().copied().max().unwrap_or_default().saturating_mul(if key.hot { 1 } else { 3 });
        let height = lines.len() as u16;
        let figures = [
            node.map_or("-".to_owned(), |at| node_names[at].clone()).fg(colour).into(),
            right(key.write_share()).dim(),
            right(bytes(key.bytes_per_second)).dim(),
            right(grouped(key.per_second)).patch_style(heat).bold(),
            right(sparkline(trend, top, trend_width)).fg(heat.fg.unwrap_or(colour)),
        ];
        Row::new([Text::from(lines)].into_iter().chain(figures.map(Text::from))).height(height)
    };
    let heading = heading(["KEY", "NODE", "WRITES", "BYTES/S", "PER SEC", ""], 2..5);
    let rows = model.keys.iter().zip(key_names).map(row);
    frame.render_widget(Table::new(rows, widths.map(Length)).header(heading).block(block), area);
}

/// With no border or padding, so that a name that wraps is copied whole.
fn draw_whole_names(frame: &mut Frame, model: &Model, area: Rect) {
    let lines = model.keys.iter().flat_map(|(key, _)| {
        let name = names::split(&key.name(), area.width.into()).into_iter().map(Line::from);
        name.chain([Line::from(format!("  on {}, {}/s", key.node(), grouped(key.per_second))).dim()])
    });
    frame.render_widget(Paragraph::new(lines.take(area.height.into()).collect::<Vec<_>>()), area);
}

/// What a panel has left beside these columns and the gaps between them.
fn spare_width(area: Rect, widths: &[u16]) -> u16 {
    area.width.saturating_sub(FRAME + widths.iter().sum::<u16>() + widths.len() as u16 - 1)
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
    let index = model.nodes.iter().position(|(node, _)| safe(&node.name) == name);
    let mut colours = NODE_COLOURS.into_iter().chain(MORE_COLOURS.map(Color::Indexed)).cycle();
    index.and_then(|index| colours.nth(index)).unwrap_or(Color::Reset)
}

fn node_name_width(model: &Model) -> u16 {
    let widths = model.nodes.iter().map(|(node, _)| Span::raw(safe(&node.name)).width());
    widths.max().unwrap_or_default().clamp(4, 60) as u16
}

fn node_names(model: &Model, width: u16) -> Vec<String> {
    names::fit(&model.nodes.iter().map(|(node, _)| safe(&node.name)).collect::<Vec<_>>(), width.into())
}

fn trend_width(area: Rect) -> u16 {
    (area.width.saturating_sub(90) / 3).min(60)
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
    use std::collections::HashSet;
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
                time: UNIX_EPOCH + Duration::from_secs(3_723),
                keys: from_value(json!([{"name": "商品", "node": "a", "hot": 1, "per_second": 700 * step}])).unwrap(),
                nodes: from_value(json!([node])).unwrap(),
                resize: from_value(resize).unwrap(),
                in_doubt: Vec::new(),
                totals: from_value(json!({"transactions": 80 * step, "errors": {"OOM": 0}})).unwrap(),
                peers: Vec::new(),
                audit: Vec::new(),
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
        let screen = screen(&model(), 120, 24);
        for expected in
            ["1,500 requests/s · 40 transactions/s", "250 µs", "▄▇", "add b: copying, 1,200 of about 1,000 keys"]
        {
            assert!(screen.contains(expected), "{expected}:\n{screen}");
        }
    }

    /// Twelve nodes with long names, of which the last is down, and keys that differ only at their ends.
    fn incident(resize: serde_json::Value) -> Model {
        let name = |number: usize| format!("redis-cache-{number:02}.internal.example.com:6379");
        let node = |number| match number {
            11 => json!({"name": name(number), "status": "down", "error": "connection refused"}),
            _ => json!({"name": name(number), "status": "up", "used_memory": 3 << 20, "replicas": [{}, {}]}),
        };
        let key = |end: u32, node| {
            let limits = json!({"reads": 500, "writes": 10});
            json!({"name": format!("{}:{end}", "myapp:cache".repeat(9)), "node": name(node), "limits": limits, "throttled": 0.4})
        };
        let mut model = model();
        model.update(Ok(Reading {
            at: Instant::now(),
            time: model.time,
            keys: from_value(json!([key(10042, 11), key(10043, 3)])).unwrap(),
            nodes: from_value((0..12).map(node).collect()).unwrap(),
            resize: from_value(resize).unwrap(),
            in_doubt: from_value(json!([{"age_ms": 7000, "waiting_for": "b"}])).unwrap(),
            totals: from_value(json!({"errors": {"OOM": 3, "WRONGTYPE": 9}})).unwrap(),
            peers: from_value(json!([{"address": "10.0.0.8:6380", "silent": 1}])).unwrap(),
            audit: from_value(json!([{"script": "4f1c", "split": 6, "advice": "PROXY GROUP q q:*"}])).unwrap(),
        }));
        model
    }

    #[test]
    fn an_incident_is_readable_in_eighty_columns() {
        let status = json!({"state": "idle", "change": "add b", "outcome": "committed", "error": "a kept its keys", "store_error": "timed out"});
        let mut model = incident(status);
        model.is_paused = true;
        let shown = screen(&model, 80, 30);
        for expected in [
            "paused at 01:02:03 UTC",
            "Node redis-cache-11.internal.example.com:6379 is down: connection refused",
            "add b was committed with an error: a kept its keys",
            "store cannot be reached: timed out",
            "in doubt: 1. The oldest has waited 7 s for node b",
            "cache:10042",
            "cache:10043",
            "node down, 40% throttled",
            "500 reads/s",
            "3.0 MiB",
        ] {
            assert!(shown.contains(expected), "{expected}:\n{shown}");
        }
        assert!(shown.lines().any(|line| line.contains("cache:10043") && line.contains("-03")), "{shown}");
        model.shows_whole_names = true;
        assert!(screen(&model, 200, 30).contains(&model.keys[0].0.name()));
        assert_eq!(HashSet::<_>::from_iter(model.nodes.iter().map(|(node, _)| colour(&model, &node.name))).len(), 12);
    }

    #[test]
    fn the_shield_failures_silent_peers_and_slow_scripts_are_named() {
        let mut model = incident(json!({"state": "idle"}));
        model.keys[1].0.under_shield = true;
        let shown = screen(&model, 200, 40);
        for expected in [
            "Nodes are failing commands: 3 OOM ",
            "Under the shield on node redis-cache-03.internal.example.com:6379: myapp:",
            "Proxy 10.0.0.8:6380 has gone silent",
            "Script 4f1c ran 6 times in the proxy: PROXY GROUP q q:*",
        ] {
            assert!(shown.contains(expected), "{expected}:\n{shown}");
        }
    }

    #[test]
    fn the_bar_runs_back_while_a_change_is_undone() {
        let filled = |cleaned| {
            let status = json!({"state": "cleaning", "outcome": "undone", "keys_total": 10, "keys_copied": 5, "keys_cleaned": cleaned});
            screen(&incident(status), 80, 30).matches('━').count()
        };
        assert!(filled(0) < 30 && filled(0) > filled(3) && filled(5) == 0);
    }

    #[test]
    fn a_terminal_of_any_size_gets_the_summary_if_it_has_room() {
        let model = incident(json!({"state": "copying"}));
        for (width, height) in [1, 5, 40, 300].into_iter().flat_map(|width| [0, 1, 4, 24].map(|height| (width, height)))
        {
            let screen = screen(&model, width, height);
            assert!(screen.contains("ringway") || width < 40 || height < 24, "{screen}");
        }
    }
}
