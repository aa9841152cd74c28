//! What keeps launches apart, down to the buffer and the two accesses.

use super::Census;
use serde::Serialize;

/// A launch of a plan, or a node that runs between launches, and why it is not part of another.
#[derive(Clone, Debug, Serialize)]
pub struct Apart {
    pub nodes: Census,
    /// The first of them.
    pub example: Option<String>,
    pub kind: &'static str,
    pub reason: String,
    pub wait: Option<Wait>,
}

/// All that has one reason.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Obstacle {
    pub kind: &'static str,
    pub reason: String,
    pub advice: &'static str,
    /// The nodes to change.
    pub nodes: Census,
    /// The first of them.
    pub example: String,
    /// How many it keeps apart in one run.
    pub launches: usize,
    /// The commonest first.
    pub waits: Vec<Waits>,
}

/// The first of the waits between two kernels.
#[derive(Clone, Debug, Serialize)]
pub struct Waits {
    pub launches: usize,
    #[serde(flatten)]
    pub first: Wait,
}

/// One node must run after another.
#[derive(Clone, Debug, Serialize)]
pub struct Wait {
    /// Where their accesses meet.
    pub buffer: Option<Buffer>,
    pub earlier: Party,
    pub later: Party,
}

#[derive(Clone, Debug, Serialize)]
pub struct Buffer {
    /// In hexadecimal, since JSON's numbers may not hold it.
    pub address: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Party {
    pub kernel: String,
    pub node: String,
    /// `None` where the order is kept whatever the two touch.
    pub access: Option<Access>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Access {
    /// `reads`, `writes` or `updates`.
    pub kind: &'static str,
    /// Its start and its end within the buffer. `None` if it may reach any byte.
    pub bytes: Option<[u64; 2]>,
    /// Where its pointer lies in the kernel's arguments.
    pub argument_offset: Option<u32>,
    pub variable: Option<String>,
}

impl Access {
    fn phrase(&self) -> String {
        let bytes =
            self.bytes.map_or("bytes that have no bound".into(), |[start, end]| format!("bytes {start}..{end}"));
        let through = match (&self.variable, self.argument_offset) {
            (Some(variable), _) => format!(" of `{variable}`"),
            (None, Some(offset)) => format!(", through the pointer at byte {offset} of its arguments"),
            (None, None) => String::new(),
        };
        format!("{} {bytes}{through}", self.kind)
    }
}

impl Wait {
    /// A heading, and then what belongs under it.
    pub fn lines(&self) -> Vec<String> {
        let [earlier, later] = [&self.earlier, &self.later].map(|it| format!("{} ({})", it.kernel, it.node));
        let (Some(first), Some(second)) = (&self.earlier.access, &self.later.access) else {
            return vec![format!("{later} waits for {earlier}")];
        };
        let place = match &self.buffer {
            Some(Buffer { address, bytes }) => format!("in the buffer of {bytes} bytes at {address}:"),
            None => "anywhere in memory:".into(),
        };
        vec![place, format!("{earlier} {}", first.phrase()), format!("{later} then {}", second.phrase())]
    }

    pub fn sentence(&self) -> String {
        match &self.lines()[..] {
            [place, first, second] => format!("{place} {first}; {second}"),
            lines => lines.concat(),
        }
    }
}

/// Words of a reason that the runtime gives, and for those its kind and what to try. The first that match count.
const KNOWN: [(&[&str], &str, &str); 20] = [
    (&["another stream"], "watched", "order that stream's work with the graph by an event"),
    (&["kept the graph's order"], "watched", "remove that, or keep it away from the graph's stream and memory"),
    (
        &["NVIDIA's own library code"],
        "library",
        "make fewer and larger calls of the library, as by batching, or write a small one as a kernel of your own",
    ),
    (&["KERNWELD_"], "setting", "unset that variable"),
    (&["nvdisasm"], "tools", "run `kernweld doctor`, which says how to get a working nvdisasm"),
    (&["the driver is older"], "tools", "install a newer driver"),
    (&["vprintf"], "unreadable", "build it without its printf, even if that never runs"),
    (
        &["changed no byte"],
        "unreadable",
        "nothing: it is tried again, and is fused once a launch of it has changed some data",
    ),
    (&["assembled with options"], "rounding", "build it without -G, a lower -O or --fmad=false"),
    (
        &["failed its check", "could not be checked", "is not lifted", "PTX"],
        "unreadable",
        "keep its PTX in the program, as `nvcc -arch=sm_90` does: that is fused where machine code cannot be",
    ),
    (
        &["cooperative", "cluster launch", "priority"],
        "attributes",
        "launch it plainly, or else outside the graph, which a cooperative kernel keeps in order",
    ),
    (&["another GPU", "another context", "primary one"], "context", "keep a graph to one GPU and its primary context"),
    (&["a copy"], "host-memory", "work in plain device memory, and copy once at the start and once at the end"),
    (
        &["a host, event"],
        "opaque",
        "submit it before or after the graph: nothing is fused across it, and one that can block keeps the whole graph in order",
    ),
    (
        &["update"],
        "updates",
        "keep the graph's kernels, shapes and buffers the same, and pass what changes through device memory",
    ),
    (&["allocates"], "allocations", "allocate before the capture, and free after the last launch"),
    (&["no plan was faster"], "no-gain", "nothing: its time goes to its kernels, not to their launches"),
    (&["nothing in it can be fused"], "no-gain", "capture more of the program's own kernels in it"),
    (
        &["not launched often enough", "not ready", "not in use"],
        "warm-up",
        "run for longer, and keep the cache, with which plans are ready sooner",
    ),
    (&["too many other graphs"], "too-many", "destroy the graphs that are no longer launched, and reuse the others"),
];

impl Obstacle {
    /// One of no nodes so far, whose reason is not the compiler's.
    pub fn named(reason: &str) -> Obstacle {
        let known = KNOWN.iter().find(|(words, ..)| words.iter().any(|words| reason.contains(words)));
        let otherwise = ("unsupported", "avoid that, or move it out of the graph that is launched most");
        let (kind, advice) = known.map_or(otherwise, |&(_, kind, advice)| (kind, advice));
        Obstacle { kind, reason: reason.into(), advice, ..Obstacle::default() }
    }
}
