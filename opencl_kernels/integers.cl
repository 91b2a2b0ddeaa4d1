/* The elementwise primitives on integers, with NumPy's meaning, and indexing by them.
 *
 * Every integer is held in 64 bits. The result of an operation on a narrower type is wrapped into
 * it afterwards. `op_whole_NAME` is the primitive NAME, and `op_unsigned_NAME` its form for uint64
 * where that differs. C leaves a signed overflow undefined, so sums and products are unsigned.
 */
typedef VECTOR(long) whole;
typedef VECTOR(ulong) natural;

#define W(x) ((whole)((long)(x)))
#define SIGNED PASTE(as_, VECTOR(long))
#define UNSIGNED PASTE(as_, VECTOR(ulong))
#define TO_WHOLE PASTE(convert_, VECTOR(long))
/* Oclgrind 21 gets `?:` wrong on vectors of integers if a side is the constant 1. */
#define EITHER(condition, a, b) select(b, a, (whole)(condition))
#define WRAP_SIGNED(x, bits) (SIGNED(UNSIGNED(x) << (64 - bits)) >> (64 - bits))
#define WRAP_UNSIGNED(x, bits) ((x) & W((1L << bits) - 1))

/* Memory that is not local holds only reals. An integer lies there as the bits of one or two. */
#if IS_DOUBLE
#define FROM_WORDS(a) SIGNED(a)
#define WORD(x, k) PASTE(as_, VECTOR(double))(x)
#define WHOLE_TRUTH(mask) TRUTH(mask)
#else
#define FROM_WORDS(low, high) \
    upsample(PASTE(as_, VECTOR(int))(high), PASTE(as_, VECTOR(uint))(low))
#define WORD(x, k) PASTE(as_, VECTOR(float))(PASTE(convert_, VECTOR(uint))(UNSIGNED(x) >> (32 * k)))
#define WHOLE_TRUTH(mask) TRUTH(PASTE(convert_, VECTOR(int))(mask))
#endif

/* Processors without AVX-512 convert a float to an integer lane by lane, which this avoids. */
#define WHOLE_OF_TRUTH(x) (TO_WHOLE(IS_SET(x)) & W(1))

/* A float that does not fit gives what x86 processors give. NumPy leaves that case open. */
INLINE whole whole_of(real x, real limit, whole invalid)
{
    const whole fits = TO_WHOLE(fabs(x) < limit);
    return fits != W(0) ? TO_WHOLE(fabs(x) < limit ? x : K(0)) : invalid;
}
#define INT64_OF(x) whole_of(x, K(0x1p63f), W(LONG_MIN))
#define INT32_OF(x) whole_of(x, K(0x1p31f), W(INT_MIN))
INLINE whole uint64_of(real x)
{
    const whole upper = INT64_OF(x - K(0x1p63f)) ^ W(LONG_MIN);
    return TO_WHOLE(x >= K(0x1p63f)) != W(0) ? upper : INT64_OF(x);
}

#define op_whole_add(a, b) SIGNED(UNSIGNED(a) + UNSIGNED(b))
#define op_whole_accumulate op_whole_add
#define op_whole_subtract(a, b) SIGNED(UNSIGNED(a) - UNSIGNED(b))
#define op_whole_multiply(a, b) SIGNED(UNSIGNED(a) * UNSIGNED(b))
#define op_whole_negative(x) op_whole_subtract(W(0), x)
#define op_whole_absolute(x) (x < W(0) ? op_whole_negative(x) : x)
#define op_whole_sign(x) clamp(x, W(-1), W(1))
#define op_whole_maximum max
#define op_whole_minimum min
#define op_whole_fmax op_whole_maximum
#define op_whole_fmin op_whole_minimum
#define op_whole_floor(x) (x)
#define op_whole_ceil(x) (x)
#define op_whole_trunc(x) (x)
#define op_whole_where(c, a, b) EITHER(TO_WHOLE(IS_SET(c)), a, b)
#define op_whole_less(a, b) WHOLE_TRUTH(a < b)
#define op_whole_less_equal(a, b) WHOLE_TRUTH(a <= b)
#define op_whole_greater(a, b) WHOLE_TRUTH(a > b)
#define op_whole_greater_equal(a, b) WHOLE_TRUTH(a >= b)
#define op_whole_equal(a, b) WHOLE_TRUTH(a == b)
#define op_whole_not_equal(a, b) WHOLE_TRUTH(a != b)
#define op_whole_bitwise_and(a, b) (a & b)
#define op_whole_bitwise_or(a, b) (a | b)
#define op_whole_bitwise_xor(a, b) (a ^ b)
#define op_whole_invert(x) (~x)

#define SHIFTS_OUT(count) (UNSIGNED(count) > (natural)(63))
#define op_whole_left_shift(x, n) (SHIFTS_OUT(n) ? W(0) : SIGNED(UNSIGNED(x) << UNSIGNED(n)))
#define op_whole_right_shift(x, n) (x >> (SHIFTS_OUT(n) ? W(63) : n))

/* A division by zero gives zero. The processor would trap on that, and on LONG_MIN / -1. */
#define DIVISOR(b) EITHER((b == W(0)) | (b == W(-1)), W(1), b)
#define ROUNDS_UP(rest, b) ((rest != W(0)) & ((rest ^ b) < W(0)))
INLINE whole op_whole_fmod(whole a, whole b) { return a % DIVISOR(b); }
INLINE whole op_whole_remainder(whole a, whole b)
{
    const whole rest = op_whole_fmod(a, b);
    return ROUNDS_UP(rest, b) ? op_whole_add(rest, b) : rest;
}
INLINE whole op_whole_floor_divide(whole a, whole b)
{
    const whole quotient = a / DIVISOR(b), rest = op_whole_fmod(a, b);
    const whole floor = ROUNDS_UP(rest, b) ? op_whole_subtract(quotient, W(1)) : quotient;
    return b == W(0) ? W(0) : b == W(-1) ? op_whole_negative(a) : floor;
}

INLINE whole op_unsigned_integer_power(whole base, whole exponent)
{
    whole result = W(1);
    for (natural rest = UNSIGNED(exponent); ANY(rest != (natural)(0)); rest >>= 1) {
        result = EITHER((rest & (natural)(1)) != (natural)(0), op_whole_multiply(result, base), result);
        base = op_whole_multiply(base, base);
    }
    return result;
}
#define op_whole_integer_power(base, n) op_unsigned_integer_power(base, op_whole_maximum(n, W(0)))

#define op_unsigned_absolute(x) (x)
#define op_unsigned_sign(x) EITHER(x != W(0), W(1), x)
#define op_unsigned_maximum(a, b) SIGNED(max(UNSIGNED(a), UNSIGNED(b)))
#define op_unsigned_minimum(a, b) SIGNED(min(UNSIGNED(a), UNSIGNED(b)))
#define op_unsigned_fmax op_unsigned_maximum
#define op_unsigned_fmin op_unsigned_minimum
#define op_unsigned_less(a, b) WHOLE_TRUTH(UNSIGNED(a) < UNSIGNED(b))
#define op_unsigned_less_equal(a, b) WHOLE_TRUTH(UNSIGNED(a) <= UNSIGNED(b))
#define op_unsigned_greater(a, b) WHOLE_TRUTH(UNSIGNED(a) > UNSIGNED(b))
#define op_unsigned_greater_equal(a, b) WHOLE_TRUTH(UNSIGNED(a) >= UNSIGNED(b))
#define op_unsigned_right_shift(x, n) (SHIFTS_OUT(n) ? W(0) : SIGNED(UNSIGNED(x) >> UNSIGNED(n)))
#define NONZERO(b) UNSIGNED(EITHER(b == W(0), W(1), b))
#define op_unsigned_floor_divide(a, b) (b == W(0) ? W(0) : SIGNED(UNSIGNED(a) / NONZERO(b)))
#define op_unsigned_remainder(a, b) SIGNED(UNSIGNED(a) % NONZERO(b))
#define op_unsigned_fmod op_unsigned_remainder

INLINE whole op_exponent(real x)
{
    return TO_WHOLE(IS_SET(x) & isfinite(x) ? logb(x) + K(1) : K(0));
}

/* ---- Indexing. A place out of bounds belongs to a row whose result is not used. ---- */

INLINE long clipped(long place, long extent) { return min(max(place, 0L), extent - 1); }
/* A place that is the same in all lanes */
#define PLACE_OF(place, extent) clipped(FIRST(place), extent)

typedef union { whole all; long each[LANES]; } each_whole;
typedef union { real all; scalar each[LANES]; } each_real;

/* Lane i is at `first[step * place + skew * i]`: a table has one number for all the lanes. */
INLINE real gather(__global const scalar *first, size_t step, int skew, long extent, whole place)
{
    const each_whole places = {place};
    each_real found;
    UNROLLED for (int i = 0; i < LANES; i++)
        found.each[i] = first[step * clipped(places.each[i], extent) + skew * i];
    return found.all;
}
INLINE void scatter(__global scalar *first, size_t step, long extent, whole place, real value)
{
    const each_whole places = {place};
    const each_real given = {value};
    UNROLLED for (int i = 0; i < LANES; i++)
        first[step * clipped(places.each[i], extent) + i] = given.each[i];
}
#define IN_SCRATCH(index, words) (__global scalar *)&SCRATCH(index), words * SCRATCH_STRIDE * LANES
#define GATHER_TABLE(index, words, extent, place) gather(table + (index), words, 0, extent, place)
#define GATHER_SCRATCH(index, words, extent, place) \
    gather(IN_SCRATCH(index, words), 1, extent, place)
#define SCATTER_SCRATCH(index, words, extent, place, value) \
    scatter(IN_SCRATCH(index, words), extent, place, value);
