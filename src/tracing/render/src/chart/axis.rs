//! A panel's plotting area, and the numbers along it.

use super::{MARGIN, Sheet};
use crate::scene::{Anchor, Colour, Pen, Point, Type};

pub const LEFT: f64 = 84.0;

/// What a number measures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Count,
    Nanoseconds,
}

impl Unit {
    /// The multiple that suits a value, with its symbol.
    fn multiple(self, value: f64) -> (f64, &'static str) {
        let (base, symbols): (f64, &[_]) = match self {
            Self::Bytes => (1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]),
            Self::Count => (1000.0, &["", " k", " M", " G", " T"]),
            Self::Nanoseconds => (1000.0, &[" ns", " µs", " ms", " s"]),
        };
        let power =
            (1..symbols.len()).take_while(|&power| value >= base.powi(power as i32)).count();
        (base.powi(power as i32), symbols[power])
    }

    /// A value to about three digits.
    pub fn write(self, value: f64) -> String {
        // What would round up to 1024 or 1000 takes the next unit.
        let (multiple, symbol) = self.multiple(value * 1.000_51);
        let precision = if value < 100.0 * multiple { 10.0 } else { 1.0 };
        format!("{}{symbol}", (value / multiple * precision).round_ties_even() / precision)
    }

    /// About `number` round values from 0 to `top`, with their labels.
    pub fn ticks(self, top: f64, number: f64) -> Vec<(f64, String)> {
        let (multiple, symbol) = self.multiple(top);
        let rough = top / multiple / number;
        let decade = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * decade >= rough).unwrap_or(10.0);
        let step = (step * decade).max(1.0 / multiple);
        let values = (0..)
            .map(|step_number| f64::from(step_number) * step)
            .take_while(|tick| tick * multiple <= top);
        values
            .map(|tick| (tick * multiple, format!("{}{symbol}", (tick * 1e4).round() / 1e4)))
            .collect()
    }
}

/// A rectangle in which values run from 0 to `extent`, rightwards and upwards.
pub struct Area {
    pub bottom: f64,
    pub width: f64,
    height: f64,
    pub extent: Point,
}

impl Area {
    /// Takes `share` of a panel's height from the sheet, and names both axes.
    pub fn new(sheet: &mut Sheet, share: f64, extent: Point, [across, up]: [&str; 2]) -> Self {
        let scene = &mut sheet.scene;
        scene.text((MARGIN, scene.height + 8.0), up, Type::SMALL);
        let (width, height) =
            (scene.width - LEFT - 2.0 * MARGIN, (sheet.panel_height * share).round());
        let bottom = scene.height + 22.5 + height;
        scene.text((LEFT + width / 2.0, bottom + 34.0), across, Type::SMALL.at(Anchor::Middle));
        scene.height = bottom + 45.5;
        Self { bottom, width, height, extent: (extent.0.max(1.0), extent.1.max(1.0)) }
    }

    pub fn at(&self, x: f64, y: f64) -> Point {
        let share = |value: f64, extent: f64| (value / extent).clamp(0.0, 1.0);
        (
            LEFT + share(x, self.extent.0) * self.width,
            self.bottom - share(y, self.extent.1) * self.height,
        )
    }

    /// Draws a labelled grid line for each value.
    pub fn rows(&self, sheet: &mut Sheet, ticks: Vec<(f64, String)>) {
        for (value, label) in ticks {
            let (x, y) = self.at(0.0, value);
            sheet.scene.line(vec![(x, y), (x + self.width, y)], Pen::solid(Colour::FAINT, 1.0));
            sheet.scene.text((x - 8.0, y + 4.0), label, Type::SMALL.at(Anchor::End));
        }
    }

    /// Draws the lower axis, with those of the ticks whose labels have room.
    pub fn columns(&self, sheet: &mut Sheet, ticks: Vec<(f64, String)>) {
        let (pen, mut free) = (Pen::solid(Colour::MUTED, 1.0), 0.0);
        sheet.scene.line(vec![self.at(0.0, 0.0), self.at(self.extent.0, 0.0)], pen);
        for (value, label) in ticks {
            let ((x, y), half) =
                (self.at(value, 0.0), crate::scene::font::width(&label, 11.0) / 2.0);
            if x - half >= free && x + half < sheet.scene.width {
                free = x + half + 8.0;
                sheet.scene.line(vec![(x, y), (x, y + 4.0)], pen);
                sheet.scene.text((x, y + 17.0), label, Type::SMALL.at(Anchor::Middle));
            }
        }
    }
}
