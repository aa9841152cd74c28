//! A timeline in the JSON trace format that Perfetto and Chrome read.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::{Value, json};

const END: &str = "\n]}\n";

/// The file is whole after every flush, so a program that crashes leaves what it had done.
pub struct Timeline {
    file: File,
    unwritten: String,
    /// Each is a stream and one of its queues, or `None` for its launches as a whole.
    tracks: Vec<(usize, Option<u32>)>,
    streams: Vec<usize>,
}

pub struct Span<'a> {
    /// Any number that tells the stream from others.
    pub stream: usize,
    pub queue: Option<u32>,
    pub name: &'a str,
    /// In seconds.
    pub start: f64,
    pub end: f64,
    pub details: Value,
}

impl Timeline {
    pub fn create(path: &Path) -> io::Result<Timeline> {
        let mut file = File::create(path)?;
        let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "kernweld"}});
        write!(file, "{{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{process}{END}")?;
        Ok(Timeline { file, unwritten: String::new(), tracks: Vec::new(), streams: Vec::new() })
    }

    pub fn add(&mut self, span: Span) {
        let stream = index_in(&mut self.streams, span.stream).0;
        let (track, is_new) = index_in(&mut self.tracks, (stream, span.queue));
        // A thread with the process's number, or with none, would be drawn specially.
        let track = track + 2;
        if is_new {
            let name = span.queue.map_or(format!("stream {stream}"), |queue| format!("stream {stream}, queue {queue}"));
            self.push(json!({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}));
        }
        // Whole nanoseconds, so that rounding cannot make neighbours overlap.
        let [start, end] = [span.start, span.end.max(span.start)].map(|seconds| (seconds * 1e9).round());
        let (ts, dur) = (start / 1e3, (end - start) / 1e3);
        self.push(
            json!({"ph": "X", "pid": 1, "tid": track, "name": span.name, "ts": ts, "dur": dur, "args": span.details}),
        );
    }

    fn push(&mut self, event: Value) {
        self.unwritten += &format!(",\n{event}");
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.seek(SeekFrom::End(-(END.len() as i64)))?;
        self.file.write_all((std::mem::take(&mut self.unwritten) + END).as_bytes())
    }
}

fn index_in<T: PartialEq>(known: &mut Vec<T>, item: T) -> (usize, bool) {
    known.iter().position(|other| *other == item).map_or_else(
        || {
            known.push(item);
            (known.len() - 1, true)
        },
        |index| (index, false),
    )
}
