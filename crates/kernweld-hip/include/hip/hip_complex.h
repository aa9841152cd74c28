/* Complex numbers, as float2 and double2 with the real part first. Compiles as C and as C++. */
#pragma once

#include "hide_macros.h"

#include "hip_vector_types.h"

#include <math.h>

typedef float2 hipFloatComplex, hipComplex;
typedef double2 hipDoubleComplex;

/* Division first scales both operands, so that no square overflows. */
#define KW_COMPLEX(Complex, Real, end)                                                                                 \
  static KW_ANYWHERE Complex make_##Complex(Real real, Real imaginary) { return make_##Real##2(real, imaginary); }     \
  static KW_ANYWHERE Real hipCreal##end(Complex z) { return z.x; }                                                     \
  static KW_ANYWHERE Real hipCimag##end(Complex z) { return z.y; }                                                     \
  static KW_ANYWHERE Real hipCsqabs##end(Complex z) { return z.x * z.x + z.y * z.y; }                                  \
  static KW_ANYWHERE Real hipCabs##end(Complex z) { return hypot##end(z.x, z.y); }                                     \
  static KW_ANYWHERE Complex hipConj##end(Complex z) { return make_##Complex(z.x, -z.y); }                             \
  static KW_ANYWHERE Complex hipCadd##end(Complex a, Complex b) { return make_##Complex(a.x + b.x, a.y + b.y); }       \
  static KW_ANYWHERE Complex hipCsub##end(Complex a, Complex b) { return make_##Complex(a.x - b.x, a.y - b.y); }       \
  static KW_ANYWHERE Complex hipCmul##end(Complex a, Complex b) {                                                      \
    return make_##Complex(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);                                               \
  }                                                                                                                    \
  static KW_ANYWHERE Complex hipCfma##end(Complex a, Complex b, Complex c) {                                           \
    return make_##Complex(a.x * b.x + c.x - a.y * b.y, a.x * b.y + c.y + a.y * b.x);                                   \
  }                                                                                                                    \
  static KW_ANYWHERE Complex hipCdiv##end(Complex a, Complex b) {                                                      \
    Real size = fmax##end(fabs##end(b.x), fabs##end(b.y));                                                             \
    Complex over = make_##Complex(a.x / size, a.y / size), under = make_##Complex(b.x / size, b.y / size);             \
    Complex product = hipCmul##end(over, hipConj##end(under));                                                         \
    return make_##Complex(product.x / hipCsqabs##end(under), product.y / hipCsqabs##end(under));                       \
  }

KW_COMPLEX(hipFloatComplex, float, f)
KW_COMPLEX(hipDoubleComplex, double, )

static KW_ANYWHERE hipComplex make_hipComplex(float real, float imaginary) { return make_float2(real, imaginary); }
static KW_ANYWHERE hipFloatComplex hipComplexDoubleToFloat(hipDoubleComplex z) { return make_float2((float)z.x, (float)z.y); }
static KW_ANYWHERE hipDoubleComplex hipComplexFloatToDouble(hipFloatComplex z) { return make_double2(z.x, z.y); }

KW_RESTORE_MACROS
