//! One description for all of HIP's ways to ask for a copy. A copy node keeps it, to give back in any form.
#![allow(non_upper_case_globals)]

use super::ARRAYS;
use crate::abi::*;
use crate::error::{Result, failure, invalid, require};
use crate::kernel;
use kernweld::internal::{self, Surface};
use kernweld::{Device, Operation, Stream};
use std::sync::Arc;

/// One side of a copy: an array, or else a pointer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Side {
    array: hipArray_t,
    pointer: hipPitchedPtr,
    /// `x` is in bytes.
    origin: hipPos,
    /// Where the program says that it is: on the host, on the device, in an array, or left for us to see.
    claim: hipMemoryType,
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    to: Side,
    from: Side,
    /// `width` is in bytes.
    extent: hipExtent,
    /// How many bytes `hipMemcpy3DParms` counts as one.
    element_bytes: u64,
    pub kind: hipMemcpyKind,
}

impl Side {
    #[inline]
    pub fn rows(ptr: Address, pitch: u64) -> Side {
        Side { pointer: hipPitchedPtr { ptr, pitch, xsize: pitch, ysize: 0 }, ..Side::default() }
    }

    pub fn array(array: hipArray_t, x: u64, y: u64) -> Side {
        Side { array, origin: hipPos { x, y, z: 0 }, claim: hipMemoryTypeArray, ..Side::default() }
    }

    /// A side of one of the driver forms, in which a pitch of 0 stands for the width.
    fn driver(
        claim: hipMemoryType,
        [host, device, array]: [u64; 3],
        [pitch, ysize, width]: [u64; 3],
        origin: hipPos,
    ) -> Result<Side> {
        let ptr = match claim {
            hipMemoryTypeArray => return Ok(Side { origin, ..Side::array(array, 0, 0) }),
            hipMemoryTypeHost => host,
            hipMemoryTypeDevice | hipMemoryTypeUnified | hipMemoryTypeManaged => device,
            _ => return Err(invalid!("{claim} is not a memory type that a copy can have")),
        };
        let pitch = if pitch == 0 { width } else { pitch };
        Ok(Side { array: 0, pointer: hipPitchedPtr { ptr, pitch, xsize: pitch, ysize }, origin, claim })
    }

    /// The memory type, and the host and device pointers, of the driver forms.
    fn to_driver(self) -> (hipMemoryType, Address, Address) {
        if self.claim == hipMemoryTypeHost {
            (self.claim, self.pointer.ptr, 0)
        } else {
            (self.claim, 0, self.pointer.ptr)
        }
    }

    /// `None` for an array.
    #[inline]
    fn pointed_at(&self, extent: hipExtent) -> Option<Surface> {
        let (hipPos { x, y, z }, hipPitchedPtr { ptr: address, pitch, ysize, .. }) = (self.origin, self.pointer);
        let rows = if ysize == 0 { extent.height } else { ysize };
        (self.claim != hipMemoryTypeArray).then_some(Surface { address, pitch, rows, origin: [x, y, z] })
    }

    fn surface(&self, device: &Device, extent: hipExtent, name: &str) -> Result<Surface> {
        let hipPos { x, y, z } = self.origin;
        if let Some(surface @ Surface { address, .. }) = self.pointed_at(extent) {
            let misplaced =
                self.claim == hipMemoryTypeDevice && address != 0 && internal::allocation_at(device, address).is_none();
            require!(!misplaced, "the {name}, {address:#x}, should be on the device, but is in no live allocation");
            return Ok(surface);
        }
        let array = ARRAYS.get(self.array)?;
        let size = [array.extent.width * array.element_bytes, array.extent.height.max(1), array.extent.depth.max(1)];
        let ends =
            [(x, extent.width), (y, extent.height), (z, extent.depth)].map(|(at, length)| at.saturating_add(length));
        let inside = ends.iter().zip(size).all(|(&end, side)| end <= side);
        require!(inside, "the copy reaches {ends:?} (bytes, rows, slices), past the {name} array's {size:?}");
        Ok(Surface { address: array.address, pitch: size[0], rows: size[1], origin: [x, y, z] })
    }
}

/// The bytes in an element of the arrays in a copy, or 1 if it has none.
#[inline]
fn element_bytes(arrays: [hipArray_t; 2]) -> Result<u64> {
    if arrays == [0; 2] { Ok(1) } else { common_element_bytes(arrays) }
}

fn common_element_bytes(arrays: [hipArray_t; 2]) -> Result<u64> {
    let [to, from] = arrays.map(|array| (array != 0).then(|| ARRAYS.get(array)).transpose());
    match [to?, from?].map(|array| array.map(|array| array.element_bytes)) {
        [Some(to), Some(from)] if to != from => Err(invalid!("the arrays' elements differ: {from} bytes and {to}")),
        [to, from] => Ok(to.or(from).unwrap_or(1)),
    }
}

impl Transfer {
    #[inline(always)]
    fn new(mut to: Side, mut from: Side, extent: hipExtent, kind: hipMemcpyKind) -> Result<Transfer> {
        let claims = match kind {
            hipMemcpyHostToHost => [hipMemoryTypeHost, hipMemoryTypeHost],
            hipMemcpyHostToDevice => [hipMemoryTypeHost, hipMemoryTypeDevice],
            hipMemcpyDeviceToHost => [hipMemoryTypeDevice, hipMemoryTypeHost],
            hipMemcpyDeviceToDevice | hipMemcpyDeviceToDeviceNoCU => [hipMemoryTypeDevice; 2],
            hipMemcpyDefault => [hipMemoryTypeUnified; 2],
            _ => return Err(failure!(hipErrorInvalidMemcpyDirection, "{} is not a hipMemcpyKind", kind as i32)),
        };
        for (side, claim) in [&mut from, &mut to].into_iter().zip(claims) {
            if side.claim == hipMemoryTypeUnregistered {
                side.claim = claim;
            }
        }
        Ok(Transfer { to, from, extent, element_bytes: element_bytes([to.array, from.array])?, kind })
    }

    #[inline(always)]
    pub fn linear(to: Address, from: Address, bytes: u64, kind: hipMemcpyKind) -> Result<Transfer> {
        Transfer::flat(Side::rows(to, bytes), Side::rows(from, bytes), bytes, 1, kind)
    }

    #[inline(always)]
    pub fn flat(mut to: Side, mut from: Side, width: u64, height: u64, kind: hipMemcpyKind) -> Result<Transfer> {
        for side in [&mut to, &mut from].into_iter().filter(|side| side.claim != hipMemoryTypeArray) {
            (side.pointer.xsize, side.pointer.ysize) = (width, height);
        }
        Transfer::new(to, from, hipExtent { width, height, depth: 1 }, kind)
    }

    pub fn to_symbol(
        device: &Device,
        symbol: Address,
        from: Address,
        bytes: u64,
        offset: u64,
        kind: hipMemcpyKind,
    ) -> Result<Transfer> {
        let transfer = Transfer::linear(symbol_part(device, symbol, from, bytes, offset)?, from, bytes, kind)?;
        transfer.keeping_on_device(transfer.to)
    }

    pub fn from_symbol(
        device: &Device,
        to: Address,
        symbol: Address,
        bytes: u64,
        offset: u64,
        kind: hipMemcpyKind,
    ) -> Result<Transfer> {
        let transfer = Transfer::linear(to, symbol_part(device, symbol, to, bytes, offset)?, bytes, kind)?;
        transfer.keeping_on_device(transfer.from)
    }

    fn keeping_on_device(self, symbol: Side) -> Result<Transfer> {
        if symbol.claim == hipMemoryTypeHost {
            return Err(failure!(hipErrorInvalidMemcpyDirection, "the copy's kind puts a symbol on the host"));
        }
        Ok(self)
    }

    pub fn from_params(params: &hipMemcpy3DParms) -> Result<Transfer> {
        let element_bytes = element_bytes([params.dstArray, params.srcArray])?;
        let side = |array: hipArray_t, pointer: hipPitchedPtr, origin: hipPos, name: &str| {
            require!((array == 0) != (pointer.ptr == 0), "the {name} must be either an array or a pointer");
            let (x, claim) =
                if array == 0 { (origin.x, 0) } else { (origin.x.saturating_mul(element_bytes), hipMemoryTypeArray) };
            Ok(Side { array, pointer, origin: hipPos { x, ..origin }, claim })
        };
        let to = side(params.dstArray, params.dstPtr, params.dstPos, "destination")?;
        let from = side(params.srcArray, params.srcPtr, params.srcPos, "source")?;
        let width = params.extent.width.saturating_mul(element_bytes);
        Transfer::new(to, from, hipExtent { width, ..params.extent }, params.kind)
    }

    pub fn to_params(self) -> hipMemcpy3DParms {
        let Transfer { to, from, extent, element_bytes, kind } = self;
        let origin =
            |side: Side| hipPos { x: side.origin.x / if side.array == 0 { 1 } else { element_bytes }, ..side.origin };
        hipMemcpy3DParms {
            srcArray: from.array,
            srcPos: origin(from),
            srcPtr: from.pointer,
            dstArray: to.array,
            dstPos: origin(to),
            dstPtr: to.pointer,
            extent: hipExtent { width: extent.width / element_bytes, ..extent },
            kind,
        }
    }

    pub fn from_driver(copy: &HIP_MEMCPY3D) -> Result<Transfer> {
        require!(copy.srcLOD == 0 && copy.dstLOD == 0, "`srcLOD` and `dstLOD` must be 0");
        let extent = hipExtent { width: copy.WidthInBytes, height: copy.Height, depth: copy.Depth };
        let to = Side::driver(
            copy.dstMemoryType,
            [copy.dstHost, copy.dstDevice, copy.dstArray],
            [copy.dstPitch, copy.dstHeight, extent.width],
            hipPos { x: copy.dstXInBytes, y: copy.dstY, z: copy.dstZ },
        )?;
        let from = Side::driver(
            copy.srcMemoryType,
            [copy.srcHost, copy.srcDevice, copy.srcArray],
            [copy.srcPitch, copy.srcHeight, extent.width],
            hipPos { x: copy.srcXInBytes, y: copy.srcY, z: copy.srcZ },
        )?;
        let kind = match (from.claim, to.claim) {
            (hipMemoryTypeUnified, _) | (_, hipMemoryTypeUnified) => hipMemcpyDefault,
            (hipMemoryTypeHost, hipMemoryTypeHost) => hipMemcpyHostToHost,
            (hipMemoryTypeHost, _) => hipMemcpyHostToDevice,
            (_, hipMemoryTypeHost) => hipMemcpyDeviceToHost,
            _ => hipMemcpyDeviceToDevice,
        };
        Transfer::new(to, from, extent, kind)
    }

    pub fn from_driver_2d(copy: hip_Memcpy2D) -> Result<Transfer> {
        macro_rules! deepen {
            ($($field:ident)*) => { HIP_MEMCPY3D { $($field: copy.$field,)* Depth: 1, ..Default::default() } };
        }
        Transfer::from_driver(&deepen!(
            srcXInBytes srcY srcMemoryType srcHost srcDevice srcArray srcPitch
            dstXInBytes dstY dstMemoryType dstHost dstDevice dstArray dstPitch WidthInBytes Height
        ))
    }

    pub fn to_driver(self) -> HIP_MEMCPY3D {
        let Transfer { to, from, extent, .. } = self;
        let ((srcMemoryType, srcHost, srcDevice), (dstMemoryType, dstHost, dstDevice)) =
            (from.to_driver(), to.to_driver());
        HIP_MEMCPY3D {
            srcXInBytes: from.origin.x,
            srcY: from.origin.y,
            srcZ: from.origin.z,
            srcLOD: 0,
            srcMemoryType,
            srcHost,
            srcDevice,
            srcArray: from.array,
            srcPitch: from.pointer.pitch,
            srcHeight: from.pointer.ysize,
            dstXInBytes: to.origin.x,
            dstY: to.origin.y,
            dstZ: to.origin.z,
            dstLOD: 0,
            dstMemoryType,
            dstHost,
            dstDevice,
            dstArray: to.array,
            dstPitch: to.pointer.pitch,
            dstHeight: to.pointer.ysize,
            WidthInBytes: extent.width,
            Height: extent.height,
            Depth: extent.depth,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.size().contains(&0)
    }

    fn size(&self) -> [u64; 3] {
        [self.extent.width, self.extent.height, self.extent.depth]
    }

    /// Says whether a held round has taken it.
    #[inline(always)]
    pub fn repeats(&self, stream: &Stream) -> bool {
        let sides = self.to.pointed_at(self.extent).zip(self.from.pointed_at(self.extent));
        // SAFETY: as for its operation.
        sides.is_some_and(|(to, from)| unsafe { internal::repeat_copy(stream, to, from, self.size()) })
    }

    pub fn operation(self, device: &Device) -> Result<Operation> {
        let to = self.to.surface(device, self.extent, "destination")?;
        let from = self.from.surface(device, self.extent, "source")?;
        // SAFETY: HIP asks the program to keep both sides live, and free of races, whenever the copy runs.
        let operation = unsafe { internal::copy_surfaces(device, to, from, self.size()) }?;
        Ok(internal::annotate(operation, Arc::new(self)))
    }
}

/// The device's address of `bytes` at `offset` in a symbol, which are copied to or from `other`.
fn symbol_part(device: &Device, symbol: Address, other: Address, bytes: u64, offset: u64) -> Result<Address> {
    let range = kernel::variable(device, symbol)?;
    let size = range.end - range.start;
    require!(offset.saturating_add(bytes) <= size, "{bytes} bytes at offset {offset} do not fit a symbol of {size}");
    require!(!kernel::is_variable(other), "both sides are symbols: pass one's address, from hipGetSymbolAddress");
    Ok(range.start + offset)
}
