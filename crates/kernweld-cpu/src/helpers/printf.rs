//! The device's `printf`. Its arguments lie in a buffer, each aligned to its size.

use std::ffi::{CStr, CString, c_char};

struct Arguments {
    next: u64,
    taken: u64,
}

impl Arguments {
    /// # Safety
    /// Runs as part of a kernel, so that a bad address is that kernel's fault.
    unsafe fn take<T>(&mut self) -> T {
        let address = self.next.next_multiple_of(size_of::<T>() as u64);
        self.next = address + size_of::<T>() as u64;
        self.taken += 1;
        // SAFETY: as for any access that a kernel makes.
        unsafe { (address as *const T).read_unaligned() }
    }
}

/// Appends what the C library prints for one conversion.
macro_rules! append {
    ($text:expr, $specification:expr, $value:expr) => {{
        let value = $value;
        let specification = CString::new($specification).expect("it is part of a C string");
        let length = libc::snprintf(std::ptr::null_mut(), 0, specification.as_ptr(), value).max(0) as usize;
        let start = $text.len();
        $text.resize(start + length + 1, 0);
        libc::snprintf($text[start..].as_mut_ptr().cast(), length + 1, specification.as_ptr(), value);
        $text.pop();
    }};
}

/// The text, and how many arguments it took.
///
/// # Safety
/// Runs as part of a kernel, so that a bad address is that kernel's fault.
pub unsafe fn format(format: &CStr, arguments: u64) -> (Vec<u8>, u64) {
    let mut arguments = Arguments { next: arguments, taken: 0 };
    let (mut text, mut rest) = (Vec::new(), format.to_bytes());
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        text.extend(&rest[..percent]);
        rest = &rest[percent..];
        let Some(length) = rest[1..].iter().position(|byte| !b"-+ #0123456789.*hlzjt".contains(byte)) else { break };
        let (written, conversion) = (&rest[..length + 2], rest[length + 1]);
        rest = &rest[length + 2..];
        let (mut specification, mut is_long) = (Vec::new(), false);
        // SAFETY: each conversion gets one value of the type that it names. Reads are as any that a kernel makes.
        unsafe {
            for &byte in &written[..=length] {
                match (byte, specification.last()) {
                    (b'l' | b'z' | b'j' | b't', _) => is_long = true,
                    (b'*', Some(b'.')) => match arguments.take::<i32>() {
                        ..0 => drop(specification.pop()),
                        precision => specification.extend(precision.to_string().bytes()),
                    },
                    (b'*', _) => specification.extend(arguments.take::<i32>().to_string().bytes()),
                    _ => specification.push(byte),
                }
            }
            let is_long = is_long && b"diouxX".contains(&conversion);
            specification.extend(if is_long { &b"ll"[..] } else { b"" }.iter().chain([&conversion]));
            match conversion {
                b'%' => text.push(b'%'),
                _ if is_long => append!(text, specification, arguments.take::<i64>()),
                b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c' => append!(text, specification, arguments.take::<i32>()),
                b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                    append!(text, specification, arguments.take::<f64>())
                }
                b'p' => append!(text, specification, arguments.take::<*const c_char>()),
                b's' => {
                    // Copied first, so that a wild pointer faults here and not inside the C library's printf.
                    let string = arguments.take::<*const c_char>();
                    let string = if string.is_null() { c"(null)" } else { CStr::from_ptr(string) }.to_owned();
                    append!(text, specification, string.as_ptr())
                }
                _ => text.extend(written),
            }
        }
    }
    text.extend(rest);
    (text, arguments.taken)
}
