//! Random host programs with no graph of their own to speak of. All that one observes is the same whether or not its
//! repeated calls are held back. `KERNWELD_TEST_SEEDS=FIRST..END` tries others.

use crate::harness::*;
use fastrand::Rng;
use kernweld::internal::{Policy, diagnostics, repeats};
use kernweld::*;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const BUFFERS: usize = 5;
const WORDS: u64 = 8;

/// The default one, two blocking ones and one that is not.
const STREAMS: usize = 4;

/// How an argument depends on the round.
#[derive(Clone, Copy, Debug)]
enum Vary {
    Never,
    Scalar,
    Buffers,
    Size,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Affine,
    Copy,
    CopyRows,
    Fill,
    Graph,
    // The rest could tell that calls are held.
    Read,
    ReadPinned,
    ReadOnAnotherThread,
    AwaitEvent,
    QueryEvent,
    QueryStream,
    Poll,
    HostFunction,
    Reallocate,
    Temporary,
    NewStream,
    Capture,
    TimingEvent,
    Refused,
}

const WORK: [Act; 8] =
    [Act::Affine, Act::Affine, Act::Affine, Act::Affine, Act::Copy, Act::CopyRows, Act::Fill, Act::Graph];

#[rustfmt::skip]
const OTHERS: [Act; 14] = {
    use Act::*;
    [Read, ReadOnAnotherThread, AwaitEvent, QueryEvent, QueryStream, Poll, HostFunction, Reallocate, Temporary, NewStream,
     Capture, TimingEvent, Refused, ReadPinned]
};

#[derive(Clone, Copy, Debug)]
struct Step {
    act: Act,
    stream: usize,
    buffers: [usize; 2],
    scalar: u32,
    vary: Vary,
}

fn step(random: &mut Rng, acts: &[Act], streams: &[usize]) -> Step {
    let first = random.usize(..BUFFERS);
    let vary = [Vary::Scalar, Vary::Buffers, Vary::Size].get(random.usize(..12)).copied().unwrap_or(Vary::Never);
    let (act, stream) = (*random.choice(acts).unwrap(), *random.choice(streams).unwrap());
    Step { act, stream, buffers: [first, (first + random.usize(1..BUFFERS)) % BUFFERS], scalar: random.u32(..), vary }
}

/// Each step with its round.
fn program(random: &mut Rng) -> Vec<(Step, u32)> {
    let mut all = Vec::new();
    for _ in 0..random.usize(1..3) {
        let streams = Vec::from_iter((0..random.usize(1..4)).map(|_| random.usize(..STREAMS)));
        let mut body = Vec::from_iter((0..random.usize(2..10)).map(|_| step(random, &WORK, &streams)));
        for _ in 0..random.usize(..3) {
            body.insert(random.usize(..=body.len()), step(random, &OTHERS, &streams));
        }
        let odds = *random.choice(&[30, 200, 10_000]).unwrap();
        for round in 0..random.u32(20..60) {
            for &usual in &body {
                match random.u32(..odds) {
                    0 => {}
                    1 => all.extend([(step(random, &WORK, &[0, 1, 2, 3]), round), (usual, round)]),
                    2 => all.extend([(step(random, &OTHERS, &[0, 1, 2, 3]), round), (usual, round)]),
                    _ => all.push((usual, round)),
                }
            }
        }
    }
    all
}

struct Buffer {
    address: u64,
    /// The stream that last used it, and an event that is recorded there after that use or just before the next.
    user: usize,
    used: Event,
}

struct Host<'a> {
    rig: &'a Rig,
    streams: Vec<Stream>,
    buffers: Vec<Buffer>,
    records_at_once: bool,
    /// Its launches on different streams are ordered by nothing but their being its launches.
    graph: (Executable, Node, u64),
    pinned: u64,
    polls: u32,
    seen: Vec<Vec<u32>>,
    called: Arc<Mutex<Vec<u32>>>,
}

fn pinned_word<'a>(address: u64) -> &'a AtomicU32 {
    // SAFETY: it is pinned memory that lives as long as the rig.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn new_stream(rig: &Rig, index: usize) -> Stream {
    match index {
        0 => rig.device.default_stream(),
        3 => rig.non_blocking_stream(),
        _ => rig.device.stream().unwrap(),
    }
}

impl Host<'_> {
    fn new(rig: &Rig, records_at_once: bool) -> Host<'_> {
        let buffer = |index| Buffer { address: rig.words(&[index; 8]), user: 0, used: rig.device.event().unwrap() };
        let own = rig.zeros(1);
        let (graph, [node, _]) = chain([rig.digit(own, 1), rig.digit(own, 2)]);
        let pinned = rig.device.allocate_bytes(4 * STREAMS as u64 + 4, MemoryKind::Pinned).unwrap();
        rig.write(pinned, &[0; STREAMS + 1]);
        Host {
            rig,
            streams: (0..STREAMS).map(|index| new_stream(rig, index)).collect(),
            buffers: (0..BUFFERS as u32).map(buffer).collect(),
            records_at_once,
            graph: (graph.instantiate(&rig.device).unwrap(), node, own),
            pinned,
            polls: 0,
            seen: Vec::new(),
            called: Arc::default(),
        }
    }

    /// The event after the buffer's last use.
    fn end_of(&self, buffer: usize) -> &Event {
        let Buffer { user, used, .. } = &self.buffers[buffer];
        if !self.records_at_once {
            self.streams[*user].record(used).unwrap();
        }
        used
    }

    /// Submits work on buffers, with no more order than it needs.
    fn submit(&mut self, stream: usize, buffers: &[usize], operation: Operation) {
        for &buffer in buffers {
            if !matches!([self.buffers[buffer].user, stream], [0..3, 0] | [0, 0..3])
                && self.buffers[buffer].user != stream
            {
                self.streams[stream].wait(self.end_of(buffer)).unwrap();
            }
        }
        self.streams[stream].submit(&operation).unwrap();
        for &buffer in buffers {
            self.buffers[buffer].user = stream;
            self.records_at_once.then(|| self.streams[stream].record(&self.buffers[buffer].used).unwrap());
        }
    }

    /// Reads a buffer through a stream that waits for nothing.
    fn peek(&mut self, buffer: usize) {
        let (stream, mut words) = (self.rig.non_blocking_stream(), vec![0; WORDS as usize]);
        stream.submit(&self.rig.copy(words.as_mut_ptr() as u64, self.buffers[buffer].address, WORDS)).unwrap();
        self.seen.push(words);
    }

    fn take(&mut self, Step { act, stream, mut buffers, mut scalar, vary }: Step, round: u32) {
        let (rig, mut words) = (self.rig, WORDS);
        match vary {
            Vary::Never => {}
            Vary::Scalar => scalar ^= round,
            Vary::Buffers => buffers.rotate_left(round as usize % 2),
            Vary::Size => words -= u64::from(round) % WORDS,
        }
        let ([first, _], [to, from]) = (buffers, buffers.map(|buffer| self.buffers[buffer].address));
        let affine = |to, from| {
            let arguments = [Address(to), Address(from), Word(3), Word(scalar)];
            rig.try_kernel("affine", LaunchShape::linear(words as u32, 1), &arguments).unwrap()
        };
        let queue = self.streams[stream].clone();
        match act {
            Act::Affine => self.submit(stream, &buffers, affine(to, from)),
            Act::Copy => self.submit(stream, &buffers, rig.copy(to, from, words)),
            Act::CopyRows => {
                let [to, from] = [to + 4, from].map(|address| Pitched::new(address, 16, 2));
                self.submit(stream, &buffers, rig.copy_box(to, from, [8, 2, 1]).unwrap());
            }
            Act::Fill => self.submit(stream, &[first], rig.fill(to, scalar, words.min(3))),
            Act::Graph => {
                let (executable, node, own) = &self.graph;
                executable.set(*node, &rig.digit(*own, scalar % 10)).unwrap();
                executable.launch(&queue).unwrap();
            }
            Act::Read => {
                let mut words = vec![0; WORDS as usize];
                self.submit(stream, &[first], rig.copy(words.as_mut_ptr() as u64, to, WORDS));
                self.seen.push(words);
            }
            Act::ReadPinned => {
                let copy = self.pinned + 4 * stream as u64;
                self.submit(stream, &[first], rig.copy(copy, to, 1));
                queue.synchronize().unwrap();
                self.seen.push(vec![pinned_word(copy).load(Acquire)]);
            }
            Act::ReadOnAnotherThread => {
                let user = &self.streams[self.buffers[first].user];
                std::thread::scope(|scope| _ = scope.spawn(|| user.synchronize().unwrap()));
                self.peek(first);
            }
            Act::AwaitEvent => {
                self.end_of(first).synchronize().unwrap();
                self.peek(first);
            }
            Act::QueryEvent => {
                let end = self.end_of(first);
                spin(|| end.is_complete().unwrap());
                self.peek(first);
            }
            Act::QueryStream => {
                spin(|| self.streams[self.buffers[first].user].is_idle().unwrap());
                self.peek(first);
            }
            Act::Poll => {
                let (flag, copy) = (self.pinned + 4 * STREAMS as u64, self.pinned + 4 * stream as u64);
                self.polls += 1;
                self.submit(stream, &[first], rig.accumulate(copy, to));
                queue.submit(&rig.store(flag, self.polls)).unwrap();
                spin(|| pinned_word(flag).load(Acquire) == self.polls);
                self.seen.push(vec![pinned_word(copy).load(Acquire)]);
            }
            Act::HostFunction => {
                let (copy, called) = (self.pinned + 4 * stream as u64, self.called.clone());
                self.submit(stream, &[first], rig.accumulate(copy, to));
                let note = move || called.lock().unwrap().push(pinned_word(copy).load(Acquire));
                queue.submit(&Operation::host(note)).unwrap();
            }
            Act::Reallocate => {
                let new = rig.device.allocate_bytes(4 * WORDS, MemoryKind::Device).unwrap();
                self.submit(stream, &[first], rig.copy(new, to, WORDS));
                rig.free(std::mem::replace(&mut self.buffers[first].address, new)).unwrap();
            }
            Act::Temporary => {
                let temporary = rig.device.zeroed::<u32>(WORDS as usize).unwrap();
                self.submit(stream, &buffers[1..], affine(temporary.address(), from));
                self.submit(stream, &buffers, affine(to, temporary.address()));
            }
            Act::NewStream => {
                let new = new_stream(rig, stream);
                rig.link(&queue, &new);
                self.streams[stream] = new;
            }
            Act::Capture => self.seen.push(vec![rig.capture(|| rig.submit(affine(to, from))).nodes().len() as u32]),
            Act::TimingEvent => {
                let [start, end] = [(); 2].map(|()| rig.device.timing_event().unwrap());
                queue.record(&start).unwrap();
                self.submit(stream, &buffers, affine(to, from));
                queue.record(&end).and_then(|()| end.synchronize()).unwrap();
                self.seen.push(vec![u32::from(end.seconds_since(&start).unwrap() > 0.0)]);
            }
            Act::Refused => {
                let gone = rig.zeros(WORDS as usize);
                let stale = affine(gone, from);
                rig.free(gone).unwrap();
                refused(queue.submit(&stale), ErrorKind::FreedMemory, "freed");
            }
        }
    }

    fn all_that_it_saw(mut self) -> Vec<Vec<u32>> {
        self.rig.device.synchronize().unwrap();
        (0..BUFFERS).for_each(|buffer| self.peek(buffer));
        let mut called = self.called.lock().unwrap().clone();
        // Those of different streams have no order.
        called.sort_unstable();
        [self.seen, vec![called, self.rig.read(self.graph.2, 1)]].concat()
    }
}

pub fn spin(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(60), "the work never came");
        std::thread::yield_now();
    }
}

#[test]
fn a_program_sees_the_same_whether_or_not_its_calls_are_held() {
    let given = std::env::var("KERNWELD_TEST_SEEDS").unwrap_or("0..40".into());
    let [first, end] = <[&str; 2]>::from(given.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    // Rounds that ran as graphs: all, on several streams, with a graph in them. And departures.
    let mut counts = [0; 4];
    for seed in first..end {
        let mut random = Rng::with_seed(seed);
        let (steps, records_at_once) = (program(&mut random), random.u32(..3) == 0);
        let mut holding = every_setting()
            .swap_remove([3, 3, 3, 1, 2, usize::from(device_kind() == DeviceKind::Cpu) + 3][seed as usize % 6]);
        let (has_trials, pieces) =
            (seed % 5 == 0, [None, Some(2), None, Some(3), None, None, Some(2)][seed as usize % 7]);
        diagnostics(&mut holding).holding =
            Some(Policy { least_calls: 4, has_trials, pieces, has_timer: true, explain: None });
        let [expected, seen] = [settings(Level::Plain), holding].map(|settings| {
            with(&settings, |rig| {
                let mut host = Host::new(rig, records_at_once);
                steps.iter().for_each(|&(step, round)| host.take(step, round));
                for repeat in repeats(&rig.device) {
                    let kinds = [true, repeat.streams > 1, repeat.census.contains_key("graph launch")];
                    counts.iter_mut().zip(kinds).for_each(|(count, is_so)| *count += repeat.held * u64::from(is_so));
                    counts[3] += repeat.departures;
                }
                host.all_that_it_saw()
            })
        });
        assert!(seen == expected, "seed {seed}");
    }
    println!("{counts:?}");
    assert!(counts.iter().all(|&count| count >= end - first), "{counts:?}");
}
