//! Charts by size.

use analysis::Weight;
use analysis::sizes::{Bar, CLASSES, Distribution, class, median, merge};

use super::axis::{Area, Unit};
use super::{Sheet, amount};
use crate::scene::{Anchor, Colour, Pen, Type};
use text::{count, counted, escape, size};

fn states(sheet: &Sheet) -> [(&'static str, Colour); 2] {
    [("released", Colour::GREEN), (sheet.unreleased, Colour::RED)]
}

fn notes(sheet: &Sheet, distribution: &Distribution) -> Vec<String> {
    let (all, resource_type) = (merge(&distribution.sizes), &distribution.resource_type);
    let note = |(index, name): (usize, String)| {
        let weight = Weight { count: all.count[index], bytes: 0, requested: all.bytes[index] };
        let sizes = distribution.median_sizes()[index].filter(|_| resource_type.shape.sized);
        let sizes = sizes.map(|median| {
            format!("; median {}, mean {}", size(median), size(weight.requested / weight.count))
        });
        format!("{name}: {}{}", amount(resource_type, weight), sizes.unwrap_or_default())
    };
    states(sheet).map(|it| crate::filter::capital(it.0)).into_iter().enumerate().map(note).collect()
}

fn range(bar: &Bar) -> String {
    match bar.least == bar.greatest {
        true => format!("{} B", count(bar.least)),
        false => format!("{} to {} B", count(bar.least), count(bar.greatest)),
    }
}

fn across(distribution: &Distribution, is_grouped: bool) -> String {
    let (all, grouped) = (merge(&distribution.sizes), if is_grouped { ", up to" } else { "" });
    match distribution.resource_type.shape.sized {
        true => format!(
            "requested size{grouped} (smallest {}, largest {})",
            size(all.least),
            size(all.greatest)
        ),
        false => "this resource has no size".into(),
    }
}

fn rect(
    sheet: &mut Sheet,
    area: &Area,
    from: (f64, f64),
    to: (f64, f64),
    colour: Colour,
    tip: String,
) {
    let ((left, bottom), (right, top)) = (area.at(from.0, from.1), area.at(to.0, to.1));
    // A bar that is not zero gets at least a pixel.
    let height = (bottom - top).max(1.5);
    sheet.scene.rect((left, bottom - height), right - left, height, colour).tip(tip);
}

/// Draws the count, or the bytes, of the released and the unreleased objects of each size.
pub fn histogram(sheet: &mut Sheet, distribution: &Distribution, in_bytes: bool) {
    let (unit, name) = if in_bytes { (Unit::Bytes, "bytes") } else { (Unit::Count, "allocations") };
    sheet.heading(
        &format!("{}: {name} by size", escape(&distribution.resource_type.name)),
        &notes(sheet, distribution),
    );
    let bars = distribution.bars((sheet.scene.width / 20.0) as usize);
    let figures = |bar: &Bar| if in_bytes { bar.bytes } else { bar.count };
    let top = bars
        .iter()
        .map(|bar| figures(bar).map(|figure| figure as f64).iter().sum())
        .fold(0.0, f64::max);
    let across = across(distribution, bars.len() < distribution.sizes.len());
    let area = Area::new(sheet, 1.0, (bars.len().max(6) as f64, top * 1.05), [&across, name]);
    area.rows(sheet, unit.ticks(area.extent.1, 7.0));
    let mut ticks = Vec::new();
    for (bar, x) in bars.iter().zip((0..).map(f64::from)) {
        let [released, live] = figures(bar).map(|figure| figure as f64);
        for (at, (from, to)) in [(live, live + released), (0.0, live)]
            .into_iter()
            .enumerate()
            .filter(|entry| figures(bar)[entry.0] > 0)
        {
            let tip = format!(
                "{}: {} {}, {} B",
                range(bar),
                count(bar.count[at]),
                states(sheet)[at].0,
                count(bar.bytes[at])
            );
            rect(sheet, &area, (x + 0.1, from), (x + 0.9, to), states(sheet)[at].1, tip);
        }
        ticks.push((x + 0.5, Unit::Bytes.write(bar.greatest as f64)));
    }
    area.columns(sheet, ticks);
    sheet.legend(&states(sheet).map(|(name, colour)| (name.into(), colour)));
}

/// Draws how many objects of each class of size lived how long. `time_step` is the trace's.
pub fn lifetime(sheet: &mut Sheet, distribution: &Distribution, time_step: u64) {
    sheet.heading(
        &format!("{}: lifetime by size", escape(&distribution.resource_type.name)),
        &notes(sheet, distribution),
    );
    let (bars, shortest) = (distribution.classes(), class(time_step));
    let column = |bar: &Bar| {
        let all = &distribution.lifetimes[class(bar.least)];
        let mut rows = all[shortest..].to_vec();
        rows[0] += all[..shortest].iter().sum::<u64>();
        rows
    };
    let columns: Vec<_> = bars.iter().map(column).collect();
    let used = columns.iter().filter_map(|rows| rows.iter().rposition(|&number| number > 0)).max();
    let rows = (used.unwrap_or(0) + 1).max(8).min(CLASSES - shortest) as f64;
    let most = columns
        .iter()
        .flatten()
        .chain(bars.iter().map(|bar| &bar.count[1]))
        .fold(2, |most, &figure| figure.max(most));
    let shade = |colour, number: u64| {
        Colour::WHITE.towards(colour, 0.15 + 0.85 * (number as f64).ln() / (most as f64).ln())
    };

    let area = Area::new(
        sheet,
        1.0,
        (bars.len().max(6) as f64, rows + 2.0),
        [&across(distribution, true), "lifetime"],
    );
    let decades = (0..20)
        .map(|power| 10_f64.powi(power))
        .map(|time| (time.log2() + 1.0 - shortest as f64, Unit::Nanoseconds.write(time)));
    area.rows(sheet, decades.filter(|tick| (0.0..=rows).contains(&tick.0)).collect());
    let (x, y) = area.at(0.0, rows + 1.4);
    sheet.scene.text((x - 8.0, y + 4.0), "for ever", Type::SMALL.at(Anchor::End));
    let mut ticks = Vec::new();
    for ((bar, column), x) in bars.iter().zip(&columns).zip((0..).map(f64::from)) {
        for (row, &number) in column.iter().enumerate().filter(|entry| *entry.1 > 0) {
            let (y, time) = (row as f64, Unit::Nanoseconds.write(((row + shortest) as f64).exp2()));
            let tip = format!("{}: {} lived up to {time}", range(bar), count(number));
            rect(
                sheet,
                &area,
                (x + 0.03, y + 0.03),
                (x + 0.97, y + 0.97),
                shade(Colour::BLUE, number),
                tip,
            );
        }
        if bar.count[1] > 0 {
            let tip = format!("{}: {} {}", range(bar), count(bar.count[1]), sheet.unreleased);
            rect(
                sheet,
                &area,
                (x + 0.03, rows + 0.8),
                (x + 0.97, rows + 2.0),
                shade(Colour::RED, bar.count[1]),
                tip,
            );
        }
        if let Some(y) = median(column.iter().copied()).map(|row| row as f64 + 0.5) {
            sheet
                .scene
                .line(vec![area.at(x + 0.2, y), area.at(x + 0.8, y)], Pen::solid(Colour::INK, 2.0));
        }
        ticks.push((x + 0.5, Unit::Bytes.write((class(bar.least) as f64).exp2())));
    }
    area.columns(sheet, ticks);
    let key = |number| (counted(number, "allocation"), shade(Colour::BLUE, number));
    let others = [(sheet.unreleased.into(), Colour::RED), ("median lifetime".into(), Colour::INK)];
    let mut keys = vec![key(1), key(most.isqrt()), key(most)];
    keys.dedup();
    sheet.legend(&[&keys[..], &others].concat());
}
