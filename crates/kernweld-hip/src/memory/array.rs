//! Arrays, which are boxes of elements in ordinary device memory.

use super::{Owned, free, own};
use crate::abi::*;
use crate::call::call;
use crate::error::{Result, check_flags, failure, invalid, require};
use crate::handle::Table;
use kernweld::{Device, internal};

pub(crate) static ARRAYS: Table<Array> = Table::new("an array", hipErrorInvalidValue);

pub(crate) struct Array {
    pub address: Address,
    pub element_bytes: u64,
    /// As it was asked for: a side that the array lacks is 0.
    pub extent: hipExtent,
    format: hipChannelFormatDesc,
    flags: u32,
}

impl Array {
    /// Where byte `x` of row `y` is. The next row follows it directly.
    pub fn address_of(&self, x: u64, y: u64) -> Result<Address> {
        let pitch = self.extent.width * self.element_bytes;
        require!(x < pitch && y < self.extent.height.max(1), "the array has no byte {x} of row {y}");
        Ok(self.address + y * pitch + x)
    }
}

fn element_bytes(hipChannelFormatDesc { x, y, z, w, f }: hipChannelFormatDesc) -> Result<u64> {
    require!(f <= hipChannelFormatKindFloat, "{f} is not a kind of channel that an array can have");
    let channels =
        [1, 2, 4].into_iter().find(|&count| [x, y, z, w] == [0, 1, 2, 3].map(|at| if at < count { x } else { 0 }));
    let fits = matches!((x, f == hipChannelFormatKindFloat), (16 | 32, _) | (8, false));
    let bytes = channels.filter(|_| fits).map(|count| (count * x / 8) as u64);
    bytes.ok_or_else(|| invalid!("an element has 1, 2 or 4 equal channels of 8, 16 or 32 bits, not {:?}", [x, y, z, w]))
}

fn create(
    device: &Device,
    array: Out<hipArray_t>,
    format: hipChannelFormatDesc,
    extent: hipExtent,
    flags: u32,
) -> Result {
    check_flags(flags, hipArrayLayered | hipArraySurfaceLoadStore | hipArrayCubemap | hipArrayTextureGather)?;
    let (element_bytes, hipExtent { width, height, depth }) = (element_bytes(format)?, extent);
    let lacks_rows = height == 0 && depth != 0 && flags & hipArrayLayered == 0;
    require!(width != 0 && !lacks_rows, "an array cannot be {width} x {height} x {depth}");
    let bytes = [width, height.max(1), depth.max(1)].into_iter().fold(element_bytes, u64::saturating_mul);
    array.give("array", || {
        let address = own(internal::allocate_array(device, bytes)?, Owned::default());
        Ok(ARRAYS.add(Array { address, element_bytes, extent, format, flags }))
    })
}

#[allow(non_upper_case_globals)]
fn driver_format(format: hipArray_Format, channels: u32) -> Result<hipChannelFormatDesc> {
    let (bits, f) = match format {
        HIP_AD_FORMAT_UNSIGNED_INT8..=HIP_AD_FORMAT_UNSIGNED_INT32 => {
            (8 << (format - HIP_AD_FORMAT_UNSIGNED_INT8), hipChannelFormatKindUnsigned)
        }
        HIP_AD_FORMAT_SIGNED_INT8..=HIP_AD_FORMAT_SIGNED_INT32 => {
            (8 << (format - HIP_AD_FORMAT_SIGNED_INT8), hipChannelFormatKindSigned)
        }
        HIP_AD_FORMAT_HALF => (16, hipChannelFormatKindFloat),
        HIP_AD_FORMAT_FLOAT => (32, hipChannelFormatKindFloat),
        _ => return Err(invalid!("{format} is not a hipArray_Format")),
    };
    require!(channels <= 4, "an element cannot have {channels} channels");
    let [x, y, z, w] = [0, 1, 2, 3].map(|at| if at < channels { bits } else { 0 });
    Ok(hipChannelFormatDesc { x, y, z, w, f })
}

fn destroy(device: &Device, array: hipArray_t) -> Result {
    free(device, ARRAYS.get(array)?.address)?;
    ARRAYS.take(array).map(drop)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocArray(
    array: Out<hipArray_t>,
    format: In<hipChannelFormatDesc>,
    width: u64,
    height: u64,
    flags: u32,
) -> hipError_t {
    call(|device| create(device, array, format.read("format")?, hipExtent { width, height, depth: 0 }, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMalloc3DArray(
    array: Out<hipArray_t>,
    format: In<hipChannelFormatDesc>,
    extent: hipExtent,
    flags: u32,
) -> hipError_t {
    call(|device| create(device, array, format.read("format")?, extent, flags))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipArrayCreate(array: Out<hipArray_t>, shape: In<HIP_ARRAY_DESCRIPTOR>) -> hipError_t {
    call(|device| {
        let HIP_ARRAY_DESCRIPTOR { Width: width, Height: height, Format, NumChannels } = shape.read("shape")?;
        create(
            device,
            array,
            driver_format(Format, NumChannels)?,
            hipExtent { width, height, depth: 0 },
            hipArrayDefault,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipArray3DCreate(array: Out<hipArray_t>, shape: In<HIP_ARRAY3D_DESCRIPTOR>) -> hipError_t {
    call(|device| {
        let shape = shape.read("shape")?;
        let extent = hipExtent { width: shape.Width, height: shape.Height, depth: shape.Depth };
        create(device, array, driver_format(shape.Format, shape.NumChannels)?, extent, shape.Flags)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFreeArray(array: hipArray_t) -> hipError_t {
    call(|device| destroy(device, array))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipArrayDestroy(array: hipArray_t) -> hipError_t {
    call(|device| destroy(device, array))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipArrayGetInfo(
    format: Out<hipChannelFormatDesc>,
    extent: Out<hipExtent>,
    flags: Out<u32>,
    array: hipArray_t,
) -> hipError_t {
    call(|_| {
        let array = ARRAYS.get(array)?;
        format.offer(array.format);
        extent.offer(array.extent);
        flags.offer(array.flags);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetChannelDesc(format: Out<hipChannelFormatDesc>, array: hipArray_t) -> hipError_t {
    call(|_| format.set("format", ARRAYS.get(array)?.format))
}

fn no_mipmaps() -> Result {
    Err(failure!(hipErrorNotSupported, "kernweld has no textures, and so no mipmaps"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocMipmappedArray(
    _: Out<Handle>,
    _: In<hipChannelFormatDesc>,
    _: hipExtent,
    _: u32,
    _: u32,
) -> hipError_t {
    call(|_| no_mipmaps())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetMipmappedArrayLevel(_: Out<hipArray_t>, _: Handle, _: u32) -> hipError_t {
    call(|_| no_mipmaps())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFreeMipmappedArray(_: Handle) -> hipError_t {
    call(|_| no_mipmaps())
}
