//! A flame graph, with the outermost calls on top.

use analysis::flame::{Flame, Measure};
use symbols::fold::fold;

use super::{MARGIN, Sheet};
use crate::scene::{Colour, Type, font};
use text::{counted, escape, shorten, size};

const ROW: f64 = 17.0;
/// Deeper calls are left out, so that recursion cannot make a picture without end.
const MAX_DEPTH: usize = 400;

/// A pale colour that is always the same for a name.
fn flame_colour(name: &[u8]) -> Colour {
    let hash =
        name.iter().fold(7_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let hue = Colour::BLUE.towards(Colour::GREEN, f64::from(hash >> 8 & 0xff) / 255.0);
    Colour::WHITE.towards(hue, 0.3 + f64::from(hash >> 24) / 850.0)
}

/// Draws the flame graph of the resources that `name` names.
pub fn flame(sheet: &mut Sheet, flame: &Flame, name: &str) {
    let exact = |value| if flame.in_bytes { size(value) } else { counted(value, "allocation") };
    let figure =
        |value| format!("{}{}", if flame.is_estimate { "about " } else { "" }, exact(value));
    let state = match flame.measure {
        Measure::Live if flame.is_snapshot => "held",
        Measure::Live => sheet.unreleased,
        Measure::Peak => "held at the peak",
        Measure::Allocated | Measure::Count => "allocated",
    };
    sheet.heading(
        &format!("{name}: {state}, by stack"),
        &[format!(
            "The full width is {}. Each function stands above those that it calls.",
            figure(flame.total)
        )],
    );
    let (scene, total) = (&mut sheet.scene, flame.total as f64);
    let (top, unit) = (scene.height, (scene.width - 2.0 * MARGIN) / total);
    for frame in flame.frames.iter().filter(|frame| frame.depth < MAX_DEPTH) {
        let (name, width) = (&flame.names[frame.name], frame.total as f64 * unit);
        let (x, y) = (MARGIN + frame.start as f64 * unit, top + frame.depth as f64 * ROW);
        let tip = format!(
            "{}: {} ({:.1}%)",
            shorten(escape(name), 120),
            figure(frame.total),
            100.0 * frame.total as f64 / total
        );
        scene.rect((x, y), (width - 0.7).max(0.5), ROW - 1.0, flame_colour(name)).tip(tip);
        if width > 32.0 {
            scene.text(
                (x + 3.0, y + 12.0),
                font::fit(&escape(&fold(name)), 11.0, width - 6.0),
                Type { size: 11.0, ..Type::BODY },
            );
        }
        scene.height = scene.height.max(y + ROW + 24.0);
    }
    if flame.frames.iter().any(|frame| frame.depth >= MAX_DEPTH) {
        sheet.line(&format!("Calls deeper than {MAX_DEPTH} are left out."), Type::SMALL);
    }
}
