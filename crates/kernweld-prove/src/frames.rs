//! Runs of bytes, each after its length.

use std::io::{self, Read, Write};

pub fn write_frames(to: &mut impl Write, frames: &[&[u8]]) -> io::Result<()> {
    for frame in frames {
        to.write_all(&frame.len().to_le_bytes())?;
        to.write_all(frame)?;
    }
    to.flush()
}

pub fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = 0usize.to_le_bytes();
    from.read_exact(&mut length)?;
    let mut frame = vec![0; usize::from_le_bytes(length)];
    from.read_exact(&mut frame).map(|()| frame)
}
