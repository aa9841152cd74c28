//! Draws a graph in Graphviz's DOT language, with each child inside its parent.

use crate::{Dag, Expansion, NodeId, Payload, Place, Scope};
use std::fmt::Write;

/// Graphviz refuses a quoted string of more than 16 KiB.
const MAX_LABEL_CHARS: usize = 2000;

/// `describe` gives a node's lines of text. With an `expansion` of the graph, it also gets the node's flat index.
pub fn draw<T: Payload>(
    dag: &Dag<T>,
    expansion: Option<&Expansion>,
    describe: impl Fn(&T, Option<u32>) -> String,
) -> String {
    let mut drawing = Drawing { text: "digraph {\nnode [shape=box];\n".into(), clusters: 0, expansion, describe };
    drawing.cluster(dag, Some(Scope::WHOLE), "");
    drawing.text + "}\n"
}

struct Drawing<'a, F> {
    text: String,
    clusters: u32,
    expansion: Option<&'a Expansion>,
    describe: F,
}

impl<F> Drawing<'_, F> {
    /// `holder` is the statement of the child node that holds the graph, which stands for it in the parent's edges.
    fn cluster<T: Payload>(&mut self, dag: &Dag<T>, scope: Option<Scope>, holder: &str)
    where
        F: Fn(&T, Option<u32>) -> String,
    {
        let number = self.clusters;
        self.clusters += 1;
        let name = |id: NodeId| format!("n{number}_{}", id.0);
        let _ = write!(self.text, "subgraph cluster_{number} {{\n{holder}");
        for (id, payload) in dag.nodes() {
            let (flat, inner) = match self.expansion.and_then(|expansion| expansion.place(scope?, dag, id)) {
                Some(Place::Flat(flat)) => (Some(flat), None),
                Some(Place::Child(inner)) => (None, Some(inner)),
                None => (None, None),
            };
            let label = quote(&format!("{}: {}", id.0, (self.describe)(payload, flat)));
            match payload.contents() {
                Some(child) => self.cluster(child, inner, &format!("{} [label={label}, shape=tab];\n", name(id))),
                None => self.text += &format!("{} [label={label}];\n", name(id)),
            }
        }
        for (from, to) in dag.edges() {
            let _ = writeln!(self.text, "{} -> {};", name(from), name(to));
        }
        self.text += "}\n";
    }
}

/// A DOT string that shows `text` as it is.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_LABEL_CHARS => return quoted + "…\"",
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted += "\\n",
            '&' => quoted += "&amp;",
            _ if character.is_control() => quoted.push(char::REPLACEMENT_CHARACTER),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
