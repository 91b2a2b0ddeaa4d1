/* The functions of vector_math.cl from the device's own library: for GPUs, and for float32. */
#define math_exp exp
#define math_log log
#define math_sin sin
#ifdef cl_intel_vec_len_hint
/* Intel's CPU compiler (2026.2) merges sin and cos, and crashes if it does so in sin(sin(x)). */
static __attribute__((noinline)) lanes math_cos(lanes x) { return cos(x); }
#else
#define math_cos cos
#endif
#define math_quick_sin sin
#define math_quick_cos math_cos
#define math_erf erf
#define math_erfc erfc
#define math_ndtr(x) (K(0.5) * erfc(-(x) * K(0.70710678118654752440)))
