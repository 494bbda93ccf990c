//! A call tree drawn without Graphviz.

use analysis::calltree::{CallTree, Label};

use super::layout::lay_out;
use super::{describe, lines};
use crate::chart::{MARGIN, Sheet};
use crate::scene::{Anchor, Colour, Pen, Point, Scene, Type, font};

const HALF_HEIGHT: f64 = 25.0;
const ROW: f64 = 82.0;
/// How far the points of an end's diamond reach beyond its words.
const POINT: f64 = 22.0;
const EDGE: Pen = Pen::solid(Colour(0x8b949e), 1.1);

fn arrow(scene: &mut Scene, (x, y): Point, back: f64) {
    scene.polygon(vec![(x, y), (x - 3.5, y + back), (x + 3.5, y + back)], Colour::MUTED);
}

/// Draws the tree of the resources that `name` names, and widens the sheet as needed.
pub fn draw(sheet: &mut Sheet, tree: &CallTree, name: &str) {
    let labels: Vec<_> = tree.nodes.iter().map(|node| lines(tree, node)).collect();
    let fit = |line: &String| font::fit(line, 11.0, 230.0);
    let widest = |lines: &Vec<String>| {
        lines.iter().map(|line| font::width(&fit(line), 11.0)).fold(0.0, f64::max)
    };
    let widths: Vec<_> = labels
        .iter()
        .zip(&tree.nodes)
        .map(|(lines, node)| widest(lines) + 16.0 + if node.is_end { 2.0 * POINT } else { 0.0 })
        .collect();
    let layout = lay_out(&widths, &tree.edges);
    sheet.scene.width = sheet.scene.width.max(layout.width + 2.0 * MARGIN);
    sheet.heading(&format!("{name}: call tree"), &[describe(tree, sheet.unreleased).join("; ")]);
    let scene = &mut sheet.scene;
    let (left, top) = ((scene.width - layout.width) / 2.0, scene.height + HALF_HEIGHT + 4.0);
    let middle =
        |index: usize| (left + layout.places[index].1, top + layout.places[index].0 as f64 * ROW);

    for (route, points_up) in &layout.routes {
        let (x, y) = middle(route[0]);
        if route[0] == route[1] {
            let x = x + widths[route[0]] / 2.0;
            scene.curve(
                vec![
                    (x - 12.0, y - 10.0),
                    (x + 18.0, y - 22.0),
                    (x + 18.0, y + 22.0),
                    (x - 12.0, y + 10.0),
                ],
                EDGE,
            );
            continue;
        }
        // Edges that point up keep to one side, clear of their opposites.
        let aside = if *points_up { 12.0 } else { 0.0 };
        let (start, mut points) = ((x + aside, y + HALF_HEIGHT), Vec::new());
        points.push(start);
        for &at in &route[1..] {
            let (from, (x, y)) = (points[points.len() - 1], middle(at));
            let (x, y) = (x + if at < widths.len() { aside } else { 0.0 }, y - HALF_HEIGHT);
            points.extend([(from.0, from.1 + 16.0), (x, y - 24.0), (x, y - 4.0)]);
            points.extend([(x, if at < widths.len() { y } else { y + 2.0 * HALF_HEIGHT }); 3]);
        }
        let end = points[points.len() - 1];
        scene.curve(points, EDGE);
        arrow(scene, if *points_up { start } else { end }, if *points_up { 7.0 } else { -7.0 });
    }
    for (at, (node, lines)) in tree.nodes.iter().zip(&labels).enumerate() {
        let ((x, y), half) = (middle(at), widths[at] / 2.0);
        let flat = half - if node.is_end { POINT } else { 0.0 };
        let outline =
            [(-half, 0.0), (-flat, -1.0), (flat, -1.0), (half, 0.0), (flat, 1.0), (-flat, 1.0)];
        let plain = if node.is_hot { Colour(0xfdf1f0) } else { Colour::WHITE };
        let fill = if node.is_end || node.acquires_itself { Colour(0xdde1e6) } else { plain };
        let pen = match node.label {
            Label::Hidden(_) => Pen::dashed(Colour::GREY, 1.0),
            Label::Call(_) if node.is_hot => Pen::solid(Colour::RED, 1.8),
            Label::Call(_) => Pen::solid(Colour::MUTED, 1.0),
        };
        scene
            .polygon(outline.map(|(dx, dy)| (x + dx, y + dy * HALF_HEIGHT)).into(), fill)
            .edge(pen)
            .tip(lines.join("\n"));
        for (row, line) in lines.iter().enumerate() {
            let y = y + 11.0 + (row as f64 - lines.len() as f64 / 2.0) * 14.0;
            scene.text((x, y), fit(line), Type { size: 11.0, ..Type::BODY }.at(Anchor::Middle));
        }
        scene.height = scene.height.max(y + HALF_HEIGHT + 24.0);
    }
}
