//! The graph and its plan side by side, with repeats folded.

use super::layout::{Frame, Layout, Placed, TILE};
use super::{Explanation, LinkKind, counted};

const HEAD: i64 = 64;
const FOOT: i64 = 24;
const STYLE: &str = "text{font:12px sans-serif;text-anchor:middle}.head{font-size:15px;font-weight:bold}\
    .note{font-size:11px;fill:#444}rect{stroke:#666}path{fill:none;stroke:#555}\
    .dropped{stroke:#d22;stroke-dasharray:4 3}.overlapped{stroke:#17b;stroke-width:2}\
    .frame{fill:#f7f7f7;stroke:#bbb}";

fn escaped(text: &str) -> String {
    let legal = |character: char| {
        character == '\n' || !(character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}'))
    };
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(|character| !legal(character), "\u{fffd}")
}

fn panel(layout: &Layout, left: i64, heading: &str) -> String {
    let ([width, height], middle) = (TILE, layout.width / 2);
    let mut svg = format!("<g transform='translate({left} {HEAD})'><text x='{middle}' class='head'>{heading}</text>\n");
    for Frame { top, bottom, times } in &layout.frames {
        let (wide, high) = (layout.width - 12, bottom - top);
        svg += &format!("<rect class='frame' x='6' y='{top}' width='{wide}' height='{high}' rx='8'/>");
        svg += &format!("<text x='31' y='{}'>× {times}</text>\n", top + high / 2 + 4);
    }
    for link in &layout.links {
        let (from, to) = (&layout.tiles[link.from as usize], &layout.tiles[link.to as usize]);
        let [x0, y0, x1, y1] = [from.x + width / 2, from.y + height, to.x + width / 2, to.y];
        let class = match link.kind {
            LinkKind::Kept => "kept",
            LinkKind::Overlapped => "overlapped",
            LinkKind::Dropped => "dropped",
        };
        svg += &format!("<path class='{class}' d='M{x0} {y0}C{x0} {0} {x1} {0} {x1} {y1}'/>\n", (y0 + y1) / 2);
    }
    for Placed { x, y, lines: [title, note], detail, fill } in &layout.tiles {
        let baseline = if note.is_empty() { 22 } else { 15 };
        let [title, note, detail] = [title, note, detail].map(|text| escaped(text));
        svg += &format!(
            "<g transform='translate({x} {y})'><title>{detail}</title>\
             <rect width='{width}' height='{height}' rx='5' fill='{fill}'/><text x='{0}' y='{baseline}'>{title}</text>\
             <text x='{0}' y='29' class='note'>{note}</text></g>\n",
            width / 2
        );
    }
    svg + "</g>\n"
}

impl Explanation {
    pub fn to_svg(&self) -> String {
        let [graph, plan] =
            [&self.graph_picture, &self.plan_picture].map(|picture| Layout::of(picture.in_rows(false, true)));
        let (width, height) = (graph.width + plan.width, HEAD + graph.height.max(plan.height) + FOOT);
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}'>\n\
             <style>{STYLE}</style><path d='M0 0H{width}V{height}H0z' style='fill:#fff;stroke:none'/>\n\
             <text x='{middle}' y='22'>{}</text>\n{}{}<text x='{middle}' y='{}' class='note'>\
             One colour is fused together. Red dashes: edges dropped. Blue: launches that overlap.</text>\n</svg>\n",
            escaped(&self.headline()),
            panel(&graph, 0, &format!("Graph: {}", counted(self.nodes, "node", "nodes"))),
            panel(&plan, graph.width, &format!("Plan: {}", counted(self.launches, "launch", "launches"))),
            height - 12,
            middle = width / 2,
        )
    }
}
