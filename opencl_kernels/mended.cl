/* Built-ins that some runtime gets wrong, mended. */

/* In PoCL 3, one lane's argument can spoil the other lanes' results of pow and fmod, and of sin,
 * cos and tan on floats; fmod can even hang. Only Intel's vector forms of these are trusted.
 *
 * They are never inlined, which Intel's compiler (2026.2) needs as well: it merges sin and cos,
 * and crashes if it does so in sin(sin(x)). */
#if LANES == 1 && !defined(cl_intel_vec_len_hint)
#define MENDED(name, call) INLINE lanes name(lanes a, lanes b) { return call; }
#elif defined(cl_intel_vec_len_hint)
#define MENDED(name, call) APART lanes name(lanes a, lanes b) { return call; }
#else
#define MENDED(name, call)                                                 \
    APART lanes name(lanes first, lanes second)                            \
    {                                                                      \
        union { lanes all; scalar one[LANES]; } x = {first}, y = {second}; \
        for (int i = 0; i < LANES; i++) {                                  \
            const scalar a = x.one[i], b = y.one[i];                       \
            x.one[i] = call;                                               \
        }                                                                  \
        return x.all;                                                      \
    }
#endif
MENDED(library_pow, pow(a, b))
MENDED(library_fmod, fmod(a, b))
MENDED(mended_sin, sin(a))
MENDED(mended_cos, cos(a))
MENDED(mended_tan, tan(a))
MENDED(mended_tgamma, tgamma(a))
MENDED(mended_lgamma, lgamma(a))
#define library_tgamma(x) mended_tgamma(x, K(0))
#define library_lgamma(x) mended_lgamma(x, K(0))
#define library_sin(x) mended_sin(x, K(0))
#define library_cos(x) mended_cos(x, K(0))
#define library_tan(x) mended_tan(x, K(0))

/* PoCL's sinh and cosh give NaN just short of overflow, where both are exp(|x|) / 2. */
#define NEAR_OVERFLOW(x) (fabs(x) > K(sizeof(scalar) == 8 ? 709 : 88))
INLINE lanes half_of_exp(lanes x)
{
    const lanes root = exp(fabs(x) * K(0.5));
    return root * K(0.5) * root;
}
INLINE lanes library_cosh(lanes x) { return NEAR_OVERFLOW(x) ? half_of_exp(x) : cosh(x); }
INLINE lanes library_sinh(lanes x)
{
    return NEAR_OVERFLOW(x) ? copysign(half_of_exp(x), x) : sinh(x);
}
