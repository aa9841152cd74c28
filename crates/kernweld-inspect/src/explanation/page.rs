//! One HTML file that needs no network. Each view is laid out here, and the page's script only draws and searches.

use super::Explanation;
use super::layout::{Layout, TILE};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
struct Data {
    text: String,
    tile: [i64; 2],
    /// By such names as `graph`, `graph children repeats` and `plan repeats`, which say what is folded.
    views: BTreeMap<String, Layout>,
}

impl Explanation {
    pub fn to_html(&self) -> String {
        let mut views = BTreeMap::new();
        for (name, picture) in [("graph", &self.graph_picture), ("plan", &self.plan_picture)] {
            let has_children = picture.tiles.iter().any(|tile| tile.child.is_some());
            for children in ["", " children"].into_iter().take(1 + usize::from(has_children)) {
                for repeats in ["", " repeats"] {
                    let rows = picture.in_rows(!children.is_empty(), !repeats.is_empty());
                    views.insert([name, children, repeats].concat(), Layout::of(rows));
                }
            }
        }
        let data = serde_json::to_string(&Data { text: self.to_string(), tile: TILE, views });
        // With no `<`, a name cannot end the script that holds it.
        let data = data.expect("its maps have text for keys").replace('<', "\\u003c");
        format!("{}<script>\nconst data = {data};\n{}</script>\n", include_str!("page.html"), include_str!("page.js"))
    }
}
