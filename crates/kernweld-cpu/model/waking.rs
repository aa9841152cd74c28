//! The roster, with no watchdog to make up for its mistakes.

use crate::explore;
use crate::roster::{Roster, Staff};
use crate::sync::{AtomicU32, BELL, Mutex, TIMES_OUT};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Work is a bit in a word that is only accessed relaxed, so all ordering is the roster's.
struct Pool {
    roster: Roster,
    lying: AtomicU32,
    pieces: Vec<Piece>,
    done: Mutex<u32>,
    progress: loom::sync::Condvar,
}

type Piece = fn(&Arc<Pool>);

impl Staff for Arc<Pool> {
    fn has_work(&self) -> bool {
        self.lying.load(Relaxed) != 0
    }

    fn hire(&self) -> bool {
        let pool = self.clone();
        loom::thread::spawn(move || work(&pool));
        true
    }
}

/// The same calls as `Worker::work`.
fn work(pool: &Arc<Pool>) {
    loop {
        while let Ok(before) = pool.lying.fetch_update(Relaxed, Relaxed, |bits| Some(bits & bits.checked_sub(1)?)) {
            let piece = before.trailing_zeros();
            pool.roster.start(pool);
            pool.pieces[piece as usize](pool);
            *pool.done.lock().unwrap() |= 1 << piece;
            pool.progress.notify_all();
            if pool.roster.finish() {
                break;
            }
        }
        if !pool.roster.rest(pool) {
            return;
        }
    }
}

fn lay(pool: &Arc<Pool>, piece: u32) {
    pool.lying.fetch_or(1 << piece, Relaxed);
    pool.roster.announce(pool);
}

fn wait_for(pool: &Pool, piece: u32) {
    let mut done = pool.done.lock().unwrap();
    while *done & 1 << piece == 0 {
        done = pool.progress.wait(done).unwrap();
    }
}

/// Every piece must run, both if sleepers never retire and if they do so at once.
fn check(limit: usize, preemptions: usize, pieces: &[Piece], outsider: Piece) {
    for retires in [false, true] {
        let pieces = pieces.to_vec();
        explore(preemptions, move || {
            TIMES_OUT.set(retires);
            let (lying, done, progress) = (AtomicU32::new(0), Mutex::new(0), loom::sync::Condvar::new());
            let pool = Arc::new(Pool { roster: Roster::new(limit), lying, pieces: pieces.clone(), done, progress });
            outsider(&pool);
            (0..pieces.len() as u32).for_each(|piece| wait_for(&pool, piece));
            TIMES_OUT.set(true);
            // Takes the lock, so whoever did not see that is asleep by now.
            pool.roster.census();
            BELL.take().unwrap().notify_all();
        });
    }
}

#[test]
fn work_laid_while_the_only_thread_goes_to_sleep_is_run() {
    let alone: Piece = |pool| assert_eq!(pool.roster.census(), (1, 0));
    check(1, 5, &[alone, alone], |pool| (0..2).for_each(|piece| lay(pool, piece)));
}

#[test]
fn work_laid_while_the_last_searcher_starts_working_gets_another_thread() {
    check(2, 3, &[|pool| wait_for(pool, 1), |_| {}], |pool| (0..2).for_each(|piece| lay(pool, piece)));
}

#[test]
fn work_that_a_busy_thread_lays_reaches_one_that_is_going_to_sleep() {
    let parent: Piece = |pool| {
        lay(pool, 2);
        wait_for(pool, 2);
    };
    check(2, 2, &[parent, |_| {}, |_| {}], |pool| {
        pool.lying.fetch_or(0b11, Relaxed);
        pool.roster.recruit(2, pool);
    });
}

#[test]
fn a_thread_that_steps_aside_is_replaced() {
    let blocked: Piece = |pool| {
        pool.roster.step_aside(pool);
        wait_for(pool, 1);
        pool.roster.step_back();
    };
    check(1, 3, &[blocked, |_| {}], |pool| (0..2).for_each(|piece| lay(pool, piece)));
}

#[test]
fn a_thread_admitted_over_the_limit_runs_what_is_held_up() {
    check(1, 3, &[|pool| wait_for(pool, 1), |_| {}], |pool| {
        (0..2).for_each(|piece| lay(pool, piece));
        pool.roster.admit(pool);
    });
}
