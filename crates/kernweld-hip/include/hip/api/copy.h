/* Copies and fills. */
#pragma once

typedef enum hipMemcpyKind {
  hipMemcpyHostToHost = 0,
  hipMemcpyHostToDevice = 1,
  hipMemcpyDeviceToHost = 2,
  hipMemcpyDeviceToDevice = 3,
  hipMemcpyDefault = 4,
  hipMemcpyDeviceToDeviceNoCU = 1024
} hipMemcpyKind;

/* Each side names an array or a pointer, never both. */
typedef struct hipMemcpy3DParms {
  hipArray_t srcArray;
  hipPos srcPos;
  hipPitchedPtr srcPtr;
  hipArray_t dstArray;
  hipPos dstPos;
  hipPitchedPtr dstPtr;
  hipExtent extent;
  hipMemcpyKind kind;
} hipMemcpy3DParms;

/* In the driver forms, each side's memory type says which of its host, device and array fields counts. */
typedef struct hip_Memcpy2D {
  size_t srcXInBytes, srcY;
  hipMemoryType srcMemoryType;
  const void *srcHost;
  hipDeviceptr_t srcDevice;
  hipArray_t srcArray;
  size_t srcPitch;
  size_t dstXInBytes, dstY;
  hipMemoryType dstMemoryType;
  void *dstHost;
  hipDeviceptr_t dstDevice;
  hipArray_t dstArray;
  size_t dstPitch;
  size_t WidthInBytes, Height;
} hip_Memcpy2D;

typedef struct HIP_MEMCPY3D {
  size_t srcXInBytes, srcY, srcZ, srcLOD;
  hipMemoryType srcMemoryType;
  const void *srcHost;
  hipDeviceptr_t srcDevice;
  hipArray_t srcArray;
  size_t srcPitch, srcHeight;
  size_t dstXInBytes, dstY, dstZ, dstLOD;
  hipMemoryType dstMemoryType;
  void *dstHost;
  hipDeviceptr_t dstDevice;
  hipArray_t dstArray;
  size_t dstPitch, dstHeight;
  size_t WidthInBytes, Height, Depth;
} HIP_MEMCPY3D;

hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpyWithStream(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream);
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, const void *from, size_t bytes);
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t bytes);
hipError_t hipMemcpyDtoD(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes);
hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, const void *from, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyPeer(void *to, int toDevice, const void *from, int fromDevice, size_t bytes);
hipError_t hipMemcpyPeerAsync(void *to, int toDevice, const void *from, int fromDevice, size_t bytes,
                              hipStream_t stream KW_DEFAULT(0));

hipError_t hipMemcpy2D(void *to, size_t toPitch, const void *from, size_t fromPitch, size_t rowBytes, size_t rows,
                       hipMemcpyKind kind);
hipError_t hipMemcpy2DAsync(void *to, size_t toPitch, const void *from, size_t fromPitch, size_t rowBytes, size_t rows,
                            hipMemcpyKind kind, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpy2DToArray(hipArray_t to, size_t xBytes, size_t y, const void *from, size_t fromPitch,
                              size_t rowBytes, size_t rows, hipMemcpyKind kind);
hipError_t hipMemcpy2DToArrayAsync(hipArray_t to, size_t xBytes, size_t y, const void *from, size_t fromPitch,
                                   size_t rowBytes, size_t rows, hipMemcpyKind kind, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpy2DFromArray(void *to, size_t toPitch, hipArray_const_t from, size_t xBytes, size_t y,
                                size_t rowBytes, size_t rows, hipMemcpyKind kind);
hipError_t hipMemcpy2DFromArrayAsync(void *to, size_t toPitch, hipArray_const_t from, size_t xBytes, size_t y,
                                     size_t rowBytes, size_t rows, hipMemcpyKind kind,
                                     hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpy2DArrayToArray(hipArray_t to, size_t toXBytes, size_t toY, hipArray_const_t from,
                                   size_t fromXBytes, size_t fromY, size_t rowBytes, size_t rows, hipMemcpyKind kind);
hipError_t hipMemcpyToArray(hipArray_t to, size_t xBytes, size_t y, const void *from, size_t bytes, hipMemcpyKind kind);
hipError_t hipMemcpyFromArray(void *to, hipArray_const_t from, size_t xBytes, size_t y, size_t bytes,
                              hipMemcpyKind kind);
hipError_t hipMemcpyHtoAAsync(hipArray_t to, size_t xBytes, const void *from, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyAtoHAsync(void *to, hipArray_t from, size_t xBytes, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyHtoA(hipArray_t to, size_t xBytes, const void *from, size_t bytes);
hipError_t hipMemcpyAtoH(void *to, hipArray_t from, size_t xBytes, size_t bytes);
hipError_t hipMemcpyParam2D(const hip_Memcpy2D *copy);
hipError_t hipMemcpyParam2DAsync(const hip_Memcpy2D *copy, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpy3D(const hipMemcpy3DParms *copy);
hipError_t hipMemcpy3DAsync(const hipMemcpy3DParms *copy, hipStream_t stream KW_DEFAULT(0));
hipError_t hipDrvMemcpy3D(const HIP_MEMCPY3D *copy);
hipError_t hipDrvMemcpy3DAsync(const HIP_MEMCPY3D *copy, hipStream_t stream);

/* A symbol is the host's address of a __device__ or __constant__ variable. */
hipError_t hipGetSymbolAddress(void **address, const void *symbol);
hipError_t hipGetSymbolSize(size_t *bytes, const void *symbol);
hipError_t hipMemcpyToSymbol(const void *symbol, const void *from, size_t bytes, size_t offset KW_DEFAULT(0),
                             hipMemcpyKind kind KW_DEFAULT(hipMemcpyHostToDevice));
hipError_t hipMemcpyToSymbolAsync(const void *symbol, const void *from, size_t bytes, size_t offset,
                                  hipMemcpyKind kind, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemcpyFromSymbol(void *to, const void *symbol, size_t bytes, size_t offset KW_DEFAULT(0),
                               hipMemcpyKind kind KW_DEFAULT(hipMemcpyDeviceToHost));
hipError_t hipMemcpyFromSymbolAsync(void *to, const void *symbol, size_t bytes, size_t offset, hipMemcpyKind kind,
                                    hipStream_t stream KW_DEFAULT(0));

hipError_t hipMemset(void *to, int value, size_t bytes);
hipError_t hipMemsetAsync(void *to, int value, size_t bytes, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemsetD8(hipDeviceptr_t to, unsigned char value, size_t count);
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t count, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemsetD16(hipDeviceptr_t to, unsigned short value, size_t count);
hipError_t hipMemsetD16Async(hipDeviceptr_t to, unsigned short value, size_t count, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemsetD32(hipDeviceptr_t to, int value, size_t count);
hipError_t hipMemsetD32Async(hipDeviceptr_t to, int value, size_t count, hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemset2D(void *to, size_t pitch, int value, size_t rowBytes, size_t rows);
hipError_t hipMemset2DAsync(void *to, size_t pitch, int value, size_t rowBytes, size_t rows,
                            hipStream_t stream KW_DEFAULT(0));
hipError_t hipMemset3D(hipPitchedPtr to, int value, hipExtent extent);
hipError_t hipMemset3DAsync(hipPitchedPtr to, int value, hipExtent extent, hipStream_t stream KW_DEFAULT(0));
