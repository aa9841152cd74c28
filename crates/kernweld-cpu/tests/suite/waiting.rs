//! A thread that waits for the device may run blocks itself, and must come out as it went in.

use crate::rig::*;
use kernweld_device::*;

const BLOCKS: u32 = 512;

/// Launches that are long enough to share and short enough for the waiter. In every eighth, the last half of the blocks,
/// which is a helper's share, goes wild.
fn launch_and_wait(after_each: impl Fn()) {
    let rig = cpu(2, None);
    let body = "setp.ge.u32 p0, b, 256; @p0 ld.global.u32 r0, [extra];
                ld.global.u32 x, [mine]; add.rn.f32 x, x, 0f00000001;";
    let (kernel, words) = (rig.kernel("", body), 256 * BLOCKS as usize);
    let (counted, spoiled) = (rig.buffer(&vec![0; words]), rig.buffer(&vec![0; words]));
    for round in 1..=400 {
        let is_wild = round % 8 == 0;
        rig.submit(Work::Kernel(launch(&kernel, BLOCKS, 256, if is_wild { [spoiled, 8] } else { [counted, spoiled] })));
        match rig.queue.synchronize() {
            Ok(()) => assert!(!is_wild),
            Err(error) => {
                assert!(is_wild && matches!(error, Error::Fault(Fault { kind: FaultKind::IllegalAddress, .. })))
            }
        }
        after_each();
    }
    assert!(rig.read(counted, words).iter().all(|&subnormal| subnormal == 350));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn it_keeps_its_floating_point_mode_to_itself() {
    const FLUSHING: u32 = 0x9fc0;
    // SAFETY: this thread does no arithmetic that the mode would change, and ends with the test.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &FLUSHING) };
    launch_and_wait(|| {
        let mut mode = 0u32;
        // SAFETY: it writes one word.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut mode) };
        assert_eq!(mode & !0x3f, FLUSHING);
    });
}

#[test]
fn it_may_have_blocked_every_signal() {
    // SAFETY: the set is ours, and only this thread's mask changes.
    let mask = |how, fill: unsafe extern "C" fn(*mut libc::sigset_t) -> i32| unsafe {
        let [mut new, mut old] = [std::mem::zeroed(); 2];
        fill(&mut new);
        libc::pthread_sigmask(how, &new, &mut old);
        libc::sigismember(&old, libc::SIGSEGV)
    };
    mask(libc::SIG_SETMASK, libc::sigfillset);
    launch_and_wait(|| assert_eq!(mask(libc::SIG_BLOCK, libc::sigemptyset), 1));
}
