/* The frame of a kernel for a CPU: a work-item takes a run of rows, LANES at a time.
 *
 * Arrays are read and written in place, one row for each point. A work-item's last block is moved
 * back so that it ends at the run's end; the host gives every work-item at least LANES rows.
 *
 * A block of rows is loaded as whole vectors and transposed in registers into one vector for each
 * column, and stored the same way. Rows wider than STAGED are read element by element instead. An
 * input with a `stride` is stored by columns, which lie that far apart, and needs no transposing.
 * Only a kernel that is built with BY_COLUMNS looks for that, since the test slows the others.
 */
#define FOR_EACH_BLOCK                                                     \
    const size_t item = get_global_id(0), items = get_global_size(0);      \
    const size_t span = rows / items / LANES * LANES;                      \
    const size_t end = item + 1 == items ? rows : (item + 1) * span;       \
    for (size_t next = item * span, row = next; next < end;                \
         next += LANES, row = min(next, end - LANES))

#define SCRATCH(index) scratch[item * SCRATCH_SIZE + (index)]
#define SCRATCH_STRIDE 1

#define STAGED 128
#define COLUMNS(array, width) lanes array##_columns[width <= STAGED ? width : 1]
#define IN_COLUMN(array, index) \
    VECTOR_AT(array + array##_skip + row + (size_t)(index) * array##_stride)
#define OPEN_INPUT(array, width)                                                           \
    COLUMNS(array, width);                                                                 \
    if (BY_COLUMNS && 1 < width && width <= STAGED && array##_stride) {                    \
        UNROLLED for (int i = 0; i < width; i++) array##_columns[i] = IN_COLUMN(array, i); \
    } else if (width <= STAGED)                                                            \
        load_block(array + array##_skip + row * width, width, array##_columns);
#define READ(array, width, index)                              \
    (width <= STAGED ? array##_columns[index]                  \
     : BY_COLUMNS && array##_stride ? IN_COLUMN(array, index)  \
                                    : load_column(array + array##_skip + row * width + (index), width))
#define OPEN_OUTPUT(array, width) COLUMNS(array, width);
#define WRITE(array, width, index, value)                 \
    if (width <= STAGED) array##_columns[index] = value;  \
    else store_column(array + row * width + (index), width, value)
#define CLOSE_OUTPUT(array, width) \
    if (width <= STAGED) store_block(array + row * width, width, array##_columns, rows);

#define FOUR(F, k) F(k), F(k + 1), F(k + 2), F(k + 3)
#if LANES == 4
#define EACH_LANE(F) FOUR(F, 0)
#elif LANES == 8
#define EACH_LANE(F) FOUR(F, 0), FOUR(F, 4)
#else
#define EACH_LANE(F) FOUR(F, 0), FOUR(F, 4), FOUR(F, 8), FOUR(F, 12)
#endif

typedef lanes __attribute__((aligned(sizeof(scalar)))) unaligned_lanes;
#define VECTOR_AT(pointer) (*(__global unaligned_lanes *)(pointer))

INLINE lanes load_column(__global const scalar *first, size_t width)
{
#define GET(lane) first[(lane) * width]
    return (lanes)(EACH_LANE(GET));
}

INLINE void store_column(__global scalar *first, size_t width, lanes value)
{
#define PUT(lane) first[(lane) * width] = value[lane]
    EACH_LANE(PUT);
}

/* Separating the even from the odd elements log2(LANES) times transposes a square. */
INLINE void transpose_square(lanes *square)
{
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        lanes next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[i] = (lanes)(square[2 * i].even, square[2 * i + 1].even);
            next[i + LANES / 2] = (lanes)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* PREFETCH asks for the block after the next: the hardware sees no stream in strided accesses.
 * STREAM stores past the cache, which saves reading each line first. The atomic operation at the
 * end of every kernel makes such stores visible. Other compilers get neither. */
#if defined(__x86_64__) || defined(cl_intel_vec_len_hint)
#define PREFETCH(first, width, to_write)                                  \
    UNROLLED for (int i = 0; i < width * LANES; i += 64 / sizeof(scalar)) \
        __builtin_prefetch(first + 2 * width * LANES + i, to_write)
#define STREAM(pointer, value) __builtin_nontemporal_store(value, (__global lanes *)(pointer))
#else
#define PREFETCH(first, width, to_write)
#define STREAM(pointer, value) VECTOR_AT(pointer) = value
#endif
#define LARGER_THAN_CACHE (4 << 20)

INLINE void load_block(__global const scalar *first, const int width, lanes *columns)
{
    lanes square[LANES];
    PREFETCH(first, width, 0);
    if (width < LANES) { /* the block is `width` consecutive vectors */
        UNROLLED for (int i = 0; i < width; i++) square[i] = VECTOR_AT(first + i * LANES);
#define PICK(lane) square[((lane) * width + i) / LANES][((lane) * width + i) % LANES]
        UNROLLED for (int i = 0; i < width; i++) columns[i] = (lanes)(EACH_LANE(PICK));
        return;
    }
    UNROLLED for (int start = 0; start < width; start += LANES) {
        const int left = start + LANES > width ? width - LANES : start;
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = VECTOR_AT(first + i * width + left);
        transpose_square(square);
        UNROLLED for (int i = 0; i < LANES; i++) columns[left + i] = square[i];
    }
}

INLINE void store_block(__global scalar *first, const int width, const lanes *columns, size_t rows)
{
    const int groups = (width + LANES - 1) / LANES, count = width < LANES ? width : groups * LANES;
    lanes vectors[STAGED];
    int places[STAGED];
    if (width < LANES) {
#define PLACE(lane) columns[(i * LANES + (lane)) % width][(i * LANES + (lane)) / width]
        UNROLLED for (int i = 0; i < width; i++) {
            vectors[i] = (lanes)(EACH_LANE(PLACE));
            places[i] = i * LANES;
        }
    } else {
        UNROLLED for (int start = 0; start < width; start += LANES) {
            const int left = start + LANES > width ? width - LANES : start;
            UNROLLED for (int i = 0; i < LANES; i++) {
                vectors[start + i] = columns[left + i];
                places[start + i] = i * width + left;
            }
            transpose_square(vectors + start);
        }
    }
    const bool aligned = count == width && (size_t)first % sizeof(lanes) == 0;
    if (aligned && rows * width * sizeof(scalar) > LARGER_THAN_CACHE) {
        UNROLLED for (int i = 0; i < count; i++) STREAM(first + places[i], vectors[i]);
        return;
    }
    PREFETCH(first, width, 1);
    UNROLLED for (int i = 0; i < count; i++) VECTOR_AT(first + places[i]) = vectors[i];
}

#define REPORT(flag, condition) atomic_or(flag, condition);
