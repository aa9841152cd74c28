//! Kernels that cannot be loaded, that fail, and that are audited. These run on the CPU only: a fault ends a GPU's context.

use crate::calls::string;
use crate::rig::*;
use kernweld_cpu::Vectors;
use kernweld_device::*;
use std::sync::Arc;

const WILD_STORE: &str = "setp.eq.u32 p0, g, 70; mov.u64 d0, 16; @p0 st.global.u32 [d0], t;";

fn fault_of<T>(result: Result<T>) -> Fault {
    match result {
        Err(Error::Fault(fault)) => fault,
        other => panic!("expected a fault, and got {:?}", other.err()),
    }
}

/// The kernel fails as described, and then the device still works.
#[track_caller]
fn check_fault(declarations: &str, body: &str, kind: FaultKind, words: &str) {
    for rig in cpus() {
        let fault = fault_of(rig.run(&rig.kernel(declarations, body), 4, 64));
        assert!(fault.kind == kind && fault.cause.contains("kernel test") && fault.cause.contains(words), "{fault:?}");
        assert_eq!(rig.run(&rig.kernel("", "bar.sync 0; mov.u32 x, g;"), 2, 2).unwrap(), [0, 1, 2, 3]);
    }
}

#[test]
fn an_instruction_that_is_lacking_is_named_with_its_line() {
    let refusal = |declarations: &str, instruction: &str| {
        let text = module(declarations, instruction) + ".entry other() { ret; }";
        let line = 1 + text.lines().position(|line| line.contains(instruction)).unwrap();
        let module = cpu(1, None).load(&text);
        module.kernel("other").unwrap();
        let why = module.kernel("test").unwrap_err().to_string();
        assert!(why.contains(&format!("line {line}: `{}`", instruction.split([' ', ';']).next().unwrap())), "{why}");
        why
    };
    refusal("", "movmatrix.sync.aligned.m8n8.trans.b8 r0, r1;");
    refusal("", "ldmatrix.sync.aligned.m8n8.x2.b16 {r0}, [d0];");
    refusal(
        "",
        "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {r0, r1, r2, r3}, {r4, r5}, {r6, r7}, {r0, r1, r2, r3};",
    );
    refusal("", "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [d0, {r0}], [r1];");
    refusal("", "barrier.cluster.arrive;");
    assert!(refusal("", "fma.rn.oob.f16 h0, h1, h2, h3;").contains("with .oob"));
    assert!(refusal("", "mov.u32 r0, %pm0;").contains("%pm0"));
    assert!(refusal(".extern .func elsewhere();", "call elsewhere, ();").contains("calls elsewhere"));
}

#[test]
fn traps_and_asserts() {
    check_fault(
        "",
        "bar.sync 0; setp.eq.u32 p0, g, 70; @p0 trap;",
        FaultKind::Trap,
        "thread [6, 0, 0] of block [1, 0, 0]",
    );
    let declarations =
        ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);"
            .to_owned()
            + &string("text", "i < n");
    let body = "cvta.global.u64 d0, text; call __assertfail, (d0, d0, 12, d0, 1);";
    check_fault(&declarations, body, FaultKind::Assert, "assertion `i < n` failed at i < n:12");
}

#[test]
fn wild_addresses() {
    let wild =
        |declarations: &str, body: &str, words: &str| check_fault(declarations, body, FaultKind::IllegalAddress, words);
    wild("", WILD_STORE, "illegal address 0x10, in ");
    // A warp in vectors makes one access for all its threads.
    for (vectors, who) in
        [(Vectors::Off, "thread [6, 0, 0]"), (Vectors::Widest, "the warp that starts at thread [0, 0, 0]")]
    {
        let rig = cpu_with(vectors);
        let cause = fault_of(rig.run(&rig.kernel("", WILD_STORE), 4, 64)).cause;
        assert!(cause.contains(&format!("in {who} of block [1, 0, 0]")), "{cause}");
    }
    wild("", "mov.u64 d0, 0x8000000000000000; ld.u32 r0, [d0];", "illegal address");
    wild("", "mov.u32 r0, -4; st.shared.u32 [r0], t;", "illegal address");
    wild("", "table: .branchtargets only; brx.idx t, table; only:", "past the end of its table");
    wild("", "shape: .callprototype _ (); call out, (), shape;", "no function");
    wild(".func endless() { call endless, (); ret; }", "call endless, ();", "stack overflow");
    wild(
        ".func endless() { call endless, (); bar.sync 0; call endless, (); ret; }",
        "call endless, ();",
        "stack overflow",
    );
    wild(
        ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v);",
        "call (x), vprintf, (8, 0);",
        "illegal address",
    );
}

#[test]
fn a_deadlock_is_a_fault() {
    let body = "shr.u32 r0, t, 5; bar.sync r0, 64;";
    check_fault("", body, FaultKind::Other, "32 at barrier 0 of 64 threads, 32 at barrier 1 of 64 threads");
}

#[test]
fn a_fault_ends_blocks_that_spin() {
    let body = format!("{WILD_STORE} spin: ld.volatile.u32 x, [extra]; setp.eq.u32 p1, x, 0; @p1 bra spin;");
    check_fault("", &body, FaultKind::IllegalAddress, "illegal address");
}

#[test]
fn a_fault_names_its_node_skips_what_follows_and_is_reported_once() {
    for rig in cpus() {
        let (out, event, waiter) =
            (rig.buffer(&[0; 128]), rig.device.event(false).unwrap(), rig.device.queue(0).unwrap());
        let work = |body, blocks| Work::Kernel(launch(&rig.kernel("", body), blocks, 1, [out, 0]));
        let count = work("ld.global.u32 x, [mine]; add.u32 x, x, 1;", 1);
        let commands = [count.clone(), work("trap;", 9), count.clone()];
        let chain = (0..).zip(commands).map(|(index, work)| command(work, &[0, 1][..index], 10 + index as u32));
        rig.replay(&rig.prebuild(chain.collect()));
        rig.submit(count.clone());
        rig.queue.record(&event).unwrap();
        waiter.wait(&event).unwrap();
        submit(&waiter, count.clone());
        assert_eq!(fault_of(rig.queue.synchronize()).place.unwrap(), "nodes [11]");
        assert_eq!(fault_of(waiter.synchronize()).kind, FaultKind::Trap);
        assert!(event.is_complete().unwrap() && waiter.is_idle().unwrap());
        rig.submit(count);
        assert_eq!(rig.read(out, 1), [2]);
    }
}

#[test]
fn a_branch_shares_its_faults() {
    let rig = cpu(2, None);
    let (branch, event) = (rig.queue.branch(3).unwrap(), rig.device.event(false).unwrap());
    branch.call(Arc::new(|| panic!("on purpose"))).unwrap();
    branch.record(&event).unwrap();
    assert!(event.synchronize().is_err());
    assert!(fault_of(rig.queue.synchronize()).cause.contains("panicked"));
    branch.synchronize().unwrap();
}

#[test]
fn the_program_keeps_its_own_signal_handlers() {
    extern "C" fn theirs(_: libc::c_int) {
        // SAFETY: `_exit` may be called from a handler.
        unsafe { libc::_exit(42) }
    }
    if let Some(output) = in_own_process("faults::the_program_keeps_its_own_signal_handlers") {
        assert!(String::from_utf8_lossy(&output.stderr).contains("survived"), "{output:?}");
        return assert_eq!(output.status.code(), Some(42));
    }
    let rig = cpu(2, None);
    for _ in 0..3 {
        // SAFETY: the handler has the right signature, and this process runs no other test.
        unsafe { libc::signal(libc::SIGSEGV, theirs as *const () as usize) };
        fault_of(rig.run(&rig.kernel("", WILD_STORE), 4, 64));
    }
    std::io::Write::write_all(&mut std::io::stderr(), b"survived").unwrap();
    // SAFETY: the handler ends the process.
    unsafe { libc::raise(libc::SIGSEGV) };
}

#[test]
fn an_audit_checks_each_global_access() {
    let rig = cpu(2, None);
    let (out, table) = (rig.buffer(&[0; 8]), rig.buffer(&[0; 8]));
    let body =
        ".local .u32 own; .shared .u32 common; cvta.local.u64 d0, own; st.u32 [d0], t; cvta.shared.u64 d0, common;
        st.u32 [d0], t; ld.global.nc.v2.u32 {x, r0}, [extra]; red.add.u32 [extra+8], 1;";
    let audited = launch(&rig.kernel("", body), 2, 4, [out, table]);
    let audit = |reads: &[(u64, u64)], out_bytes, table_bytes| {
        let reads = reads.iter().map(|(start, end)| table + start..table + end).collect();
        let mut writes = vec![out..out + out_bytes, table + 8..table + table_bytes];
        writes.sort_by_key(|range| range.start);
        // SAFETY: the buffers are never freed.
        unsafe { rig.queue.audit(&audited, Arc::new(Prediction { reads, writes })) }.unwrap();
        rig.queue.synchronize()
    };
    audit(&[(0, 4), (4, 12)], 32, 12).unwrap();
    assert!(fault_of(audit(&[(0, 4), (5, 12)], 32, 12)).cause.contains("a read of 8 bytes"));
    assert!(fault_of(audit(&[(0, 8)], 32, 12)).cause.contains("a read of 4 bytes"));
    assert!(fault_of(audit(&[(0, 12)], 32, 11)).cause.contains("a write of 4 bytes"));
    assert!(fault_of(audit(&[(0, 12)], 28, 12)).cause.contains("thread [3, 0, 0] of block [1, 0, 0]"));
}
