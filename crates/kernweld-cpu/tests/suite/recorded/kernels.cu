// Ordinary CUDA kernels, for nvcc and NVRTC. A line that starts with `//>` records a launch:
// kernel, blocks, threads, count, the result's type and bytes, the tolerance, and the three arrays.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

#define KERNEL(name, Out, In, Last) \
    extern "C" __global__ void name(Out* out, const In* __restrict__ a, const In* __restrict__ b, const Last* c, int count)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

template <class T, int N> __device__ void put(T* out, const T (&values)[N]) {
    for (int k = 0; k < N; ++k) out[k * gridDim.x * blockDim.x + INDEX] = values[k];
}

//> single 1 32 0 f32 4096 2e-6 f32.near.a f32.near.b f32.spread.c
//> single 1 64 0 f32 8192 2e-6 f32.edges.a f32.edges.b f32.edges.c
KERNEL(single, float, float, float) {
    float x = a[INDEX], y = b[INDEX], z = c[INDEX];
    put(out, {expf(x), exp2f(x), expm1f(x), logf(z), log2f(z), log1pf(x), sinf(z * 1e4f), cosf(z), tanf(x), asinf(x),
              atan2f(x, y), sinhf(x), tanhf(x), powf(fabsf(z), y), cbrtf(z), hypotf(x, z), erff(x), erfcf(x), lgammaf(x),
              fmodf(z, y), remainderf(z, y), roundf(z), rsqrtf(z), ldexpf(x, 5), nextafterf(x, y), normcdff(x), sinpif(x),
              __expf(x), __fdividef(x, y), __saturatef(x), __fadd_rd(x, z), x / y});
}

//> twice 1 32 0 f64 4096 1e-15 f64.near.a f64.near.b f64.spread.c
//> twice 1 64 0 f64 8192 1e-15 f64.edges.a f64.edges.b f64.edges.c
KERNEL(twice, double, double, double) {
    double x = a[INDEX], y = b[INDEX], z = c[INDEX];
    put(out, {exp(x), log(z), log1p(x), sin(z * 1e9), cos(z), tan(x), acos(x), atan2(x, y), tanh(x), pow(fabs(z), y),
              cbrt(z), hypot(x, z), erf(x), fmod(z, y), rsqrt(z), (double)llrint(z)});
}

//> narrow 1 64 0 f32 3072 0 f32.near.a f32.spread.b f32.edges.c
KERNEL(narrow, float, float, float) {
    float x = a[INDEX], y = b[INDEX], z = c[INDEX];
    __half2 h = __floats2half2_rn(x, y), g = __floats2half2_rn(z, x);
    __nv_bfloat162 p = __floats2bfloat162_rn(x, y), q = __floats2bfloat162_rn(z, x);
    put(out, {__low2float(__hfma2(h, g, h)), __high2float(__hmax2(h, g)), __low2float(__hgt2(h, g)),
              (float)__half2int_rn(h.y), __high2float(__shfl_xor_sync(~0u, h, 1)), __low2float(__hfma2(p, q, p)),
              __high2float(__hmul2_rn(p, q)), __low2float(__hmin2_nan(p, q)), __high2float(__habs2(__hneg2(p))),
              (float)__int2bfloat16_rz(INDEX * 77), (float)__nv_fp8_e4m3(y), (float)__nv_fp8_e5m2(z)});
}

//> integers 1 64 0 bits 5120 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(integers, unsigned, unsigned, unsigned) {
    unsigned x = a[INDEX], y = b[INDEX], z = c[INDEX];
    unsigned __int128 wide = (unsigned __int128)(x * 0x100000001ull) * (y * 0x10001ull) / (z | 1);
    put(out, {__byte_perm(x, y, z), __funnelshift_l(x, y, z), __dp4a(x, y, z), __umulhi(x, y), (unsigned)__ffs(x), __usad(x, y, z),
              __vadd4(x, y), __vabsdiffu4(x, y), __vmaxs2(x, y), __vcmpgtu4(x, y), __vaddss2(x, y), __vsadu4(x, y),
              __vavgs4(x, y), __vimax3_s16x2(x, y, z), __reduce_add_sync(~0u, x), __match_any_sync(~0u, x & 3),
              __ballot_sync(~0u, y & 1), (unsigned)__syncthreads_count(z & 1), (unsigned)wide, (unsigned)(wide >> 64)});
}

//> atomics 4 64 1000 bits 256 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(atomics, unsigned, unsigned, unsigned) {
    __shared__ unsigned bins[32];
    if (threadIdx.x < 32) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = INDEX; i < count; i += gridDim.x * blockDim.x) {
        atomicAdd(&bins[__ldg(a + i) % 32], 1);
        atomicMax((unsigned long long*)out + 16, b[i] * 3ull);
        // Small whole numbers, so that the order does not show.
        atomicAdd((__half2*)out + 34, __floats2half2_rn(1, c[i] & 1));
        atomicAdd((__nv_bfloat162*)out + 35, __floats2bfloat162_rn(i < 99, i < 9));
        atomicAdd((float4*)out + 9, make_float4(1, 2, c[i] & 3, -1));
        atomicAdd((__half*)out + 81, __float2half(1));
    }
    __syncthreads();
    if (threadIdx.x < 32) atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
}

//> staged 1 64 8 f32 256 0 f32.near.a f32.near.b f32.near.c
KERNEL(staged, float, float4, float) {
    __shared__ float4 stages[2][64];
    float sum = 0;
    __pipeline_memcpy_async(&stages[0][threadIdx.x], a + threadIdx.x, 16);
    __pipeline_commit();
    for (int step = 0; step < count; ++step) {
        __pipeline_memcpy_async(&stages[~step & 1][threadIdx.x], b + step * 64 + threadIdx.x, 16, step % 3 * 4);
        __pipeline_commit();
        __pipeline_wait_prior(1);
        __syncthreads();
        float4 other = stages[step & 1][63 - threadIdx.x];
        sum = fmaf(other.x, other.w, sum + other.z);
        __syncthreads();
    }
    __pipeline_wait_prior(0);
    out[threadIdx.x] = sum;
}

//> groups 1 64 0 bits 768 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(groups, unsigned, unsigned, unsigned) {
    namespace cg = cooperative_groups;
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    auto alike = cg::labeled_partition(tile, c[INDEX] & 3);
    put(out, {cg::reduce(tile, a[INDEX], cg::greater<unsigned>()), cg::inclusive_scan(tile, b[INDEX]),
              cg::exclusive_scan(alike, a[INDEX])});
}

//> phases 2 64 5 bits 512 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(phases, unsigned, unsigned, unsigned) {
    __shared__ alignas(16) unsigned words[64];
    __shared__ alignas(8) char room[sizeof(cuda::barrier<cuda::thread_scope_block>)];
    auto& barrier = *(cuda::barrier<cuda::thread_scope_block>*)room;
    auto block = cooperative_groups::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    block.sync();
    for (int step = 0; step < count; ++step) {
        if (step % 2) cuda::memcpy_async(block, words, a + 64 * step, cuda::aligned_size_t<16>(256), barrier);
        else cuda::memcpy_async(block, words, b + step, cuda::aligned_size_t<4>(256), barrier);
        barrier.arrive_and_wait();
        out[INDEX] = 3 * out[INDEX] + words[63 - threadIdx.x];
        barrier.wait(barrier.arrive());
    }
}

//> pipeline 1 64 6 bits 256 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(pipeline, unsigned, unsigned, unsigned) {
    using State = cuda::pipeline_shared_state<cuda::thread_scope_block, 2>;
    __shared__ unsigned stages[2][64];
    __shared__ alignas(8) char room[sizeof(State)];
    auto block = cooperative_groups::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, (State*)room);
    for (int step = 0; step <= count; ++step) {
        if (step < count) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, stages[step % 2], a + 64 * step, cuda::aligned_size_t<4>(256), pipeline);
            pipeline.producer_commit();
        }
        if (step > 0) {
            pipeline.consumer_wait();
            out[INDEX] = 3 * out[INDEX] + stages[~step & 1][63 - threadIdx.x];
            pipeline.consumer_release();
        }
    }
}

template <int M, int N, int K, class Element, class A, class B, class In, class Out>
__device__ void tile(Out* out, const In* a, const In* b, const Out* c, int count) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, M, N, K, Element, A> left;
    fragment<matrix_b, M, N, K, Element, B> right;
    fragment<accumulator, M, N, K, Out> sum;
    load_matrix_sync(sum, c, 32, mem_col_major);
    for (int step = 0; step < count; ++step) {
        load_matrix_sync(left, a + 512 * step, 32);
        load_matrix_sync(right, b + 512 * step, 32);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(out, sum, N, mem_row_major);
}

using nvcuda::wmma::col_major;
using nvcuda::wmma::row_major;

//> tile_f16 1 32 2 f32 1024 0 f16.near.a f16.near.b f32.near.c
KERNEL(tile_f16, float, __half, float) { tile<16, 16, 16, __half, row_major, col_major>(out, a, b, c, count); }
//> tile_all_f16 1 32 2 f16 512 0 f16.near.a f16.near.b f16.near.c
KERNEL(tile_all_f16, __half, __half, __half) { tile<8, 32, 16, __half, col_major, row_major>(out, a, b, c, count); }
//> tile_bf16 1 32 2 f32 1024 0 bf16.near.a bf16.near.b f32.near.c
KERNEL(tile_bf16, float, __nv_bfloat16, float) { tile<32, 8, 16, __nv_bfloat16, row_major, row_major>(out, a, b, c, count); }
//> tile_tf32 1 32 2 f32 1024 0 f32.near.a f32.near.b f32.near.c
KERNEL(tile_tf32, float, float, float) {
    tile<16, 16, 8, nvcuda::wmma::precision::tf32, col_major, col_major>(out, a, b, c, count);
}
//> tile_s8 1 32 2 bits 1024 0 i32.bits.a i32.bits.b i32.bits.c
KERNEL(tile_s8, int, signed char, int) { tile<16, 16, 16, signed char, row_major, col_major>(out, a, b, c, count); }
//> tile_f64 1 32 2 f64 512 0 f64.near.a f64.near.b f64.near.c
KERNEL(tile_f64, double, double, double) { tile<8, 8, 4, double, row_major, col_major>(out, a, b, c, count); }
