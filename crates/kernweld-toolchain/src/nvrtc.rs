//! NVIDIA's run-time compiler, for machines that have a CUDA toolkit and no clang.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::Compiled;

const NAMES: [&str; 4] = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"];

type Program = *mut c_void;
type Texts = *const *const c_char;

pub struct Nvrtc(Library);

/// Calls a function of the library, all of which return a status.
macro_rules! call {
    ($nvrtc:expr, $name:expr, $($argument:expr => $type:ty),*) => {
        $nvrtc.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name)?($($argument),*)
    };
}

/// C strings, and the array that points to them.
fn strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<(Vec<CString>, Vec<*const c_char>)> {
    let owned = texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
    let owned = owned.context("the source or an option holds a zero byte")?;
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    Ok((owned, pointers))
}

impl Nvrtc {
    pub fn find() -> Option<&'static Nvrtc> {
        static FOUND: OnceLock<Option<Nvrtc>> = OnceLock::new();
        // SAFETY: the library is NVIDIA's, and is never unloaded.
        FOUND.get_or_init(|| NAMES.into_iter().find_map(|name| unsafe { Library::new(name) }.ok().map(Nvrtc))).as_ref()
    }

    /// As [`compile_to_ptx`](crate::compile_to_ptx), with NVRTC's options.
    pub fn compile(
        &self,
        source: &str,
        name: &str,
        headers: &[(&str, &str)],
        options: &[&str],
    ) -> Result<Compiled, String> {
        let mut log = String::new();
        match self.run([source.trim_start_matches('\u{feff}'), name], headers, options, &mut log) {
            Ok(ptx) => Ok(Compiled { ptx, log }),
            Err(error) => Err(format!("{log}error: {error:#}\n")),
        }
    }

    fn run(&self, main: [&str; 2], headers: &[(&str, &str)], options: &[&str], log: &mut String) -> Result<String> {
        let (main, options) = (strings(main)?, strings(options.iter().copied())?);
        let (names, texts) = (strings(headers.iter().map(|it| it.0))?, strings(headers.iter().map(|it| it.1))?);
        let mut program = null_mut();
        // SAFETY: the types are those of nvrtc.h, the strings outlive the calls, and the program is destroyed last.
        unsafe {
            let status = call!(self, "nvrtcCreateProgram", &raw mut program => *mut Program,
                main.1[0] => *const c_char, main.1[1] => *const c_char, headers.len() as c_int => c_int,
                texts.1.as_ptr() => Texts, names.1.as_ptr() => Texts);
            ensure!(status == 0, "NVRTC cannot take the source (status {status})");
            let status = call!(self, "nvrtcCompileProgram", program => Program, options.1.len() as c_int => c_int,
                options.1.as_ptr() => Texts);
            let [messages, ptx] = ["nvrtcGetProgramLog", "nvrtcGetPTX"].map(|getter| self.text(program, getter));
            call!(self, "nvrtcDestroyProgram", &raw mut program => *mut Program);
            *log = messages?;
            ensure!(status == 0, "NVRTC, which stands in for clang, failed to compile it");
            ptx
        }
    }

    /// # Safety
    /// `program` is live, and `getter` is a function that copies out one of its texts.
    unsafe fn text(&self, program: Program, getter: &str) -> Result<String> {
        let mut size = 0;
        // SAFETY: the caller's promise, and the buffer has the size that the library asks for.
        unsafe {
            let sized = call!(self, &format!("{getter}Size"), program => Program, &raw mut size => *mut usize);
            let mut text = vec![0; size + 1];
            ensure!(sized == 0 && call!(self, getter, program => Program, text.as_mut_ptr() => *mut u8) == 0);
            Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())
        }
    }
}
