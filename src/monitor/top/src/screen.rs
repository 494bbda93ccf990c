//! Draws the list of processes, or the sites of one.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};
use text::{count, counted, signed, size};

use crate::state::{self, COLUMNS, HISTORY, State};

const FIGURE: u16 = 10;
const COMMAND: u16 = 14;

pub fn draw(frame: &mut Frame, state: &State) {
    let [title, body, keys] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
    let (heading, help) = match state.open {
        Some(pid) => {
            sites(frame, body, state);
            (
                state.rows.get(&pid).map_or(format!("process {pid} has ended"), summary),
                "↑↓ choose  esc back  q quit".to_owned(),
            )
        }
        None => {
            let body = verdicts(frame, body, state);
            processes(frame, body, state);
            let heading = format!(
                "rtrace top: {} of {} processes, by {}",
                state.shown().len(),
                state.rows.len(),
                COLUMNS[state.sort].0
            );
            match state.typing {
                true => (heading, format!("filter: {}_", state.filter)),
                false => (
                    heading,
                    format!("↑↓ choose  enter sites  ←→ sort  q quit  / filter {}", state.filter),
                ),
            }
        }
    };
    frame.render_widget(heading.bold(), title);
    frame.render_widget(help.dim(), keys);
}

/// Draws the leaks in at most half of `area`, and gives the rest of it.
fn verdicts(frame: &mut Frame, area: Rect, state: &State) -> Rect {
    let (room, mut lines) = (usize::from(area.height / 2), Vec::new());
    for (index, verdict) in state.verdicts.iter().enumerate() {
        let options = textwrap::Options::new(area.width.into()).subsequent_indent("  ");
        let wrapped = textwrap::wrap(verdict, options);
        if lines.len() + wrapped.len() >= room {
            let more = counted((state.verdicts.len() - index) as u64, "more leak");
            lines.push(Line::from(format!("{more}; `rtrace leaks` shows them all")));
            break;
        }
        lines.extend(wrapped.into_iter().map(Line::from));
    }
    let [leaks, rest] = Layout::vertical([Length(lines.len() as u16), Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(lines).red().bold(), leaks);
    rest
}

fn summary(row: &state::Row) -> String {
    let (process, parts) = (row.now(), row.now().resident);
    let [heap, other, file, shared] =
        [parts.heap, parts.other_anon, parts.file, parts.shared].map(size);
    format!(
        "{} (pid {})  resident: heap {heap}, other anon {other}, file {file}, shared {shared}",
        process.command, process.pid
    )
}

fn right(text: impl Into<String>) -> Line<'static> {
    Line::from(text.into()).right_aligned()
}

/// The live heap, from its lowest to its highest reading.
fn trend(row: &state::Row) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let values = || row.0.iter().map(|process| u128::from(process.heap.bytes));
    let (low, high) = (values().min().unwrap_or(0), values().max().unwrap_or(0));
    values().map(|value| BARS[((value - low) * 7 / (high - low).max(1)) as usize]).collect()
}

fn table(
    frame: &mut Frame,
    area: Rect,
    state: &State,
    columns: Vec<(Line, Constraint)>,
    rows: Vec<Row>,
) {
    let (headings, widths): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let table = Table::new(rows, widths)
        .header(Row::new(headings).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(state.cursor()));
}

fn processes(frame: &mut Frame, area: Rect, state: &State) {
    if state.rows.is_empty() {
        return frame
            .render_widget("Start a program with `rtrace run -- COMMAND` to see it here.", area);
    }
    // On a narrow screen the figures scroll, so that the one to sort by is on view.
    let room =
        usize::from(area.width.saturating_sub(9 + COMMAND + HISTORY as u16) / (FIGURE + 1)).max(1);
    let figures =
        || COLUMNS.iter().enumerate().skip((state.sort + 1).saturating_sub(room)).take(room);
    let mut columns = vec![
        (right("PID"), Length(7)),
        ("COMMAND".into(), Length(COMMAND)),
        ("HEAP TREND".into(), Length(HISTORY as u16)),
    ];
    columns.extend(figures().map(|(index, column)| {
        let heading = right(column.0);
        (if index == state.sort { heading.underlined() } else { heading }, Length(FIGURE))
    }));
    let row = |row: &state::Row| {
        let words = [
            right(row.now().pid.to_string()),
            row.now().command.clone().into(),
            if row.now().hides_heap {
                Line::from("not all seen").yellow()
            } else {
                Line::from(trend(row)).cyan()
            },
        ];
        let figures = figures().map(|(_, &(_, sized, value))| {
            right(signed(value(row), if sized { size } else { count }))
        });
        Row::new(words.into_iter().chain(figures))
    };
    table(frame, area, state, columns, state.shown().into_iter().map(row).collect());
}

fn sites(frame: &mut Frame, area: Rect, state: &State) {
    let Some(chosen) = state.sites.get(state.cursor()) else {
        return frame
            .render_widget("No call sites: nothing was sampled, or the level is `count`.", area);
    };
    let [list, stack] = Layout::vertical([Fill(3), Fill(2)]).areas(area);
    let longest = state.sites.iter().map(|site| site.resource.len()).max().unwrap_or(0);
    let resource = longest.clamp("RESOURCE".len(), 20) as u16;
    let room = area.width.saturating_sub(resource + 1 + 3 * (FIGURE + 1));
    let mut columns = vec![("RESOURCE".into(), Length(resource))];
    columns.extend(["LIVE", "SIZE", "GROWTH/s"].map(|heading| (right(heading), Length(FIGURE))));
    columns.push(("SITE".into(), Fill(1)));
    let rows = state.sites.iter().map(|site| {
        let (live, growth) = (site.figures.live, site.figures.growth);
        let (bytes, rate) = match site.shape.sized {
            true => (size(live.bytes), size(growth.bytes as u64)),
            false => (String::new(), format!("{:.2}", growth.count)),
        };
        let rate = if growth.count > 0.0 { right(rate).red() } else { Line::default() };
        Row::new([
            site.resource.clone().into(),
            right(count(live.count)),
            right(bytes),
            rate,
            format!("{}  {}", naming::width::cut(&site.name, room.into()), site.example).into(),
        ])
    });
    table(frame, list, state, columns, rows.collect());
    let calls = Paragraph::new(chosen.stack.join("\n")).wrap(Wrap { trim: false });
    let title = match chosen.stacks as u64 {
        0 | 1 => "stack".into(),
        stacks => format!("the heaviest of {} stacks", count(stacks)),
    };
    frame.render_widget(calls.block(Block::new().borders(Borders::TOP).title(title)), stack);
}
