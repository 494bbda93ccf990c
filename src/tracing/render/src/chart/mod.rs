//! Charts of a trace. Each adds panels to a [`Sheet`].

mod axis;
mod flame;
mod sizes;
mod timeline;

pub use flame::flame;
pub use sizes::{histogram, lifetime};
pub use timeline::{activity, totals};

use analysis::Weight;
use analysis::resource_type::ResourceType;
use trace::Catalog;

use crate::scene::{Colour, Point, Scene, Type, font};
use text::{counted, escape};

pub(crate) const MARGIN: f64 = 20.0;

/// A picture that grows downwards.
pub struct Sheet {
    /// What is drawn so far.
    pub scene: Scene,
    /// The [words](crate::filter::unreleased) for what is live at the end.
    pub unreleased: &'static str,
    panel_height: f64,
}

impl Sheet {
    /// The usual width, and the usual height of a panel's plotting area.
    pub const SIZE: Point = (1000.0, 340.0);

    /// An empty sheet of a width, for panels of a height.
    pub fn new((width, panel_height): Point) -> Self {
        let unreleased = crate::filter::unreleased(&Default::default());
        Self {
            scene: Scene::new(width.max(400.0), MARGIN),
            unreleased,
            panel_height: panel_height.max(80.0),
        }
    }

    /// Adds a line of text, cut to the width.
    pub fn line(&mut self, text: &str, style: Type) {
        let text = font::fit(text, style.size, self.scene.width - 2.0 * MARGIN);
        self.scene.height += (style.size * 1.55).round();
        self.scene.text((MARGIN, self.scene.height - 12.0), text, style);
    }

    pub(crate) fn heading(&mut self, heading: &str, notes: &[String]) {
        self.line(heading, Type::TITLE);
        notes.iter().for_each(|note| self.line(note, Type { size: 12.0, ..Type::SMALL }));
    }

    fn legend(&mut self, entries: &[(String, Colour)]) {
        let (scene, mut x) = (&mut self.scene, axis::LEFT);
        for (name, colour) in entries {
            let name = font::fit(name, 12.0, 290.0);
            let width = font::width(&name, 12.0) + 36.0;
            if x + width > scene.width {
                (x, scene.height) = (axis::LEFT, scene.height + 18.0);
            }
            scene.rect((x, scene.height), 11.0, 11.0, *colour);
            scene.text((x + 16.0, scene.height + 10.0), name, Type::BODY);
            x += width;
        }
        scene.height += 44.0;
    }
}

/// Which processes a picture is of.
pub fn caption(catalog: &Catalog, report: &analysis::report::Report) -> String {
    let Some(first) = report.images.first() else { return String::new() };
    let more = match report.images.len() as u64 - 1 {
        0 => String::new(),
        more => format!(" and {}", counted(more, "more process image")),
    };
    let state = if report.is_complete() { "" } else { "; the trace is incomplete" };
    let is_estimate = report.sites.iter().any(|figures| figures.site.is_estimated(catalog));
    let kind = match catalog.is_snapshot() {
        true if is_estimate => ", in a snapshot; the heap's sites are estimates",
        true => ", in a snapshot",
        false => "",
    };
    format!("{}{more}{kind}{state}", catalog.image(first.image).title())
}

/// The names of subjects.
pub fn names(resource_types: &[ResourceType]) -> String {
    resource_types
        .iter()
        .map(|resource_type| escape(&resource_type.name))
        .collect::<Vec<_>>()
        .join(", ")
}

fn amount(resource_type: &ResourceType, weight: Weight) -> String {
    crate::report::amount(weight, resource_type.shape)
}
