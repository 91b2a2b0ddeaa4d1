/* Vectors along one axis of an array in memory, for the tasks of a whole program on a CPU.
 *
 * The last vector of a loop is moved back, so that it ends where the axis does. Its first `skip`
 * lanes have then been done already.
 */
#define FOUR_LANES(F, k) F(k), F(k + 1), F(k + 2), F(k + 3)
#if LANES == 8
#define ALL_LANES(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4)
#define REVERSED(x) (x).s76543210
#else
#define ALL_LANES(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4), FOUR_LANES(F, 8), FOUR_LANES(F, 12)
#define REVERSED(x) (x).sfedcba9876543210
#endif
#define ITS_NUMBER(lane) (lane)
#define ITS_ELEMENT(lane) first[(lane) * stride]
#define ITS_PLACE(lane) first[(lane) * stride + places.each[lane]]

typedef real __attribute__((aligned(sizeof(scalar)))) loose_real;
typedef whole __attribute__((aligned(sizeof(long)))) loose_whole;

#define ACCESSORS(type, element, loose, each_type, load, look_up, unless_done, store)         \
    INLINE type load(__global const element *first, const long stride)                        \
    {                                                                                         \
        if (stride == 1) return *(__global const loose *)first;                               \
        if (stride == -1) return REVERSED(*(__global const loose *)(first - (LANES - 1)));    \
        return (type)(ALL_LANES(ITS_ELEMENT));                                                \
    }                                                                                         \
    INLINE type look_up(__global const element *first, const long stride, whole place)        \
    {                                                                                         \
        const each_whole places = {place};                                                    \
        return (type)(ALL_LANES(ITS_PLACE));                                                  \
    }                                                                                         \
    INLINE type unless_done(type value, type otherwise, const long skip)                      \
    {                                                                                         \
        return select(value, otherwise, (type)(ALL_LANES(ITS_NUMBER)) < (type)((element)skip)); \
    }                                                                                         \
    INLINE void store(__global element *first, const long stride, type value, const long skip) \
    {                                                                                         \
        if (skip) value = unless_done(value, load(first, stride), skip);                      \
        const each_type given = {value};                                                      \
        if (stride == 1) *(__global loose *)first = value;                                    \
        else if (stride == -1) *(__global loose *)(first - (LANES - 1)) = REVERSED(value);    \
        else UNROLLED for (int i = 0; i < LANES; i++) first[i * stride] = given.each[i];      \
    }
ACCESSORS(real, scalar, loose_real, each_real, load_real, look_up_real, unless_done_real, store_real)
ACCESSORS(whole, long, loose_whole, each_whole, load_whole, look_up_whole, unless_done_whole, store_whole)

/* Joins the lanes of `total` by the function `op`, and leaves the result in all of them. */
#define ACROSS_LANES(type, op, total)                                                         \
    UNROLLED for (int round = 1; round < LANES; round *= 2) {                                 \
        const type evens = (type)(total.even, total.even), odds = (type)(total.odd, total.odd); \
        total = op(evens, odds);                                                              \
    }

/* One vector of a product's row, in which an exact zero wins over NaN and infinity */
APART real strong_row(
    __global const scalar *a, long a_column, __global const scalar *b, long b_row, long inner)
{
    real sum = K(0);
    FOR (long k = 0; k < inner; k++)
        sum += op_strong_multiply(K(a[k * a_column]), load_real(b + k * b_row, 1));
    return sum;
}

/* A tile of c = a @ b, whose sums stay in registers: `height` rows of `width` vectors each. Rows
 * and vectors beyond the edge are moved back, and so are computed twice. */
INLINE void product_tile(
    __global scalar *c, const long c_row,
    __global const scalar *a, const long a_row, const long a_column,
    __global const scalar *b, const long b_row,
    const long rows, const long inner, const long columns, const long top, const long left,
    const int height, const int width, const bool is_strong)
{
    real sums[8][5], check = K(0);
    long row[8], column[5];
    UNROLLED for (int i = 0; i < height; i++) row[i] = min(top + i, rows - 1);
    UNROLLED for (int j = 0; j < width; j++) column[j] = min(left + j * LANES, columns - LANES);
    UNROLLED for (int i = 0; i < height; i++)
        UNROLLED for (int j = 0; j < width; j++) sums[i][j] = K(0);
    FOR (long k = 0; k < inner; k++) {
        real factors[5];
        UNROLLED for (int j = 0; j < width; j++) factors[j] = load_real(b + k * b_row + column[j], 1);
        UNROLLED for (int i = 0; i < height; i++) {
            const real factor = K(a[row[i] * a_row + k * a_column]);
            UNROLLED for (int j = 0; j < width; j++)
                sums[i][j] = op_multiply_add(factor, factors[j], sums[i][j]);
        }
    }
    UNROLLED for (int i = 0; i < height; i++) {
        UNROLLED for (int j = 0; j < width; j++) {
            store_real(c + row[i] * c_row + column[j], 1, sums[i][j], 0);
            check += sums[i][j];
        }
    }
    if (!is_strong || !ANY(isnan(check))) return;
    FOR (int k = 0; k < height * width; k++) {
        const long i = min(top + k / width, rows - 1);
        const long j = min(left + k % width * LANES, columns - LANES);
        store_real(c + i * c_row + j, 1, strong_row(a + i * a_row, a_column, b + j, b_row, inner), 0);
    }
}
