/* The types of every generated kernel. The source defines SCALAR, IS_DOUBLE and LANES.
 *
 * `lanes` holds one number for each of the LANES points that a work-item computes at once.
 */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

/* PYOPENCL_BUILD_OPTIONS can add options to any build, and these change results. */
#if defined(__FAST_RELAXED_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "dualad's kernels need IEEE arithmetic: do not build with fast-math options"
#endif

/* Users' a * b + c rounds twice, as in NumPy. Fused, sqrt(x * x - y * y) can be NaN at x == y. */
#pragma OPENCL FP_CONTRACT OFF

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#if LANES == 1
#define VECTOR(type) type
#else
#define VECTOR(type) PASTE(type, LANES)
#endif

typedef SCALAR scalar;
typedef VECTOR(SCALAR) lanes;

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
/* For long functions: inlined at hundreds of calls, they would take minutes to compile. */
#if INLINE_HEAVY
#define HEAVY INLINE
#else
#define HEAVY APART
#endif
/* The frames choose the vectors. Intel's CPU compiler must not vectorise again, across work-items
 * or along our loops: version 2026.2 gets some loops over scratch memory wrong. */
#ifdef cl_intel_vec_len_hint
#define KERNEL __kernel __attribute__((intel_vec_len_hint(1)))
#define FOR _Pragma("clang loop vectorize(disable)") ROLLED for
#else
#define KERNEL __kernel
#define FOR ROLLED for
#endif
#if MANY_LOOPS /* unrolling them all would take a compiler very long */
#define ROLLED _Pragma("nounroll")
#else
#define ROLLED
#endif
#define UNROLLED _Pragma("unroll")
#define K(x) ((lanes)((scalar)(x)))
#define TO_LANES(x) PASTE(convert_, VECTOR(SCALAR))(x)
#define TO_INT_LANES(x) PASTE(PASTE(convert_, VECTOR(int)), _sat)(x)
#if LANES == 1
#define ANY(mask) (mask)
#define FIRST(x) (x)
#else
#define ANY(mask) any(mask)
#define FIRST(x) ((x).s0)
#endif
