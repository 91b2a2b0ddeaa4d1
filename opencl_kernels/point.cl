/* The elementwise primitives on floating-point numbers, with NumPy's meaning.
 *
 * `op_NAME` is the primitive NAME of the rule table. A truth value is the number 0 or 1; the
 * compiler turns it back into a mask. Primitives with a formula in the table are not needed here.
 * `op_speculative_NAME` is either right or NaN.
 */
typedef lanes real;

#define CONSTANT(x) K(x)
#define TABLE(index) K(table[index])
#define LOAD(array, width, index) READ(array, width, index)
/* A sum of all results shows whether any is NaN. Infinities of both signs pass for one. */
#define STORE(array, width, index, value)  \
    {                                      \
        WRITE(array, width, index, value); \
        checksum += value;                 \
    }
#define OPEN_RESULT(array)
#define CLOSE_RESULT(array)
#define BEGIN real checksum = K(0);
#define END REPORT(flag, ANY(isnan(checksum)))

#define TRUTH(mask) ((mask) ? K(1) : K(0))
#define IS_SET(x) ((x) != K(0))

#define GOING(condition) ANY(IS_SET(condition))

/* A float32 in a kernel of doubles is rounded after each operation. */
#define TO_SINGLE(x) TO_LANES(PASTE(convert_, VECTOR(float))(x))

/* Adds a run of a long sum to the earlier ones. What that rounds off starts the next run. */
INLINE void end_run(real *runs, real *run)
{
    const real sum = *runs + *run, added = sum - *runs;
    const real lost = (*runs - (sum - added)) + (*run - added);
    *run = isfinite(lost) ? lost : K(0);
    *runs = sum;
}

#define op_add(a, b) (a + b)
#define op_subtract(a, b) (a - b)
#define op_multiply(a, b) (a * b)
#define op_divide(a, b) (a / b)
#define op_negative(x) (-x)
#define op_reciprocal(x) (K(1) / x)

/* The arithmetic of derivatives. `op_strong_multiply` lets an exact zero win over NaN and infinity. */
#define op_accumulate(a, b) (a + b)
INLINE real op_strong_multiply(real a, real b) { return IS_SET(a) & IS_SET(b) ? a * b : K(0); }
#define op_speculative_strong_multiply(a, b) (a * b)
INLINE real op_multiply_add(real a, real b, real c)
{
#pragma OPENCL FP_CONTRACT ON
    return a * b + c;
}

#define op_where(c, a, b) (IS_SET(c) ? a : b)
#define op_less(a, b) TRUTH(a < b)
#define op_less_equal(a, b) TRUTH(a <= b)
#define op_greater(a, b) TRUTH(a > b)
#define op_greater_equal(a, b) TRUTH(a >= b)
#define op_equal(a, b) TRUTH(a == b)
#define op_not_equal(a, b) TRUTH(a != b)
#define op_logical_and(a, b) TRUTH(IS_SET(a) & IS_SET(b))
#define op_logical_or(a, b) TRUTH(IS_SET(a) | IS_SET(b))
#define op_logical_xor(a, b) TRUTH(IS_SET(a) ^ IS_SET(b))
#define op_logical_not(x) TRUTH(x == K(0))
#define op_isnan(x) TRUTH(isnan(x))
#define op_isinf(x) TRUTH(isinf(x))
#define op_isfinite(x) TRUTH(isfinite(x))
#define op_signbit(x) TRUTH(signbit(x))

#define op_absolute fabs
#define op_copysign copysign
#define op_floor floor
#define op_ceil ceil
#define op_trunc trunc
#define op_rint rint
#define op_fmod library_fmod
#define op_fmax fmax
#define op_fmin fmin
#define op_nextafter nextafter
#define op_sqrt sqrt
#define op_cbrt cbrt
#define op_hypot hypot
#define op_power library_pow
#define op_any_power library_pow
#define op_pown library_pow
#define op_exp math_exp
#define op_exp2 exp2
#define op_expm1 expm1
#define op_log math_log
#define op_log2 log2
#define op_log10 log10
#define op_log1p log1p
#define op_sin math_sin
#define op_cos math_cos
#define op_speculative_sin math_speculative_sin
#define op_speculative_cos math_speculative_cos
#define op_tan library_tan
#define op_arcsin asin
#define op_arccos acos
#define op_arctan atan
#define op_arctan2 atan2
#define op_sinh library_sinh
#define op_cosh library_cosh
#define op_tanh tanh
#define op_arcsinh asinh
#define op_arccosh acosh
#define op_arctanh atanh
#define op_erf math_erf
#define op_erfc math_erfc
#define op_ndtr math_ndtr
#define op_tgamma library_tgamma
#define op_lgamma library_lgamma
#define op_ldexp(x, n) ldexp(x, TO_INT_LANES(n))

#define LOG2_E 1.44269504088896340736

INLINE real op_maximum(real a, real b) { return (a > b) | isnan(a) ? a : b; }
INLINE real op_minimum(real a, real b) { return (a < b) | isnan(a) ? a : b; }
INLINE real op_sign(real x) { return x > K(0) ? K(1) : x < K(0) ? K(-1) : fabs(x); }
INLINE real op_heaviside(real x, real h)
{
    return x > K(0) ? K(1) : x < K(0) ? K(0) : x == K(0) ? h : x;
}
INLINE real op_log_slope(real x) { return x < K(0) ? K(NAN) : K(1) / fabs(x); }
INLINE real op_expit(real x) { return K(1) / (K(1) + math_exp(-x)); }

INLINE real op_logaddexp(real a, real b)
{
    return op_maximum(a, b) + log1p(math_exp(a == b ? K(0) : -fabs(a - b)));
}
INLINE real op_logaddexp2(real a, real b)
{
    return op_maximum(a, b) + log1p(exp2(a == b ? K(0) : -fabs(a - b))) * K(LOG2_E);
}

/* Python's division: the remainder has the sign of the divisor. */
#define WRAPS(rest, b) (IS_SET(rest) & ((rest < K(0)) != (b < K(0))))
INLINE real op_remainder(real a, real b)
{
    const real rest = op_fmod(a, b);
    return WRAPS(rest, b) ? rest + b : IS_SET(rest) ? rest : copysign(K(0), b);
}
INLINE real op_floor_divide(real a, real b)
{
    const real rest = op_fmod(a, b), quotient = rint((a - rest) / b - TRUTH(WRAPS(rest, b)));
    return b == K(0) ? a / b : IS_SET(quotient) ? quotient : copysign(K(0), a / b);
}

INLINE real op_spacing(real x)
{
    return isinf(x) ? K(NAN) : nextafter(x, x < K(0) ? K(-INFINITY) : K(INFINITY)) - x;
}
