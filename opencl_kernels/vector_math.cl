/* exp, log, sin, cos and the error functions on vectors of doubles: for CPUs, and for intervals.
 *
 * A call into the runtime's library spills every vector register, and PoCL's is slow besides.
 * These are inlined and free of branches, so the compiler shares work among them: sin and cos
 * share their reduction, and erf shares exp(-x^2) with its derivative. A point's result never
 * depends on its neighbours in the vector.
 *
 * The tests hold exp, log, sin, cos and erf to 2 ulp, and erfc and ndtr to 6.
 */
typedef VECTOR(long) bits;
#define AS_BITS PASTE(as_, VECTOR(long))
/* A comparison as a mask of all ones or all zeros; that of scalars is 1 or 0. */
#if LANES == 1
#define MASK(comparison) (-(bits)(comparison))
#else
#define MASK(comparison) (comparison)
#endif
#define AS_LANES PASTE(as_, VECTOR(double))

/* Adding this rounds to a whole number, which then stands in the low bits. */
#define ROUNDER K(0x1.8p52)
#define LN2_HIGH K(0x1.62e42fefa39efp-1)
#define LN2_LOW K(0x1.abc9e3b39803fp-56)

/* Horner's rule on the even and the odd powers apart, which halves the chain of dependencies */
#define POLYNOMIAL(fit, z) polynomial(fit, sizeof(fit) / sizeof(double), z)
INLINE lanes polynomial(__constant double *fit, const int terms, lanes z)
{
    const lanes square = z * z;
    lanes sums[2];
    UNROLLED for (int i = terms - 1; i > 0; i--) sums[i % 2] =
        i + 2 < terms ? fma(sums[i % 2], square, K(fit[i])) : K(fit[i]);
    return fma(fma(sums[0], z, sums[1]), z, K(fit[0]));
}

/* exp(x) = 2^n exp(r). Scaling in two steps lets it overflow and underflow as it should. The low
 * bits of `shifted` hold the sum of the two steps' biased exponents. */
HEAVY lanes math_exp(lanes x)
{
    x = x > K(710) ? K(710) : x;
    x = x < K(-746) ? K(-746) : x;
    const lanes rounder = ROUNDER + K(2046);
    const lanes shifted = fma(x, K(0x1.71547652b82fep+0), rounder), n = shifted - rounder;
    const lanes r = fma(-n, LN2_LOW, fma(-n, LN2_HIGH, x));
    const bits part = AS_BITS(shifted) >> 1 << 52;
    const lanes near_one = K(1) + fma(r * r, POLYNOMIAL(EXP_FIT, r), r);
    return near_one * AS_LANES(part) * AS_LANES((AS_BITS(shifted) << 52) - part);
}

/* x = 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)); log(1 + f) = 2 atanh(s), s = f / (2 + f). */
HEAVY lanes math_log(lanes x)
{
    const bits normal = AS_BITS(x < K(DBL_MIN) ? x * K(0x1p54) : x);
    const bits whole = (normal - 0x3fe6a09e667f3bcdL) >> 52;
    const lanes n =
        AS_LANES(AS_BITS(ROUNDER) + whole) - (x < K(DBL_MIN) ? ROUNDER + K(54) : ROUNDER);
    const lanes f = AS_LANES(normal - (whole << 52)) - K(1), s = f / (K(2) + f), z = s * s;
    /* 2 s = f - s f, which keeps the rounding of s out of the leading term */
    const lanes rest = fma(s, fma(z, POLYNOMIAL(LOG_FIT, z), -f), n * LN2_LOW);
    const lanes special = x == K(0) ? K(-INFINITY) : x < K(0) ? K(NAN) : x;
    return (x > K(0)) & (x <= K(DBL_MAX)) ? fma(n, LN2_HIGH, f + rest) : special;
}

/* sin(x + quarters * pi / 2), from x = n pi / 2 + r + tail with pi / 2 in three doubles */
#define REDUCIBLE K(0x1p30)
INLINE lanes shifted_sine(lanes x, long quarters)
{
    const lanes shifted = fma(x, K(0x1.45f306dc9c883p-1), ROUNDER), n = shifted - ROUNDER;
    const lanes r = fma(n, K(-0x1.1a62633145c07p-54), fma(n, K(-0x1.921fb54442d18p+0), x));
    const lanes z = r * r, tail = n * K(0x1.f1976b7ed8fbcp-110);
    const lanes sine = r + fma(r * z, POLYNOMIAL(SIN_FIT, z), tail);
    const lanes cosine = fma(z, POLYNOMIAL(COS_FIT, z), K(1));
    const bits quadrant = AS_BITS(shifted) + quarters;
    return AS_LANES(AS_BITS((quadrant & 1) != 0 ? cosine : sine) ^ ((quadrant & 2) << 62));
}

/* The speculative forms give NaN for a huge argument; the launcher then runs that row again. */
HEAVY lanes math_speculative_cos(lanes x) { return fabs(x) > REDUCIBLE ? K(NAN) : shifted_sine(x, 1); }
HEAVY lanes math_speculative_sin(lanes x)
{
    return fabs(x) > REDUCIBLE ? K(NAN) : x == K(0) ? x : shifted_sine(x, 0);
}

HEAVY lanes math_sin(lanes x)
{
    const lanes usual = math_speculative_sin(x);
    return ANY(fabs(x) > REDUCIBLE) ? (fabs(x) > REDUCIBLE ? library_sin(x) : usual) : usual;
}
HEAVY lanes math_cos(lanes x)
{
    const lanes usual = math_speculative_cos(x);
    return ANY(fabs(x) > REDUCIBLE) ? (fabs(x) > REDUCIBLE ? library_cos(x) : usual) : usual;
}

/* exp(a^2) erfc(a) for a >= 0. Beyond 28 it is only multiplied by zero. */
INLINE lanes scaled_erfc(lanes a)
{
    a = a > K(28) ? K(28) : a;
    const lanes u = K(1) / (a + K(4)), estimate = (a - K(4)) * u;
    const lanes z =
        fma(fma(-estimate, a, fma(estimate + K(1), K(-4), a)), u, estimate); /* one Newton step */
    return POLYNOMIAL(ERFC_FIT, z) * u;
}

/* exp(-scale x^2) for a power of two `scale`, with the rounding of the square made good */
INLINE lanes gaussian(lanes x, double scale)
{
    const lanes square = x * x, estimate = math_exp(-square * K(scale));
    return square > K(2000) ? K(0) : fma(estimate * K(scale), fma(-x, x, square), estimate);
}

HEAVY lanes math_erf(lanes x)
{
    const lanes square = x * x, a = fabs(x) > K(6) ? K(6) : fabs(x), z = (a - K(2)) / (a + K(4));
    const lanes far = fma(-math_exp(-square), POLYNOMIAL(ERF_TAIL_FIT, z), K(1));
    return square < K(1) ? fma(x, POLYNOMIAL(ERF_FIT, square), x) : copysign(far, x);
}

HEAVY lanes math_erfc(lanes x)
{
    const lanes tail = gaussian(x, 1) * scaled_erfc(fabs(x));
    return x < K(0) ? K(2) - tail : tail;
}

HEAVY lanes math_ndtr(lanes x)
{
    const lanes tail = K(0.5) * scaled_erfc(fabs(x) * K(0x1.6a09e667f3bcdp-1)) * gaussian(x, 0.5);
    return x > K(0) ? K(1) - tail : tail;
}
