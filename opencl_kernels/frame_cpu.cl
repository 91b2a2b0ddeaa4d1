/* The frame of a kernel for a CPU: a work-item takes a run of rows, LANES at a time.
 *
 * Arrays are read and written in place, one row for each point. A work-item's last block is moved
 * back so that it ends at the run's end; the host gives every work-item at least LANES rows.
 */
#define KERNEL __kernel __attribute__((vec_type_hint(lanes)))

#define FOR_EACH_BLOCK                                                                     \
    const size_t item = get_global_id(0), items = get_global_size(0);                      \
    const size_t span = rows / items / LANES * LANES;                                      \
    const size_t end = item + 1 == items ? rows : (item + 1) * span;                       \
    for (size_t next = item * span, row = next; next < end;                                \
         next += LANES, row = min(next, end - LANES))

#define SCRATCH(index) scratch[item * SCRATCH_SIZE + (index)]
#define READ(array, width, index) gather_rows(array + row * (width) + (index), width)
#define WRITE(array, width, index, value) scatter_rows(array + row * (width) + (index), width, value)

#define EACH_OF_8(F, k) F(k), F(k + 1), F(k + 2), F(k + 3), F(k + 4), F(k + 5), F(k + 6), F(k + 7)
#if LANES == 8
#define EACH_LANE(F) EACH_OF_8(F, 0)
#else
#define EACH_LANE(F) EACH_OF_8(F, 0), EACH_OF_8(F, 8)
#endif

INLINE lanes gather_rows(__global const scalar *first, size_t width)
{
#define GET(lane) first[(lane) * width]
    return (lanes)(EACH_LANE(GET));
}

INLINE void scatter_rows(__global scalar *first, size_t width, lanes value)
{
    const union { lanes all; scalar one[LANES]; } parts = {value};
#define PUT(lane) first[(lane) * width] = parts.one[lane]
    EACH_LANE(PUT);
}
