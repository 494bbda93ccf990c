//! Charts over time.

use analysis::resource_type::ResourceType;
use analysis::timeline::{Level, Slice, Timeline, Track};
use resource::Rule;

use super::axis::{Area, Unit};
use super::{Sheet, amount};
use crate::scene::{Anchor, Colour, Pen, Point, Type};
use text::{escape, seconds};

const BANDS: [Colour; 7] = [
    Colour::BLUE,
    Colour::GREEN,
    Colour::YELLOW,
    Colour::PURPLE,
    Colour::CYAN,
    Colour::ORANGE,
    Colour::PINK,
];

fn area(
    sheet: &mut Sheet,
    timeline: &Timeline,
    share: f64,
    top: f64,
    unit: Unit,
    name: &str,
) -> Area {
    let area = Area::new(
        sheet,
        share,
        (timeline.duration as f64, top * 1.1),
        ["time since the trace began", name],
    );
    area.rows(sheet, unit.ticks(area.extent.1, (7.0 * share).max(3.0)));
    area.columns(sheet, Unit::Nanoseconds.ticks(area.extent.0, area.width / 80.0));
    area
}

/// A figure of each slice as steps.
fn steps(
    area: &Area,
    timeline: &Timeline,
    track: &Track,
    figure: impl Fn(&Slice) -> u64,
) -> Vec<Point> {
    let (mut points, mut start) = (Vec::new(), 0.0);
    for run in track.slices.chunk_by(|a, b| figure(a) == figure(b)) {
        let (value, end) =
            (figure(&run[0]) as f64, start + run.len() as f64 * timeline.slice as f64);
        points.extend([area.at(start, value), area.at(end, value)]);
        start = end;
    }
    points
}

/// Draws what was live of each subject, and with `running_count` how many were acquired so far.
pub fn totals(sheet: &mut Sheet, timeline: &Timeline, running_count: bool) {
    for (at, (resource_type, track)) in timeline.tracks.iter().enumerate() {
        let (name, amount) = (escape(&resource_type.name), |weight| amount(resource_type, weight));
        if resource_type.shape.rule == Rule::Flow {
            sheet.heading(&format!("{name}: total over time"), &[amount(track.acquired)]);
        } else {
            sheet.heading(
                &format!("{name}: live over time"),
                &[
                    format!(
                        "Peak: {} at {}; allocated until then: {}",
                        amount(track.peak),
                        seconds(track.peak_time),
                        amount(track.acquired_at_peak)
                    ),
                    format!(
                        "{}: {}; allocated in all: {}",
                        crate::filter::capital(sheet.unreleased),
                        amount(track.unreleased),
                        amount(track.acquired)
                    ),
                ],
            );
        }
        levels(sheet, timeline, resource_type, track, if at == 0 { 1.0 } else { 0.4 });
        if running_count {
            let area = area(
                sheet,
                timeline,
                0.4,
                track.acquired.count as f64,
                Unit::Count,
                "allocations so far",
            );
            sheet.scene.line(
                steps(&area, timeline, track, |slice| slice.so_far.count),
                Pen::solid(Colour::BLUE, 1.5),
            );
            sheet.scene.height += 20.0;
        }
    }
}

fn levels(
    sheet: &mut Sheet,
    timeline: &Timeline,
    resource_type: &ResourceType,
    track: &Track,
    share: f64,
) {
    let lead = |level: &Level| level.live.lead(resource_type.shape);
    let outer = |slice: &Slice| {
        if resource_type.is_heap() { slice.highest.with_overhead() } else { lead(&slice.highest) }
    };
    let resident = if resource_type.is_heap() { &timeline.resident[..] } else { &[] };
    let top = track
        .slices
        .iter()
        .map(outer)
        .chain(resident.iter().map(|point| point.1))
        .max()
        .unwrap_or(0);
    let (unit, name) =
        if resource_type.shape.sized { (Unit::Bytes, "size") } else { (Unit::Count, "count") };
    let area = area(sheet, timeline, share, top as f64, unit, name);

    // Each layer covers the lower part of the one before.
    let mut legend = Vec::new();
    let mut layer = |name: String, colour, figure: &dyn Fn(&Slice) -> u64| {
        let mut points = steps(&area, timeline, track, figure);
        points.extend([area.at(area.extent.0, 0.0), area.at(0.0, 0.0)]);
        sheet.scene.polygon(points, colour).tip(&name);
        legend.insert(0, (name, colour));
    };
    if resource_type.is_heap() {
        layer("allocator overhead".into(), Colour(0xd5dee9), &outer);
    }
    let below = |slice: &Slice, end: usize| {
        slice.highest.bands[..end].iter().fold(0, |sum: u64, &bytes| sum.saturating_add(bytes))
    };
    if track.bands.is_empty() {
        layer("live".into(), Colour::BLUE, &|slice| lead(&slice.highest));
    } else if track
        .slices
        .iter()
        .any(|slice| below(slice, track.bands.len()) < lead(&slice.highest))
    {
        // What a process inherited is in no band.
        let name = if track.bands.len() < BANDS.len() { "inherited" } else { "others" };
        layer(name.into(), Colour(0x9aa3ad), &|slice| lead(&slice.highest));
    }
    for (at, name) in track.bands.iter().enumerate().rev() {
        layer(escape(name), BANDS[at], &|slice| below(slice, at + 1));
    }
    if resident.len() > 1 {
        let points = resident.iter().map(|&(time, bytes)| area.at(time as f64, bytes as f64));
        sheet.scene.line(points.collect(), Pen::solid(Colour::INK, 1.3));
        legend.push(("resident size".into(), Colour::INK));
    }
    if resource_type.shape.rule != Rule::Flow {
        let peak = track.peak.lead(resource_type.shape) as f64;
        let ((x, y), (_, top)) = (area.at(track.peak_time as f64, peak), area.at(0.0, f64::MAX));
        sheet.scene.line(vec![(x, y), (x, top - 2.0)], Pen::dashed(Colour::RED, 1.0));
        sheet
            .scene
            .polygon(vec![(x - 4.0, y), (x, y - 4.0), (x + 4.0, y), (x, y + 4.0)], Colour::RED);
        let (at, style) = (
            (x.clamp(110.0, sheet.scene.width - 55.0), top - 7.0),
            Type { colour: Colour::RED, ..Type::BODY },
        );
        sheet.scene.text(at, format!("peak {}", unit.write(peak)), style.at(Anchor::Middle));
    }
    sheet.legend(&legend);
}

/// Draws the rates of acquisition and release of each subject.
pub fn activity(sheet: &mut Sheet, timeline: &Timeline) {
    for (resource_type, track) in &timeline.tracks {
        let window = Unit::Nanoseconds.write(2.0 * timeline.slice as f64);
        let note =
            format!("{}; rates in windows of {window}", amount(resource_type, track.acquired));
        sheet.heading(&format!("{}: activity", escape(&resource_type.name)), &[note]);
        let units = [(Unit::Count, "count per second"), (Unit::Bytes, "size per second")];
        for (unit, name) in units.into_iter().take(1 + usize::from(resource_type.shape.sized)) {
            let figure = |weight: analysis::Weight| {
                if unit == Unit::Bytes { weight.requested } else { weight.count }
            };
            let rates = [
                timeline.rates(track, |slice| figure(slice.acquired)),
                timeline.rates(track, |slice| figure(slice.released)),
            ];
            let peaks =
                rates.each_ref().map(|rates| rates.iter().map(|point| point.1).fold(0.0, f64::max));
            let area = area(sheet, timeline, 0.6, peaks[0].max(peaks[1]), unit, name);
            let styles = [("allocated", Colour::BLUE, 2.0), ("released", Colour::ORANGE, 1.2)];
            let mut legend = Vec::new();
            for ((rates, peak), (name, colour, width)) in rates.iter().zip(peaks).zip(styles) {
                let ends = [(0, rates[0].1), (timeline.duration, rates[rates.len() - 1].1)];
                let points = ends[..1].iter().chain(rates).chain(&ends[1..]);
                sheet.scene.line(
                    points.map(|&(time, rate)| area.at(time as f64, rate)).collect(),
                    Pen::solid(colour, width),
                );
                legend.push((format!("{name}, at most {}/s", unit.write(peak)), colour));
            }
            sheet.legend(&legend);
        }
    }
}
