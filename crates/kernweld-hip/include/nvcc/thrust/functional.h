/* Programs for rocThrust and for CUDA 12 derive from two classes that Thrust 3 dropped. */
#pragma GCC system_header

#include_next <thrust/functional.h>

/* A build that names the SDK's folder too reads two copies of this file. */
#if THRUST_VERSION >= 300000 && !defined(KW_THRUST_FUNCTIONS)
#define KW_THRUST_FUNCTIONS
THRUST_NAMESPACE_BEGIN
template <class Argument, class Result> struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};

template <class First, class Second, class Result> struct binary_function {
  using first_argument_type = First;
  using second_argument_type = Second;
  using result_type = Result;
};
THRUST_NAMESPACE_END
#endif
