/* What half and bfloat16 have alike. It is included once for each, with the type as KW_ONE and its pair as KW_TWO.
 * KW_NAMED puts the type's word into a name, and KW_OPERAND gives the value to compute with. */

struct alignas(4) KW_TWO {
  KW_ONE x, y;

  KW_TWO() = default;
  KW_ANYWHERE constexpr KW_TWO(KW_ONE low, KW_ONE high) : x(low), y(high) {}
  KW_ANYWHERE constexpr KW_TWO(KW_TWO_RAW raw) : x(KW_ONE_RAW{raw.x}), y(KW_ONE_RAW{raw.y}) {}
  KW_ANYWHERE constexpr operator KW_TWO_RAW() const { return {KW_ONE_RAW(x).x, KW_ONE_RAW(y).x}; }
};

/* Programs write for themselves whichever of these their toolkit lacks. A template yields to theirs. */
#define KW_NARROW template <class = void> KW_ANYWHERE
#define KW_NARROW_DEVICE template <class = void> KW_DEVICE

KW_NARROW unsigned short KW_NAMED(__, _as_ushort)(KW_ONE x) { return KW_ONE_RAW(x).x; }
KW_NARROW short KW_NAMED(__, _as_short)(KW_ONE x) { return KW_ONE_RAW(x).x; }
KW_NARROW KW_ONE KW_NAMED(__ushort_as_, )(unsigned short bits) { return KW_ONE_RAW{bits}; }
KW_NARROW KW_ONE KW_NAMED(__short_as_, )(short bits) { return KW_ONE_RAW{(unsigned short)bits}; }

KW_NARROW float KW_NAMED(__, 2float)(KW_ONE x) { return x; }
KW_NARROW KW_ONE KW_NAMED(__float2, )(float x) { return x; }
KW_NARROW KW_ONE KW_NAMED(__float2, _rn)(float x) { return x; }
KW_NARROW KW_ONE KW_NAMED(__double2, )(double x) { return x; }
KW_NARROW KW_TWO KW_NAMED(make_, 2)(KW_ONE low, KW_ONE high) { return {low, high}; }
KW_NARROW KW_TWO KW_NAMED(__halves2, 2)(KW_ONE low, KW_ONE high) { return {low, high}; }
KW_NARROW KW_TWO KW_NAMED(__floats2, 2_rn)(float low, float high) { return {low, high}; }
KW_NARROW KW_TWO KW_NAMED(__float22, 2_rn)(float2 v) { return {v.x, v.y}; }
KW_NARROW KW_TWO KW_NAMED(__float2, 2_rn)(float x) { return {x, x}; }
KW_NARROW float2 KW_NAMED(__, 22float2)(KW_TWO v) { return make_float2(v.x, v.y); }
KW_NARROW KW_ONE KW_NAMED(__low2, )(KW_TWO v) { return v.x; }
KW_NARROW KW_ONE KW_NAMED(__high2, )(KW_TWO v) { return v.y; }
KW_NARROW float __low2float(KW_TWO v) { return v.x; }
KW_NARROW float __high2float(KW_TWO v) { return v.y; }
KW_NARROW KW_TWO KW_NAMED(__low2, 2)(KW_TWO v) { return {v.x, v.x}; }
KW_NARROW KW_TWO KW_NAMED(__high2, 2)(KW_TWO v) { return {v.y, v.y}; }
KW_NARROW KW_TWO __lowhigh2highlow(KW_TWO v) { return {v.y, v.x}; }
KW_NARROW KW_TWO KW_NAMED(__lows2, 2)(KW_TWO a, KW_TWO b) { return {a.x, b.x}; }
KW_NARROW KW_TWO KW_NAMED(__highs2, 2)(KW_TWO a, KW_TWO b) { return {a.y, b.y}; }

KW_NARROW KW_ONE __hneg(KW_ONE x) { return -KW_OPERAND(x); }
KW_NARROW KW_ONE __habs(KW_ONE x) { return KW_NAMED(__ushort_as_, )(KW_ONE_RAW(x).x & 0x7fff); }
KW_NARROW KW_TWO __hneg2(KW_TWO v) { return {__hneg(v.x), __hneg(v.y)}; }
KW_NARROW KW_TWO __habs2(KW_TWO v) { return {__habs(v.x), __habs(v.y)}; }
KW_NARROW KW_ONE operator-(KW_ONE x) { return __hneg(x); }
KW_NARROW KW_TWO operator-(KW_TWO v) { return __hneg2(v); }
KW_NARROW KW_ONE operator+(KW_ONE x) { return x; }
KW_NARROW KW_TWO operator+(KW_TWO v) { return v; }
KW_NARROW bool __hisnan(KW_ONE x) { return KW_OPERAND(x) != KW_OPERAND(x); }
KW_NARROW KW_TWO __hisnan2(KW_TWO v) { return {__hisnan(v.x), __hisnan(v.y)}; }
#ifdef KW_CUDA_SOURCE
KW_NARROW int __hisinf(KW_ONE x) { return __builtin_isinf_sign(float(x)); }
#else
KW_NARROW bool __hisinf(KW_ONE x) { return __builtin_isinf(float(x)); }
#endif

/* The operators are templates so that `h * 2.f` is not ambiguous: it converts h to float. */
#define KW_FOR_ONE template <class H> KW_ANYWHERE typename std::enable_if<std::is_same<H, KW_ONE>::value, KW_ONE>::type
#define KW_PAIRWISE(name, after)                                                                                       \
  KW_NARROW KW_TWO name##2##after(KW_TWO a, KW_TWO b) { return {name##after(a.x, b.x), name##after(a.y, b.y)}; }
#define KW_SATURATED(x) ((x) > 0 ? (x) < 1 ? (x) : KW_ONE(1) : KW_ONE(0))
#define KW_NARROW_ARITHMETIC(name, op)                                                                                 \
  KW_NARROW KW_ONE name(KW_ONE a, KW_ONE b) { return KW_OPERAND(a) op KW_OPERAND(b); }                                 \
  KW_NARROW KW_ONE name##_sat(KW_ONE a, KW_ONE b) { return a = name(a, b), KW_SATURATED(a); }                          \
  KW_PAIRWISE(name, ) KW_PAIRWISE(name, _sat)                                                                          \
  KW_FOR_ONE operator op(H a, H b) { return name(a, b); }                                                              \
  KW_NARROW KW_TWO operator op(KW_TWO a, KW_TWO b) { return name##2(a, b); }                                           \
  KW_NARROW KW_ONE &operator op##=(KW_ONE &a, KW_ONE b) { return a = a op b; }                                         \
  KW_NARROW KW_TWO &operator op##=(KW_TWO &a, KW_TWO b) { return a = a op b; }
KW_NARROW_ARITHMETIC(__hadd, +) KW_NARROW_ARITHMETIC(__hsub, -) KW_NARROW_ARITHMETIC(__hmul, *) KW_NARROW_ARITHMETIC(__hdiv, /)
KW_NARROW KW_TWO __h2div(KW_TWO a, KW_TWO b) { return a / b; }
KW_NARROW KW_ONE &operator++(KW_ONE &x) { return x += 1; }
KW_NARROW KW_ONE &operator--(KW_ONE &x) { return x -= 1; }
KW_NARROW KW_ONE operator++(KW_ONE &x, int) {
  KW_ONE before = x;
  return ++x, before;
}
KW_NARROW KW_ONE operator--(KW_ONE &x, int) {
  KW_ONE before = x;
  return --x, before;
}

/* Each comparison is false of a NaN, and its twin that ends in u is true. */
#define KW_NARROW_TEST(name, test)                                                                                     \
  KW_NARROW bool __h##name(KW_ONE a, KW_ONE b) { return test; }                                                        \
  KW_NARROW bool __hb##name##2(KW_TWO a, KW_TWO b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }              \
  KW_NARROW unsigned __h##name##2_mask(KW_TWO a, KW_TWO b) {                                                           \
    return (__h##name(a.x, b.x) ? 0xffffu : 0) | (__h##name(a.y, b.y) ? 0xffff0000u : 0);                              \
  }                                                                                                                    \
  KW_PAIRWISE(__h##name, )
#define KW_NARROW_COMPARISON(name, test, unordered)                                                                    \
  KW_NARROW_TEST(name, test) KW_NARROW_TEST(name##u, unordered)
KW_NARROW_COMPARISON(eq, a == b, !(a < b || a > b)) KW_NARROW_COMPARISON(ne, a < b || a > b, a != b)
KW_NARROW_COMPARISON(lt, a < b, !(a >= b)) KW_NARROW_COMPARISON(le, a <= b, !(a > b))
KW_NARROW_COMPARISON(gt, a > b, !(a <= b)) KW_NARROW_COMPARISON(ge, a >= b, !(a < b))
KW_NARROW bool operator==(KW_TWO a, KW_TWO b) { return __hbeq2(a, b); }
KW_NARROW bool operator!=(KW_TWO a, KW_TWO b) { return !(a == b); }
KW_NARROW bool operator<(KW_TWO a, KW_TWO b) { return __hblt2(a, b); }
KW_NARROW bool operator<=(KW_TWO a, KW_TWO b) { return __hble2(a, b); }
KW_NARROW bool operator>(KW_TWO a, KW_TWO b) { return __hbgt2(a, b); }
KW_NARROW bool operator>=(KW_TWO a, KW_TWO b) { return __hbge2(a, b); }

KW_NARROW KW_ONE __hmin(KW_ONE a, KW_ONE b) { return b < a || __hisnan(a) ? b : a; }
KW_NARROW KW_ONE __hmax(KW_ONE a, KW_ONE b) { return b > a || __hisnan(a) ? b : a; }
KW_NARROW KW_ONE __hmin_nan(KW_ONE a, KW_ONE b) { return b < a || __hisnan(b) ? b : a; }
KW_NARROW KW_ONE __hmax_nan(KW_ONE a, KW_ONE b) { return b > a || __hisnan(b) ? b : a; }
KW_PAIRWISE(__hmin, ) KW_PAIRWISE(__hmax, ) KW_PAIRWISE(__hmin, _nan) KW_PAIRWISE(__hmax, _nan)

#ifdef KW_HAS_KERNELS
#define KW_UNCONTRACTED(name, inFloat)                                                                                 \
  KW_NARROW_DEVICE KW_ONE name##_rn(KW_ONE a, KW_ONE b) { return inFloat(a, b); }                                      \
  KW_NARROW_DEVICE KW_TWO name##2_rn(KW_TWO a, KW_TWO b) { return {name##_rn(a.x, b.x), name##_rn(a.y, b.y)}; }
KW_UNCONTRACTED(__hadd, __fadd_rn) KW_UNCONTRACTED(__hsub, __fsub_rn) KW_UNCONTRACTED(__hmul, __fmul_rn)

KW_NARROW_DEVICE KW_ONE __hfma_sat(KW_ONE a, KW_ONE b, KW_ONE c) { return a = __hfma(a, b, c), KW_SATURATED(a); }
KW_NARROW_DEVICE KW_ONE __hfma_relu(KW_ONE a, KW_ONE b, KW_ONE c) { return __hmax_nan(0, __hfma(a, b, c)); }
#define KW_FUSED_PAIR(after)                                                                                           \
  KW_NARROW_DEVICE KW_TWO __hfma2##after(KW_TWO a, KW_TWO b, KW_TWO c) {                                               \
    return {__hfma##after(a.x, b.x, c.x), __hfma##after(a.y, b.y, c.y)};                                               \
  }
KW_FUSED_PAIR() KW_FUSED_PAIR(_sat) KW_FUSED_PAIR(_relu)

/* a * b + c, of complex numbers. */
KW_NARROW_DEVICE KW_TWO __hcmadd(KW_TWO a, KW_TWO b, KW_TWO c) {
  return {__hfma(-a.y, b.y, __hfma(a.x, b.x, c.x)), __hfma(a.x, b.y, __hfma(a.y, b.x, c.y))};
}

#define KW_NARROW_MATH(name, inFloat)                                                                                  \
  KW_NARROW_DEVICE KW_ONE h##name(KW_ONE x) { return inFloat(float(x)); }                                              \
  KW_NARROW_DEVICE KW_TWO h2##name(KW_TWO v) { return {h##name(v.x), h##name(v.y)}; }
KW_NARROW_MATH(sqrt, sqrtf) KW_NARROW_MATH(rsqrt, rsqrtf) KW_NARROW_MATH(rcp, __frcp_rn)
KW_NARROW_MATH(sin, sinf) KW_NARROW_MATH(cos, cosf) KW_NARROW_MATH(tanh, tanhf) KW_NARROW_MATH(tanh_approx, tanhf)
KW_NARROW_MATH(exp, expf) KW_NARROW_MATH(exp2, exp2f) KW_NARROW_MATH(exp10, exp10f)
KW_NARROW_MATH(log, logf) KW_NARROW_MATH(log2, log2f) KW_NARROW_MATH(log10, log10f)
KW_NARROW_MATH(ceil, ceilf) KW_NARROW_MATH(floor, floorf) KW_NARROW_MATH(trunc, truncf) KW_NARROW_MATH(rint, rintf)

/* Rounding twice in one direction is the same as rounding once. To nearest, the constructor rounds once. */
#define KW_TO_INTEGERS(suffix)                                                                                         \
  KW_NARROW_DEVICE int KW_NAMED(__, 2int_##suffix)(KW_ONE x) { return __float2int_##suffix(x); }                       \
  KW_NARROW_DEVICE unsigned KW_NAMED(__, 2uint_##suffix)(KW_ONE x) { return __float2uint_##suffix(x); }                \
  KW_NARROW_DEVICE long long KW_NAMED(__, 2ll_##suffix)(KW_ONE x) { return __float2ll_##suffix(x); }                   \
  KW_NARROW_DEVICE unsigned long long KW_NAMED(__, 2ull_##suffix)(KW_ONE x) { return __float2ull_##suffix(x); }        \
  KW_NARROW_DEVICE short KW_NAMED(__, 2short_##suffix)(KW_ONE x) { return max(-32768, min(32767, __float2int_##suffix(x))); } \
  KW_NARROW_DEVICE unsigned short KW_NAMED(__, 2ushort_##suffix)(KW_ONE x) { return min(65535u, __float2uint_##suffix(x)); }
#define KW_FROM_INTEGER_TOWARDS(word, Integer, wide, suffix)                                                           \
  KW_NARROW_DEVICE KW_ONE KW_NAMED(__##word##2, _##suffix)(Integer x) {                                                \
    return KW_NAMED(__float2, _##suffix)(__##wide##2float_##suffix(x));                                                \
  }
#define KW_FROM_INTEGER(word, Integer, wide)                                                                           \
  KW_NARROW KW_ONE KW_NAMED(__##word##2, _rn)(Integer x) { return x; }                                                 \
  KW_FROM_INTEGER_TOWARDS(word, Integer, wide, rz)                                                                     \
  KW_FROM_INTEGER_TOWARDS(word, Integer, wide, ru) KW_FROM_INTEGER_TOWARDS(word, Integer, wide, rd)
KW_TO_INTEGERS(rn) KW_TO_INTEGERS(rz) KW_TO_INTEGERS(ru) KW_TO_INTEGERS(rd)
KW_NARROW_DEVICE signed char KW_NAMED(__, 2char_rz)(KW_ONE x) { return max(-128, min(127, __float2int_rz(x))); }
KW_NARROW_DEVICE unsigned char KW_NAMED(__, 2uchar_rz)(KW_ONE x) { return min(255u, __float2uint_rz(x)); }
KW_FROM_INTEGER(short, short, int) KW_FROM_INTEGER(ushort, unsigned short, uint)
KW_FROM_INTEGER(int, int, int) KW_FROM_INTEGER(uint, unsigned, uint)
KW_FROM_INTEGER(ll, long long, ll) KW_FROM_INTEGER(ull, unsigned long long, ull)

KW_NARROW_DEVICE KW_TWO atomicAdd(KW_TWO *address, KW_TWO value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
KW_NARROW_DEVICE KW_ONE unsafeAtomicAdd(KW_ONE *address, KW_ONE value) { return atomicAdd(address, value); }
KW_NARROW_DEVICE KW_TWO unsafeAtomicAdd(KW_TWO *address, KW_TWO value) { return atomicAdd(address, value); }
#endif

#undef KW_ONE
#undef KW_TWO
#undef KW_ONE_RAW
#undef KW_TWO_RAW
#undef KW_NAMED
#undef KW_OPERAND
