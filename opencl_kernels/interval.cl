/* Interval arithmetic, IEEE 1788 set-based: the twin of dualad/_domains/interval/arithmetic.py.
 *
 * OpenCL rounds only to nearest, so each end is computed to nearest and then moved one double
 * outward. `lo` is never +inf nor `hi` -inf; both are NaN for the empty set. A condition is an
 * interval too: [0, 0] is false, [1, 1] true and [0, 1] undecided.
 *
 * `discontinuous` is zero only where the function so far is proved defined and continuous. It is
 * negative, as a mask is, where the function may be undefined, and JUMP where it can only jump.
 */
typedef struct {
    lanes lo, hi;
} ends;
typedef struct {
    lanes lo, hi;
    bits discontinuous;
} real;

/* A seldom used function is compiled once, unless its call would take values out of registers. */
#if IN_REGISTERS
#define RARE INLINE
#else
#define RARE APART
#endif

#define NOWHERE ((bits)(0))
#define JUMP ((bits)(2))
#define ZERO K(0)
#define INF K(INFINITY)
#define SIGN_BIT ((bits)(LONG_MIN))
/* Unlike fmin and fmax these are one instruction. They give `b` if either is NaN. */
INLINE lanes least(lanes a, lanes b) { return a < b ? a : b; }
INLINE lanes greatest(lanes a, lanes b) { return a > b ? a : b; }

INLINE real make(lanes lo, lanes hi, bits discontinuous) { return (real){lo, hi, discontinuous}; }
INLINE ends ends_of(real x) { return (ends){x.lo, x.hi}; }
INLINE real with(ends x, bits discontinuous) { return make(x.lo, x.hi, discontinuous); }
INLINE ends unless(bits empty, lanes lo, lanes hi)
{
    return (ends){empty ? K(NAN) : lo, empty ? K(NAN) : hi};
}
#define EMPTY(x) MASK(x.lo != x.lo)
#define HOLDS_ZERO(x) MASK((x.lo <= ZERO) & (x.hi >= ZERO))
#define IS_ZERO(x) MASK((x.lo == ZERO) & (x.hi == ZERO))

#define UNDEFINED(x) MASK(x.discontinuous < 0)
#define JUMPS_IF(condition) (MASK(condition) & JUMP)

/* The host's decorations are numbers: 0, JUMP, or an odd one for what may be undefined. */
#define INTERVAL(lo, hi, decoration) \
    make(K(lo), K(hi), (bits)((int)(decoration) & 1 ? -1 : (int)(decoration)))
#define CONSTANT(x) make(least(K(DBL_MAX), K(x)), greatest(K(-DBL_MAX), K(x)), MASK(K(x) != K(x)))
#define TABLE(index) make(K(table[2 * (index)]), K(table[2 * (index) + 1]), NOWHERE)
#define LOAD(array, width, index) \
    make(READ(array##_lo, width, index), READ(array##_hi, width, index), NOWHERE)
/* An output has one decoration for each point: the worst of its elements'. */
#define STORE(array, width, index, value)          \
    {                                              \
        WRITE(array##_lo, width, index, value.lo); \
        WRITE(array##_hi, width, index, value.hi); \
        array##_any |= value.discontinuous;        \
    }
#define OPEN_RESULT(array) bits array##_any = NOWHERE;
#define CLOSE_RESULT(array) \
    WRITE(array##_discontinuous, 1, 0, (array##_any < 0 ? K(1) : array##_any > 0 ? K(2) : ZERO));
/* A value that is known to be smooth is kept without its mask. */
#define SMOOTH(x) make(x.lo, x.hi, NOWHERE)
#define SET_SMOOTH(x, value)      \
    {                             \
        const real given = value; \
        x.lo = given.lo;          \
        x.hi = given.hi;          \
    }
#define SET(x, value) x = value;
/* The slots of a long kernel lie after the scratch arrays of all work-items. */
#define SLOTS_FROM(start)  \
    __global real *const slot = \
        scratch + get_global_size(0) * SCRATCH_SIZE + get_global_id(0) * SLOT_COUNT + start;
#define GOING(flag) ANY(flag.hi != ZERO)
#define BEGIN
/* Each work-item checks its own rounding: a CPU's threads can be left in another mode. */
#define END                                                                          \
    volatile scalar one = 1, tiny = DBL_MIN;                                         \
    const bool nearest = one + 0x1p-55 == one && one - 0x1p-55 == one;               \
    REPORT(flag, !(nearest && tiny / (one + one) * (one + one) == tiny))

/* ---- Rounding ---- */

/* The double below a sum. x - |x| 2^-53 (1 + 2^-52) lies past the midpoint to it, unless x is so
 * small that the sum was exact. An overflow to +inf means more than the largest double. */
#define STEP K(0x1.0000000000001p-53)
INLINE lanes below_sum(lanes x)
{
    x = least(K(DBL_MAX), x);
    return fma(fabs(x), -STEP, x);
}
INLINE lanes above_sum(lanes x)
{
    x = greatest(K(-DBL_MAX), x);
    return fma(fabs(x), STEP, x);
}

/* The double below x, whose sign bit must be that of the true number; so +0 stays. Not for NaN. */
#define NEGATIVE_INFINITY_BITS ((bits)(-0x10000000000000L))
INLINE lanes below(lanes x)
{
    const bits b = AS_BITS(x);
    return AS_LANES(b < 0 ? min(b + 1, NEGATIVE_INFINITY_BITS) : max(b - 1, NOWHERE));
}
INLINE lanes above(lanes x) { return -below(-x); }

/* ---- Arithmetic ---- */

INLINE real op_negative(real x) { return make(-x.hi, -x.lo, x.discontinuous); }

INLINE ends sum(ends a, ends b) { return (ends){below_sum(a.lo + b.lo), above_sum(a.hi + b.hi)}; }
INLINE real op_add(real a, real b) { return with(sum(ends_of(a), ends_of(b)), a.discontinuous | b.discontinuous); }
INLINE real op_subtract(real a, real b) { return op_add(a, op_negative(b)); }
#define op_accumulate op_add

/* A lower bound of the products of [lo, hi] and b. A zero factor gives +0 even beside infinity,
 * so a product of -0 has underflowed, and its sign must survive the choice of the lesser. */
INLINE lanes least_product(lanes lo, lanes hi, ends b)
{
    const lanes with_lo = lo < ZERO ? b.hi : b.lo, with_hi = hi < ZERO ? b.hi : b.lo;
    const lanes p = (lo != ZERO) & (with_lo != ZERO) ? lo * with_lo : ZERO;
    const lanes q = (hi != ZERO) & (with_hi != ZERO) ? hi * with_hi : ZERO;
    return below(AS_LANES(AS_BITS(least(p, q)) | ((AS_BITS(p) | AS_BITS(q)) & SIGN_BIT)));
}
/* If `zero_wins`, then where one factor is zero the other need not be defined. */
RARE void any_product(ends *a, const ends *b, bool zero_wins)
{
    const lanes lo = least_product(a->lo, a->hi, *b),
                hi = -least_product(a->lo, a->hi, (ends){-b->hi, -b->lo});
    const bits empty = EMPTY((*a)) | EMPTY((*b));
    const lanes otherwise =
        zero_wins ? (HOLDS_ZERO((*a)) | HOLDS_ZERO((*b)) ? ZERO : K(NAN)) : K(NAN);
    *a = (ends){empty ? otherwise : lo, empty ? otherwise : hi};
}

/* Mostly no corner is infinite or NaN and no end is near zero. The short way then gives the very
 * same doubles, so a point's result does not depend on which way its neighbours force. */
#define IS_ORDINARY(lo, hi, corners) \
    !ANY(!((least(fabs(lo), fabs(hi)) > K(0x1p-960)) & (fabs(corners) <= K(DBL_MAX))))
INLINE ends outward(lanes lo, lanes hi)
{
    return (ends){fma(fabs(lo), -STEP, lo), fma(fabs(hi), STEP, hi)};
}
INLINE ends product(ends a, ends b, bool zero_wins)
{
    const lanes p = a.lo * b.lo, q = a.lo * b.hi, r = a.hi * b.lo, s = a.hi * b.hi;
    const lanes lo = least(least(p, q), least(r, s)), hi = greatest(greatest(p, q), greatest(r, s));
    if (IS_ORDINARY(lo, hi, (p + q) + (r + s)))
        return outward(lo, hi);
    ends result = a, factor = b;
    any_product(&result, &factor, zero_wins);
    return result;
}
INLINE real op_multiply(real a, real b)
{
    return with(product(ends_of(a), ends_of(b), false), a.discontinuous | b.discontinuous);
}
INLINE real op_strong_multiply(real a, real b)
{
    return with(product(ends_of(a), ends_of(b), true), a.discontinuous | b.discontinuous);
}

/* The product with a finite, positive double */
INLINE ends scaled(ends x, lanes factor)
{
    const lanes lo = x.lo * factor, hi = x.hi * factor;
    if (IS_ORDINARY(lo, hi, lo + hi))
        return outward(lo, hi);
    return unless(EMPTY(x), below((x.lo + ZERO) * factor), -below((ZERO - x.hi) * factor));
}
INLINE real op_scale(real x, real factor) { return with(scaled(ends_of(x), factor.lo), x.discontinuous); }
#define op_scale_negated(x, factor) op_negative(op_scale(x, factor))

INLINE ends magnitudes(ends x)
{
    return (ends){fabs(greatest(ZERO, greatest(x.lo, -x.hi))), fabs(greatest(-x.lo, x.hi))};
}
INLINE real op_absolute(real x) { return with(magnitudes(ends_of(x)), x.discontinuous); }
INLINE real op_magnitude(real x)
{
    const lanes size = magnitudes(ends_of(x)).hi;
    return make(size, size, JUMPS_IF(x.discontinuous != 0) | EMPTY(x));
}

/* The divisor is made positive, and a zero end +0, so that it gives the right infinity. */
INLINE ends quotient(ends a, ends b)
{
    const ends d = magnitudes(b);
    const lanes lo = (b.hi <= ZERO ? -a.hi : a.lo) + ZERO,
                minus_hi = (b.hi <= ZERO ? a.lo : -a.hi) + ZERO;
    const bits straddles = MASK((b.lo < ZERO) & (b.hi > ZERO) & ((a.lo != ZERO) | (a.hi != ZERO)));
    return unless(EMPTY(a) | EMPTY(b) | IS_ZERO(b),
                  straddles ? -INF : below(lo / (lo >= ZERO ? d.hi : d.lo)),
                  straddles ? INF : -below(minus_hi / (minus_hi >= ZERO ? d.hi : d.lo)));
}
INLINE real op_divide(real a, real b)
{
    return with(quotient(ends_of(a), ends_of(b)), a.discontinuous | b.discontinuous | HOLDS_ZERO(b));
}

/* Bounds on a * b for a, b >= 0 */
INLINE ends positive_product(ends a, ends b)
{
    return (ends){below(a.lo * b.lo), (a.hi == ZERO) | (b.hi == ZERO) ? ZERO : above(a.hi * b.hi)};
}
INLINE ends squared(ends x)
{
    const ends p = positive_product(magnitudes(x), magnitudes(x));
    return unless(EMPTY(x), p.lo, p.hi);
}
INLINE real op_square(real x) { return with(squared(ends_of(x)), x.discontinuous); }

INLINE ends root(ends x)
{
    const lanes hi = x.hi == ZERO ? ZERO : above(sqrt(x.hi));
    return unless(MASK(!(x.hi >= ZERO)), below(sqrt(greatest(x.lo, ZERO))), hi);
}
INLINE real op_sqrt(real x) { return with(root(ends_of(x)), x.discontinuous | MASK(x.lo < ZERO)); }

/* ---- Choices and steps ---- */

INLINE real op_maximum(real a, real b)
{
    return with(unless(EMPTY(a), greatest(a.lo, b.lo), greatest(a.hi, b.hi)), a.discontinuous | b.discontinuous);
}
INLINE real op_minimum(real a, real b)
{
    return with(unless(EMPTY(a), least(a.lo, b.lo), least(a.hi, b.hi)), a.discontinuous | b.discontinuous);
}

INLINE real op_within(real x, real low, real high)
{
    const lanes lo = greatest(x.lo, low.lo), hi = least(x.hi, high.hi);
    const bits empty = EMPTY(x) | MASK(!(lo <= hi));
    return with(unless(empty, lo, hi), x.discontinuous | empty);
}

INLINE real steps(lanes lo, lanes hi, bits discontinuous)
{
    return make(lo, hi, discontinuous | JUMPS_IF(lo != hi));
}
INLINE lanes sign_of(lanes x) { return x > ZERO ? K(1) : x < ZERO ? K(-1) : x; }
#define op_sign(x) steps(sign_of(x.lo), sign_of(x.hi), x.discontinuous)
#define op_floor(x) steps(floor(x.lo), floor(x.hi), x.discontinuous)
#define op_ceil(x) steps(ceil(x.lo), ceil(x.hi), x.discontinuous)
#define op_trunc(x) steps(trunc(x.lo), trunc(x.hi), x.discontinuous)
#define op_rint(x) steps(rint(x.lo), rint(x.hi), x.discontinuous)

/* A condition has a value everywhere, though its operands may have none. */
INLINE real condition(bits surely, bits possibly, bits discontinuous)
{
    return steps(surely ? K(1) : ZERO, possibly ? K(1) : ZERO, JUMPS_IF(discontinuous != 0));
}
/* A comparison is false where an operand is undefined, as one with NaN is in NumPy. */
#define COMPARISON(surely, possibly, a, b)                                   \
    condition(MASK(surely) & ~(UNDEFINED(a) | UNDEFINED(b)), MASK(possibly), \
              a.discontinuous | b.discontinuous)
INLINE real op_less(real a, real b) { return COMPARISON(a.hi < b.lo, a.lo < b.hi, a, b); }
INLINE real op_less_equal(real a, real b) { return COMPARISON(a.hi <= b.lo, a.lo <= b.hi, a, b); }
INLINE real op_equal(real a, real b)
{
    return COMPARISON((a.hi <= b.lo) & (b.hi <= a.lo), (a.lo <= b.hi) & (b.lo <= a.hi), a, b);
}
INLINE real op_isnan(real x)
{
    return condition(EMPTY(x), EMPTY(x) | UNDEFINED(x), x.discontinuous);
}
INLINE real op_is_broken(real x)
{
    return condition(EMPTY(x), EMPTY(x) | MASK(x.discontinuous != 0), x.discontinuous);
}
INLINE real op_logical_not(real x)
{
    return condition(IS_ZERO(x) & ~UNDEFINED(x), HOLDS_ZERO(x), x.discontinuous);
}

/* The hull of the branches that can be taken */
INLINE real op_where(real c, real a, real b)
{
    const bits then = MASK(c.hi != ZERO), otherwise = MASK(c.lo == ZERO);
    const ends p = unless(~then, a.lo, a.hi), q = unless(~otherwise, b.lo, b.hi);
    const bits taken =
        (then & (a.discontinuous | EMPTY(a))) | (otherwise & (b.discontinuous | EMPTY(b)));
    return make(fmin(p.lo, q.lo), fmax(p.hi, q.hi),
                taken | JUMPS_IF((c.discontinuous | (then & otherwise)) != 0));
}

/* Wherever a tie is possible, both one-sided derivatives count. */
INLINE real op_step(real a, real b, real tie)
{
    const real share = condition(MASK(a.lo > b.hi), MASK(a.hi >= b.lo), NOWHERE);
    return with(unless(EMPTY(a) | EMPTY(b), share.lo, share.hi),
                share.discontinuous | a.discontinuous | b.discontinuous);
}

/* An element that alone can be the extremum is it; among several, each may get any share. */
INLINE real op_tie_share(real hit, real count)
{
    const lanes lo = count.hi < K(2) ? hit.hi : ZERO;
    return with(unless(EMPTY(count), lo, hit.hi), count.discontinuous | JUMPS_IF(lo != hit.hi));
}
