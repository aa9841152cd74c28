//! Footprints are exact where they should be. That they are never too small is a property test.

use super::sketch::*;
use std::ops::Range;

/// The words of `A` that `blocks` blocks of 64 threads are taken to write, if `body` leaves an index in `%x`.
fn written(body: &str, blocks: u32, n: u32) -> Vec<Range<u64>> {
    let body = body.replace("STORE", "mad.wide.s32 %p, %x, 4, %a; st.global.u32 [%p], 1;");
    let writes = predict(&body, [blocks, 1, 1], [64, 1, 1], (A, B, n)).expect("it is understood").writes;
    writes.iter().map(|range| (range.start - A) / 4..(range.end - A) / 4).collect()
}

fn strided(count: u64, stride: u64, words: u64) -> Vec<Range<u64>> {
    (0..count).map(|row| row * stride..row * stride + words).collect()
}

fn first(words: u64) -> Vec<Range<u64>> {
    strided(1, 0, words)
}

#[test]
fn bounds_checks() {
    assert_eq!(written("setp.ge.s32 %c, %i, %n; @%c ret; mov.u32 %x, %i; STORE", 4, 201), first(201));
    assert_eq!(written("setp.ge.s32 %c, %i, %n; @%c ret; mov.u32 %x, %i; STORE", 4, 0), []);
    assert_eq!(written("setp.ne.s32 %c, %z, 0; @%c ret; mov.u32 %x, %i; STORE", 3, 0), strided(3, 64, 1));
}

#[test]
fn a_range_check_written_as_one_unsigned_comparison() {
    assert_eq!(written("sub.s32 %x, %i, 70; setp.ge.u32 %c, %x, %n; @%c ret; STORE", 4, 100), first(100));
}

#[test]
fn an_unsigned_index_that_would_wrap_but_for_its_check() {
    let body = "setp.eq.u32 %c, %i, 0; @%c ret; sub.u32 %x, %i, 1; mad.wide.u32 %p, %x, 4, %a; st.global.u32 [%p], 1;";
    assert_eq!(written(body, 2, 0), first(127));
}

#[test]
fn arithmetic_that_wraps_and_comes_back() {
    assert_eq!(written("add.s32 %x, %i, 0x7fffffff; add.s32 %x, %x, %n; STORE", 1, 0x8000_0001), first(64));
}

#[test]
fn grid_stride_loops() {
    let body = "mov.u32 %x, %i; setp.ge.s32 %c, %x, %n; @%c ret; mov.u32 %z, %nctaid.x; mul.lo.s32 %z, %z, %y;
                TOP: STORE add.s32 %x, %x, %z; setp.lt.s32 %c, %x, %n; @%c bra TOP;";
    for n in [1, 127, 128, 129, 5000] {
        assert_eq!(written(body, 2, n), first(n.into()));
    }
}

#[test]
fn nested_counted_loops_with_a_moving_pointer() {
    let body = "setp.ne.u32 %c, %i, 0; @%c ret; mov.u32 %y, 0; mov.u64 %q, %a;
                ROW: mov.u64 %p, %q; mov.u32 %z, 5;
                CELL: st.global.u32 [%p], 1; add.s64 %p, %p, 4; sub.s32 %z, %z, 1; setp.ne.s32 %c, %z, 0; @%c bra CELL;
                add.s64 %q, %q, 400; add.s32 %y, %y, 1; setp.lt.u32 %c, %y, %n; @%c bra ROW;";
    assert_eq!(written(body, 1, 7), strided(7, 100, 5));
}

#[test]
fn division_remainder_shifts_and_masks() {
    assert_eq!(
        written("div.u32 %y, %i, %n; rem.u32 %x, %i, %n; mad.lo.s32 %x, %y, 50, %x; STORE", 3, 12),
        strided(16, 50, 12)
    );
    assert_eq!(
        written("shr.u32 %y, %i, 4; and.b32 %x, %i, 15; shl.b32 %y, %y, 7; or.b32 %x, %x, %y; STORE", 2, 0),
        strided(8, 128, 16)
    );
    let by_six = "mul.hi.s32 %y, %i, 715827883; shr.u32 %z, %y, 31; add.s32 %y, %y, %z; mad.lo.s32 %x, %y, -6, %i;";
    assert_eq!(written(&format!("{by_six} mad.lo.s32 %x, %y, 10, %x; STORE"), 3, 0), strided(32, 10, 6));
}

#[test]
fn fields_packed_by_byte_permutes_and_inserts() {
    for pack in ["prmt.b32 %x, %y, %x, 0x2104;", "bfi.b32 %x, %y, %x, 8, 24;"] {
        assert_eq!(written(&format!("shr.u32 %y, %i, 5; and.b32 %x, %i, 31; {pack} STORE"), 3, 0), strided(6, 256, 32));
    }
}

#[test]
fn a_butterfly() {
    let body = "and.b32 %y, %i, 7; shl.b32 %x, %i, 1; sub.s32 %x, %x, %y; STORE";
    assert_eq!(written(body, 2, 0), strided(16, 16, 8));
}

#[test]
fn a_diagonal_sweep_over_a_tile() {
    let body = "setp.ge.u32 %c, %z, 8; @%c ret; mov.u32 %y, 0;
                TOP: sub.s32 %x, %y, %z; setp.ge.u32 %c, %x, 8; @%c bra NEXT; mad.lo.s32 %x, %z, 100, %x; STORE
                NEXT: add.s32 %y, %y, 1; setp.eq.s32 %c, %y, 15; @!%c bra TOP;";
    assert_eq!(written(body, 1, 0), strided(8, 100, 8));
}

#[test]
fn an_index_from_memory_reaches_as_far_as_its_bounds_allow() {
    let unbounded = "ld.global.u32 %x, [%b]; mad.wide.s32 %p, %x, 4, %a; st.global.u32 [%p], 1;";
    assert_eq!(predict(unbounded, [1; 3], [64, 1, 1], (A, B, 0)), None);
    assert_eq!(written("ld.global.u32 %x, [%b]; max.s32 %x, %x, 0; min.s32 %x, %x, %n; STORE", 1, 9), first(10));
    assert_eq!(written("ld.global.u32 %x, [%b]; and.b32 %x, %x, 63; STORE", 1, 0), first(64));
    assert_eq!(written("ld.global.u32 %x, [%b]; setp.ge.u32 %c, %x, %n; @%c trap; STORE", 1, 7), first(7));
    assert_eq!(written("ld.global.u8 %x, [%b]; STORE", 1, 0), first(256));
    assert_eq!(written("ld.global.u32 %x, [%b]; setp.ge.u32 %c, %x, %n; @%c ret; STORE", 1, 9), first(9));
}

#[test]
fn a_branch_on_a_loaded_value_bounds_what_is_worked_out_from_it() {
    let merged = "ld.global.u32 %y, [%b]; shl.b32 %x, %i, 2; or.b32 %x, %x, %y; setp.gt.u32 %c, %y, 3; @%c ret; STORE";
    assert_eq!(written(merged, 1, 0), first(256));
    let clamped = "ld.global.u32 %y, [%b]; max.s32 %x, %y, 0; min.s32 %x, %x, 9; sub.s32 %x, %x, 4;
                   setp.lt.s32 %c, %y, 4; @%c ret; mad.wide.u32 %p, %x, 4, %a; st.global.u32 [%p], 1;";
    assert_eq!(written(clamped, 1, 0), first(6));
    // The test of one round's value says nothing of the round before.
    let stale = "mov.u32 %x, 0; mov.u32 %z, 0;
                 TOP: ld.global.u32 %y, [%b]; setp.gt.u32 %c, %y, 3; @%c bra NEXT;
                 mad.wide.u32 %p, %x, 4, %a; st.global.u32 [%p], 1;
                 NEXT: or.b32 %x, %y, 1; add.s32 %z, %z, 1; setp.lt.u32 %c, %z, %n; @%c bra TOP;";
    assert_eq!(predict(stale, [1; 3], [64, 1, 1], (A, B, 1000)), None);
}

#[test]
fn the_remainder_of_a_quotient() {
    let body = "ld.global.u8 %z, [%b]; add.s32 %z, %z, %i; mul.hi.u32 %x, %z, 0x55555556;
                mul.hi.u32 %y, %x, 0x3c3c3c3d; shr.u32 %y, %y, 2; mad.lo.s32 %x, %y, -17, %x; STORE";
    assert_eq!(written(body, 9, 0), first(17));
}

#[test]
fn a_choice_of_pointers_reaches_both() {
    let body = "setp.lt.u32 %c, %i, %n; selp.b64 %p, %a, %b, %c; st.global.u32 [%p], 1;";
    let writes = |n| predict(body, [1; 3], [64, 1, 1], (A, C, n)).unwrap().writes;
    assert!([A, C].iter().all(|at| writes(9).iter().any(|range| range.contains(at))));
    assert!(!writes(9).iter().any(|range| range.contains(&B)));
    assert_eq!(writes(64), std::slice::from_ref(&(A..A + 4)));
}

#[test]
fn a_known_offset_may_lead_into_another_allocation() {
    let words = (C - A) as u32 / 4;
    assert_eq!(
        written("add.s32 %x, %i, %n; STORE", 1, words).first(),
        Some(&(u64::from(words)..u64::from(words) + 64))
    );
}

#[test]
fn what_cannot_be_known_touches_everything() {
    let unknown = |body, a| predict(body, [1; 3], [64, 1, 1], (a, B, 0)).is_none();
    assert!(unknown("ld.global.u64 %p, [%b]; st.global.u32 [%p], 1;", A));
    assert!(unknown("ld.global.u64 %p, [%b]; sub.s64 %p, %p, %b; add.s64 %p, %p, %a; st.global.u32 [%p], 1;", A));
    assert!(unknown("st.volatile.global.u32 [%a], 1;", A));
    assert!(unknown("st.global.u32 [%a], 1;", PINNED));
    assert!(unknown("st.global.u32 [%a], 1;", 0x1234_0000));
    assert!(!unknown("st.global.u32 [%a], 1;", A));
}

#[test]
fn a_pointer_that_data_chooses_reaches_each_buffer_and_nothing_between() {
    let body = "ld.global.u32 %x, [%b]; setp.eq.u32 %c, %x, 0; mad.wide.s32 %p, %i, 4, %a; mad.wide.s32 %q, %i, 8, %b;
                selp.b64 %p, %p, %q, %c; st.global.u32 [%p+4], 1;";
    let writes = predict(body, [1, 1, 1], [2, 1, 1], (A, A + 4096, 0)).expect("it is understood").writes;
    assert_eq!(writes, [A + 4..A + 12, A + 4100..A + 4104, A + 4108..A + 4112]);
}
