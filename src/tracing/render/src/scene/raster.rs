//! A scene as pixels: in PNG, or in Encapsulated PostScript.

use std::io::{self, Write};

use tiny_skia::{
    Color, FillRule, LineJoin, Paint, Path, PathBuilder, Pixmap, Stroke, StrokeDash, Transform,
};
use ttf_parser::OutlineBuilder;

use super::{Anchor, Colour, Item, Outline, Point, Scene, Shape, Type, font};

/// Each takes four bytes while it is drawn.
const MAX_PIXELS: f64 = 250e6;

pub fn write_png(scene: &Scene, out: &mut dyn Write, scale: f64) -> io::Result<()> {
    out.write_all(&draw(scene, scale)?.encode_png().map_err(io::Error::other)?)
}

/// With two pixels to a point, for print.
pub fn write_eps(scene: &Scene, out: &mut dyn Write, scale: f64) -> io::Result<()> {
    let pixels = draw(scene, 2.0 * scale)?;
    let (width, height) = (pixels.width(), pixels.height());
    let (right, top) = (width.div_ceil(2), height.div_ceil(2));
    writeln!(out, "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 {right} {top}\n%%LanguageLevel: 3")?;
    writeln!(out, "{right} {top} scale {width} {height} 8 [{width} 0 0 -{height} 0 {height}]")?;
    writeln!(out, "currentfile /ASCIIHexDecode filter /FlateDecode filter false 3 colorimage")?;
    let colours: Vec<u8> = pixels.data().chunks(4).flat_map(|pixel| &pixel[..3]).copied().collect();
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(&colours)?;
    for line in packer.finish()?.chunks(40) {
        write!(out, "\n{}", symbols::hex(line))?;
    }
    writeln!(out, ">\nshowpage\n%%EOF")
}

fn draw(scene: &Scene, scale: f64) -> io::Result<Pixmap> {
    let [width, height] = [scene.width, scene.height].map(|side| (side.ceil() * scale).ceil());
    let fits = width * height <= MAX_PIXELS;
    let Some(mut pixels) = fits.then(|| Pixmap::new(width as u32, height as u32)).flatten() else {
        return Err(io::Error::other(format!(
            "{width} by {height} pixels are too many to draw; write SVG, or lower the scale"
        )));
    };
    pixels.fill(Color::WHITE);
    let view = Transform::from_scale(scale as f32, scale as f32);
    for item in &scene.items {
        match item {
            Item::Shape(shape) => draw_shape(&mut pixels, shape, view),
            Item::Text(at, text, style) => draw_text(&mut pixels, *at, text, style, view),
        }
    }
    Ok(pixels)
}

fn paint(colour: Colour) -> Paint<'static> {
    let [_, red, green, blue] = colour.0.to_be_bytes();
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, u8::MAX);
    paint
}

fn path(outline: &Outline) -> Option<Path> {
    let (Outline::Polygon(points) | Outline::Line(points) | Outline::Curve(points)) = outline;
    let points: Vec<_> = points.iter().map(|&(x, y)| (x as f32, y as f32)).collect();
    let (&(x, y), rest) = points.split_first()?;
    let mut path = PathBuilder::new();
    path.move_to(x, y);
    if let Outline::Curve(_) = outline {
        for [a, b, end] in rest.as_chunks().0 {
            path.cubic_to(a.0, a.1, b.0, b.1, end.0, end.1);
        }
    } else {
        rest.iter().for_each(|&(x, y)| path.line_to(x, y));
    }
    if let Outline::Polygon(_) = outline {
        path.close();
    }
    path.finish()
}

fn draw_shape(pixels: &mut Pixmap, shape: &Shape, view: Transform) {
    let Some(path) = path(&shape.outline) else { return };
    if let Some(fill) = shape.fill {
        pixels.fill_path(&path, &paint(fill), FillRule::Winding, view, None);
    }
    if let Some(pen) = shape.pen {
        let stroke = Stroke {
            width: pen.width as f32,
            line_join: LineJoin::Round,
            dash: pen.dashed.then(|| StrokeDash::new(vec![5.0, 3.0], 0.0)).flatten(),
            ..Stroke::default()
        };
        pixels.stroke_path(&path, &paint(pen.colour), &stroke, view, None);
    }
}

fn draw_text(pixels: &mut Pixmap, (x, y): Point, text: &str, style: &Type, view: Transform) {
    let before = match style.anchor {
        Anchor::Start => 0.0,
        Anchor::Middle => 0.5,
        Anchor::End => 1.0,
    };
    let mut x = x - before * font::width(text, style.size);
    let unit = style.size as f32 / f32::from(font::FACE.units_per_em());
    let paint = paint(style.colour);
    for (glyph, advance) in text.chars().map(font::glyph) {
        let mut outline = Glyph(PathBuilder::new());
        font::FACE.outline_glyph(glyph, &mut outline);
        if let Some(path) = outline.0.finish() {
            // A baseline on a whole pixel keeps small letters sharp.
            let place = view.pre_translate(x as f32, y.round() as f32).pre_scale(unit, -unit);
            pixels.fill_path(&path, &paint, FillRule::Winding, place, None);
        }
        x += advance * style.size;
    }
}

struct Glyph(PathBuilder);

impl OutlineBuilder for Glyph {
    fn move_to(&mut self, x: f32, y: f32) {
        self.0.move_to(x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.0.line_to(x, y);
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        self.0.quad_to(x1, y1, x, y);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        self.0.cubic_to(x1, y1, x2, y2, x, y);
    }

    fn close(&mut self) {
        self.0.close();
    }
}
