/* The functions of vector_math.cl from the device's own library: for GPUs, and for float32. */
#define math_exp exp
#define math_log log
#define math_sin library_sin
#define math_cos library_cos
#define math_speculative_sin library_sin
#define math_speculative_cos library_cos
#define math_erf erf
#define math_erfc erfc
#define math_ndtr(x) (K(0.5) * erfc(-(x) * K(0.70710678118654752440)))
