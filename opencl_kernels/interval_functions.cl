/* The elementary functions on intervals: the twin of dualad/_domains/interval/elementary.py
 * and of powers.py beside it.
 *
 * Each takes a function's value at the ends and widens it by an error bound in ulp: OpenCL's for a
 * built-in, and at least that for one of vector_math.cl. docs/intervals.md lists the bounds.
 */
#define HALF_PI 0x1.921fb54442d19p+0 /* the double just above it */
#define PI_ABOVE K(2 * HALF_PI)

/* A lower bound of a number from which x is at most `ulps` of that number's own ulp away. Just
 * below a power of two that ulp may be twice ours, so there we take twice the steps outward. */
INLINE lanes far_below(lanes x, const long ulps)
{
    const bits magnitude = AS_BITS(fabs(x)), mantissa = (bits)(0xfffffffffffffL);
    const bits steps =
        (magnitude & mantissa) > mantissa - 2 * ulps ? (bits)(2 * ulps) : (bits)(ulps);
    const lanes outward = AS_LANES(min(min(magnitude, AS_BITS(INF)) + steps, AS_BITS(INF)));
    const lanes inward =
        magnitude < ulps ? -AS_LANES(ulps - magnitude) : AS_LANES(magnitude - ulps);
    return x < ZERO ? -outward : x >= ZERO ? inward : x;
}
INLINE lanes far_above(lanes x, const long ulps) { return -far_below(-x, ulps); }

/* A rising function on [low, high], with values in [least, most], exactly y0 at x0. If `poles`,
 * the finite ends of the domain do not belong to it. */
#define RISING(name, f, ulps, x0, y0, low, high, poles, least_value, most_value)                   \
    INLINE ends range_of_##name(ends x)                                                            \
    {                                                                                              \
        const lanes left = greatest(K(low), x.lo), right = least(K(high), x.hi);                   \
        const bits inside = MASK(poles ? (right > K(low)) & (left < K(high)) : left <= right);     \
        const lanes lo =                                                                           \
            greatest(far_below(f(left), ulps), left >= K(x0) ? K(y0) : K(least_value));            \
        const lanes hi = least(far_above(f(right), ulps), right <= K(x0) ? K(y0) : K(most_value)); \
        return unless(~inside, lo, hi);                                                            \
    }                                                                                              \
    INLINE real name(real x)                                                                       \
    {                                                                                              \
        const bits leaves_low =                                                                    \
            low == -INFINITY ? NOWHERE : MASK(poles ? x.lo <= K(low) : x.lo < K(low));             \
        const bits leaves_high =                                                                   \
            high == INFINITY ? NOWHERE : MASK(poles ? x.hi >= K(high) : x.hi > K(high));           \
        return with(range_of_##name(ends_of(x)), x.discontinuous | leaves_low | leaves_high);              \
    }
#define EVERYWHERE(name, f, ulps, at, value, least, most) \
    RISING(name, f, ulps, at, value, -INFINITY, INFINITY, false, least, most)

/* PoCL's expm1 overflows a little early; out there exp alone is as good. */
INLINE lanes safe_expm1(lanes x) { return x > K(40) ? math_exp(x) : expm1(x); }
INLINE lanes logistic(lanes x)
{
    const lanes small = math_exp(-fabs(x));
    return (x < ZERO ? small : K(1)) / (K(1) + small);
}
#define mirrored_acos(x) acos(-(x))
#define mirrored_erfc(x) math_erfc(-(x))

EVERYWHERE(op_exp, math_exp, 3, 0, 1, 0, INFINITY)
RISING(op_log, math_log, 3, 1, 0, 0, INFINITY, true, -INFINITY, INFINITY)
EVERYWHERE(op_erf, math_erf, 16, 0, 0, -1, 1)
EVERYWHERE(op_mirrored_erfc, mirrored_erfc, 16, 0, 1, 0, 2)
EVERYWHERE(op_ndtr, math_ndtr, 16, 0, 0.5, 0, 1)
EVERYWHERE(op_expit, logistic, 12, 0, 0.5, 0, 1)
EVERYWHERE(op_cbrt, cbrt, 4, 0, 0, -INFINITY, INFINITY)
EVERYWHERE(op_exp2, exp2, 4, 0, 1, 0, INFINITY)
EVERYWHERE(op_expm1, safe_expm1, 4, 0, 0, -1, INFINITY)
RISING(op_log2, log2, 4, 1, 0, 0, INFINITY, true, -INFINITY, INFINITY)
RISING(op_log10, log10, 4, 1, 0, 0, INFINITY, true, -INFINITY, INFINITY)
RISING(op_log1p, log1p, 4, 0, 0, -1, INFINITY, true, -INFINITY, INFINITY)
RISING(op_arcsin, asin, 4, 0, 0, -1, 1, false, -HALF_PI, HALF_PI)
RISING(op_mirrored_arccos, mirrored_acos, 4, -1, 0, -1, 1, false, 0, 2 * HALF_PI)
EVERYWHERE(op_arctan, atan, 5, 0, 0, -HALF_PI, HALF_PI)
EVERYWHERE(op_sinh, library_sinh, 14, 0, 0, -INFINITY, INFINITY)
EVERYWHERE(op_positive_cosh, library_cosh, 14, 0, 1, 1, INFINITY)
EVERYWHERE(op_tanh, tanh, 5, 0, 0, -1, 1)
EVERYWHERE(op_arcsinh, asinh, 4, 0, 0, -INFINITY, INFINITY)
RISING(op_arccosh, acosh, 4, 1, 0, 1, INFINITY, false, 0, INFINITY)
RISING(op_arctanh, atanh, 5, 0, 0, -1, 1, true, -INFINITY, INFINITY)
#define op_arccos(x) op_mirrored_arccos(op_negative(x))
#define op_erfc(x) op_mirrored_erfc(op_negative(x))
#define op_cosh(x) op_positive_cosh(op_absolute(x))

INLINE ends range_of_hypot(ends a, ends b)
{
    const lanes lo = greatest(far_below(hypot(a.lo, b.lo), 4), greatest(a.lo, b.lo));
    const lanes hi = (a.hi == ZERO) & (b.hi == ZERO) ? ZERO : far_above(hypot(a.hi, b.hi), 4);
    return unless(EMPTY(a) | EMPTY(b), lo, hi);
}
INLINE real op_hypot(real a, real b)
{
    return with(range_of_hypot(magnitudes(ends_of(a)), magnitudes(ends_of(b))), a.discontinuous | b.discontinuous);
}

/* ---- The circle. The quadrants of an interval's ends come from the signs of sin and cos. ---- */

typedef struct {
    lanes sin_lo, cos_lo, sin_hi, cos_hi;
    bits first;     /* the quadrant of the lower end */
    bits crossings; /* how many boundaries between quadrants it passes; 4 for "all" */
} arc;

INLINE bits quadrant(lanes sine, lanes cosine)
{
    const bits lower = MASK(sine < ZERO), left = MASK(cosine < ZERO);
    return (lower & 2) | ((lower ^ left) & 1);
}
INLINE arc arc_of(ends x)
{
    arc a = {math_speculative_sin(x.lo), math_speculative_cos(x.lo), math_speculative_sin(x.hi),
             math_speculative_cos(x.hi)};
    if (ANY(greatest(-x.lo, x.hi) > REDUCIBLE))
        a = (arc){math_sin(x.lo), math_cos(x.lo), math_sin(x.hi), math_cos(x.hi)};
    a.first = quadrant(a.sin_lo, a.cos_lo);
    const bits crossings = (quadrant(a.sin_hi, a.cos_hi) - a.first) & 3;
    /* Without a whole turn the width is below (crossings + 1) pi / 2; with one, above + 3. */
    a.crossings = x.hi - x.lo <= TO_LANES(crossings + 2) * K(HALF_PI) ? crossings : (bits)(4);
    return a;
}
/* Whether the arc runs into the quadrant that starts at quarter * pi / 2 */
INLINE bits passes(arc a, const long quarter)
{
    return MASK(((quarter - a.first - 1) & 3) < a.crossings);
}

/* For a value whose sign is right, and which is zero only if it is exact */
INLINE lanes signed_below(lanes x, const long ulps)
{
    return x >= ZERO ? greatest(ZERO, far_below(x, ulps)) : far_below(x, ulps);
}
INLINE ends wave(ends x, arc a, lanes p, lanes q, const long crest)
{
    const lanes lo = greatest(signed_below(least(p, q), 4), K(-1));
    const lanes hi = least(-signed_below(-greatest(p, q), 4), K(1));
    return unless(EMPTY(x), passes(a, crest + 2) ? K(-1) : lo, passes(a, crest) ? K(1) : hi);
}
INLINE ends range_of_sin(ends x)
{
    const arc a = arc_of(x);
    return wave(x, a, a.sin_lo, a.sin_hi, 1);
}
INLINE ends range_of_cos(ends x)
{
    const arc a = arc_of(x);
    return wave(x, a, a.cos_lo, a.cos_hi, 0);
}
#define op_sin(x) with(range_of_sin(ends_of(x)), x.discontinuous)
#define op_cos(x) with(range_of_cos(ends_of(x)), x.discontinuous)

INLINE ends range_of_tan(ends x)
{
    const arc a = arc_of(x);
    const bits pole = passes(a, 1) | passes(a, 3);
    return unless(EMPTY(x), pole ? -INF : signed_below(library_tan(x.lo), 5),
                  pole ? INF : -signed_below(-library_tan(x.hi), 5));
}
INLINE real op_tan(real x)
{
    const ends y = range_of_tan(ends_of(x));
    return with(y, x.discontinuous | MASK(y.hi == INF));
}

/* ---- Functions of two arguments, whose extremes are at the corners of the box ---- */

/* Of those that are not empty */
INLINE ends hull(ends a, ends b) { return (ends){fmin(a.lo, b.lo), fmax(a.hi, b.hi)}; }

RARE ends angle(lanes y, lanes x)
{
    const lanes value = atan2(y + ZERO, x);
    const lanes lo = greatest(far_below(value, 6), y >= ZERO ? ZERO : -PI_ABOVE);
    const lanes hi =
        least(far_above(value, 6), (y < ZERO) | ((y == ZERO) & (x > ZERO)) ? ZERO : PI_ABOVE);
    return unless(MASK((x == ZERO) & (y == ZERO)), lo, hi);
}
INLINE real op_arctan2(real y, real x)
{
    const ends all = hull(hull(angle(y.lo, x.lo), angle(y.lo, x.hi)),
                          hull(angle(y.hi, x.lo), angle(y.hi, x.hi)));
    const bits cut = MASK((x.lo < ZERO) & (y.lo < ZERO) & (y.hi >= ZERO));
    return with(unless(EMPTY(x) | EMPTY(y), cut ? -PI_ABOVE : all.lo, cut ? PI_ABOVE : all.hi),
                x.discontinuous | y.discontinuous | (cut & JUMP) | (HOLDS_ZERO(x) & HOLDS_ZERO(y)));
}

/* Bounds on x^y for x >= +0, or on its limit */
RARE ends power_at(lanes x, lanes y)
{
    const lanes value = library_pow(x, y);
    const bits exact =
        MASK((x == ZERO) | (x == K(1)) | (x == INF) | (y == ZERO) | (fabs(y) == INF));
    const bits above_one = ~(MASK(x > K(1)) ^ MASK(y > ZERO));
    return (ends){exact ? least(value, K(DBL_MAX))
                        : greatest(far_below(value, 16), above_one ? K(1) : ZERO),
                  exact ? value : least(far_above(value, 16), above_one ? INF : K(1))};
}

/* IEEE 1788's pow, for x > 0, or x = 0 and y > 0 */
INLINE real op_power(real x, real y)
{
    const lanes near = greatest(x.lo, ZERO), far = fabs(x.hi);
    const ends all = hull(hull(power_at(near, y.lo), power_at(near, y.hi)),
                          hull(power_at(far, y.lo), power_at(far, y.hi)));
    const bits outside =
        EMPTY(x) | EMPTY(y) | MASK((x.hi < ZERO) | ((x.hi == ZERO) & (y.hi <= ZERO)));
    return with(unless(outside, far == ZERO ? ZERO : all.lo, far == ZERO ? ZERO : all.hi),
                x.discontinuous | y.discontinuous | MASK((x.lo < ZERO) | ((x.lo == ZERO) & (y.lo <= ZERO))));
}

/* The powers of the magnitudes in [near, far], if there are any */
INLINE ends one_side(lanes near, lanes far, lanes k)
{
    const bits absent = MASK(!(far >= ZERO) | ((k < ZERO) & (far == ZERO)));
    near = greatest(near, ZERO), far = fabs(far);
    return unless(absent, power_at(k < ZERO ? far : near, k).lo,
                  power_at(k < ZERO ? near : far, k).hi);
}
INLINE real op_pown(real x, real exponent)
{
    const lanes k = exponent.lo;
    const ends left = one_side(-x.hi, -x.lo, k);
    const bits odd = MASK(k * K(0.5) != floor(k * K(0.5))), unknown = MASK(k < exponent.hi);
    const ends all =
        hull(one_side(x.lo, x.hi, k), (ends){odd ? -left.hi : left.lo, odd ? -left.lo : left.hi});
    return with(unless(EMPTY(x) | EMPTY(exponent), unknown ? -INF : all.lo, unknown ? INF : all.hi),
                x.discontinuous | exponent.discontinuous | unknown | (MASK(k < ZERO) & HOLDS_ZERO(x)));
}

/* The largest power of `sizes` by the whole exponents from `first` to `last` of one parity. From
 * 2^53 on the doubles skip the odd numbers, so there an end stands for both. */
INLINE lanes to_parity(lanes k, const int parity)
{
    return (k - K(2) * floor(k * K(0.5)) != K(parity)) & (fabs(k) < K(0x1p53)) ? K(1) : ZERO;
}
INLINE lanes largest_power(ends sizes, lanes first, lanes last, const int parity)
{
    first += to_parity(first, parity), last -= to_parity(last, parity);
    return greatest(power_at(sizes.lo, first).hi, greatest(power_at(sizes.hi, first).hi,
           greatest(power_at(sizes.lo, last).hi, power_at(sizes.hi, last).hi)));
}
/* Adds to `result` what only the whole members of y give: negative bases, and 0^0. */
RARE void add_whole_powers(real *result, const real *base, const real *exponent)
{
    const real x = *base, y = *exponent;
    const lanes first = ceil(y.lo), last = floor(y.hi);
    const bits several = MASK((first < last) & (x.lo < ZERO));
    const bits single = MASK((first == last) & (x.lo < ZERO));
    const real whole = op_pown(x, make(first, first, y.discontinuous));
    ends all = hull(ends_of(*result), unless(~single, whole.lo, whole.hi));
    all = hull(all, unless(~(HOLDS_ZERO(x) & HOLDS_ZERO(y)), K(1), K(1)));
    if (ANY(several)) {
        const ends sizes = {greatest(-x.hi, ZERO), fabs(x.lo)};
        all = hull(all, unless(~several, -largest_power(sizes, first, last, 1),
                               largest_power(sizes, first, last, 0)));
    }
    const bits thin = MASK((first == last) & (y.lo == y.hi) & (x.lo <= ZERO));
    *result = make(thin ? whole.lo : all.lo, thin ? whole.hi : all.hi,
                   thin ? whole.discontinuous : result->discontinuous);
}
/* NumPy's power: pown at the whole members of y, and pow at the others */
INLINE real op_any_power(real x, real y)
{
    real result = op_power(x, y);
    if (ANY((x.lo <= ZERO) & (ceil(y.lo) <= y.hi)))
        add_whole_powers(&result, &x, &y);
    return result;
}

/* x log(x / y), which is 0 at x = 0. It falls with y, and is convex in x, least at y / e. */
INLINE ends thin_ends(lanes x) { return (ends){least(K(DBL_MAX), x), x}; }
RARE ends log_ratio_at(lanes x, lanes y)
{
    return product(thin_ends(x), range_of_op_log(quotient(thin_ends(x), thin_ends(y))), true);
}
INLINE real op_x_log_ratio(real x, real y)
{
    const lanes left = greatest(x.lo, ZERO), low = greatest(y.lo, ZERO);
    const lanes right = y.hi == ZERO ? least(x.hi, ZERO) : x.hi;
    const ends e = {K(0x1.5bf0a8b145769p+1), K(0x1.5bf0a8b14576ap+1)};
    const ends turn = quotient(thin_ends(y.hi), e);
    const lanes nearest = log_ratio_at(right < turn.lo ? right : left, y.hi).lo;
    const lanes lo = (right < turn.lo) | (left > turn.hi) ? nearest : -turn.hi;
    const lanes hi = greatest(log_ratio_at(left, low).hi, log_ratio_at(right, low).hi);
    const bits outside = EMPTY(x) | EMPTY(y) | MASK((left > right) | (y.hi < ZERO));
    const bits leaves = MASK((x.lo < ZERO) | (y.lo < ZERO) | ((y.lo == ZERO) & (x.hi > ZERO)));
    return with(unless(outside, lo, (low == ZERO) & (right > ZERO) ? INF : hi),
                x.discontinuous | y.discontinuous | leaves);
}

/* x^k for a constant k from 3 to 6, by products */
INLINE ends multiplied(ends x, const int k)
{
    ends power = x;
    for (int i = 1; i < k; i++)
        power = positive_product(power, x);
    return power;
}
INLINE ends small_power(ends x, const int k)
{
    ends y = multiplied(magnitudes(x), k);
    if (k % 2) {
        const ends lo = multiplied((ends){fabs(x.lo), fabs(x.lo)}, k),
                   hi = multiplied((ends){fabs(x.hi), fabs(x.hi)}, k);
        y = (ends){x.lo < ZERO ? -lo.hi : lo.lo, x.hi < ZERO ? -hi.lo : hi.hi};
    }
    return unless(EMPTY(x), y.lo, y.hi);
}
INLINE real op_small_power(real x, real k)
{
    return with(small_power(ends_of(x), (int)FIRST(k.lo)), x.discontinuous);
}
