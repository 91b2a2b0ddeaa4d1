/* Built-ins that some runtime gets wrong, with their workarounds. */

/* In PoCL 3, one lane's argument can spoil the other lanes' results of pow and fmod, and of sin,
 * cos and tan on floats; fmod can even hang. Only Intel's vector forms of these are trusted.
 *
 * They are never inlined, which Intel's compiler (2026.2) needs as well: it merges sin and cos,
 * and crashes if it does so in sin(sin(x)). */
#if LANES == 1 && !defined(cl_intel_vec_len_hint)
#define WORKAROUND(name, call) INLINE lanes name(lanes a, lanes b) { return call; }
#elif defined(cl_intel_vec_len_hint)
#define WORKAROUND(name, call) APART lanes name(lanes a, lanes b) { return call; }
#else
#define WORKAROUND(name, call)                                                 \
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
WORKAROUND(library_pow, pow(a, b))
WORKAROUND(library_fmod, fmod(a, b))
WORKAROUND(safe_sin, sin(a))
WORKAROUND(safe_cos, cos(a))
WORKAROUND(safe_tan, tan(a))
WORKAROUND(safe_tgamma, tgamma(a))
WORKAROUND(safe_lgamma, lgamma(a))
#define library_tgamma(x) safe_tgamma(x, K(0))
#define library_lgamma(x) safe_lgamma(x, K(0))
#define library_sin(x) safe_sin(x, K(0))
#define library_cos(x) safe_cos(x, K(0))
#define library_tan(x) safe_tan(x, K(0))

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
