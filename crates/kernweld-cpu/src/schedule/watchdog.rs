//! Keeps work from waiting for ever behind work that waits for it.
//!
//! Saying that it may block would cost a host node more than calling it does, so this thread looks instead. A worker
//! that has begun nothing since the last look, and is asleep in the system or in a kernel that polls, is set aside until it
//! moves, and the roster replaces it. A host function that spins cannot be told from one that computes, so work that lies
//! unmoved gets a thread over the limit, and each such thread is admitted more slowly than the last.

use super::pool::Pool;
use super::roster::Staff;
use super::worker::{Duty, Seat};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(1);
/// With no work lying about, it looks less and less often, down to this.
const SLOWEST_TICK: Duration = Duration::from_millis(8);
/// How many ticks unmoved work waits for each thread over the limit, the new one included.
const PATIENCE: usize = 2;

struct Watched {
    seat: Arc<Seat>,
    /// Its beat and the length of its deque.
    last_seen: Option<(u64, usize)>,
    spins: u64,
}

pub fn watch(pool: &Arc<Pool>) {
    let mut watched: Vec<Watched> = Vec::new();
    let (mut tick, mut started, mut stuck_for) = (TICK, None, 0);
    while tick < SLOWEST_TICK || pool.keep_watch() {
        std::thread::sleep(tick);
        let seats = pool.seats.read();
        if !seats.iter().map(Arc::as_ptr).eq(watched.iter().map(|it| Arc::as_ptr(&it.seat))) {
            watched.clear();
            watched.extend(seats.iter().map(|seat| Watched {
                seat: seat.clone(),
                last_seen: None,
                spins: seat.spins.load(Relaxed),
            }));
        }
        drop(seats);

        let has_work = pool.has_work();
        tick = if has_work { TICK } else { SLOWEST_TICK.min(2 * tick) };
        let mut backlog = pool.backlog.lock();
        let mut is_stuck = started.replace(backlog.started) == Some(backlog.started) && backlog.promote();
        drop(backlog);
        for it in &mut watched {
            is_stuck |= it.holds_up_commands(has_work, pool);
        }
        if has_work {
            pool.roster.announce(pool);
        }
        stuck_for = if is_stuck { stuck_for + 1 } else { 0 };
        if stuck_for >= PATIENCE * (1 + pool.roster.census().0.saturating_sub(pool.workers).min(100)) {
            pool.roster.admit(pool);
            stuck_for = 0;
        }
    }
}

impl Watched {
    /// Also sets the thread aside, or takes it back.
    fn holds_up_commands(&mut self, has_work: bool, pool: &Arc<Pool>) -> bool {
        let mut duty = self.seat.duty.lock();
        let (beat, lying) = (self.seat.beat.load(Relaxed), self.seat.ready.len());
        let before = self.last_seen.replace((beat, lying));
        let is_still = before.is_some_and(|(earlier, _)| earlier == beat);
        let spins = self.seat.spins.load(Relaxed);
        let has_spun = std::mem::replace(&mut self.spins, spins) != spins;
        match *duty {
            Duty::Aside(since) if since != beat => duty.change(Duty::Working, pool),
            Duty::Working if is_still && has_work && (has_spun || is_asleep(self.seat.thread) == Some(true)) => {
                duty.change(Duty::Aside(beat), pool)
            }
            _ => {}
        }
        lying > 0 && before == Some((beat, lying))
    }
}

/// Whether the thread waits for something other than a core. Without `/proc`, it is dealt with as if it spun.
fn is_asleep(thread: libc::pid_t) -> Option<bool> {
    let (mut path, mut status) = (std::io::Cursor::new([0; 40]), [0; 64]);
    write!(path, "/proc/self/task/{thread}/stat").ok()?;
    let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?;
    let length = std::fs::File::open(path).ok()?.read(&mut status).ok()?;
    // The state follows the thread's name, which is in brackets.
    let name_end = status[..length].iter().rposition(|&byte| byte == b')')?;
    Some(*status.get(name_end + 2)? == b'S')
}
