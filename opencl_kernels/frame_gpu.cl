/* The frame of a kernel for a GPU: one point for each work-item.
 *
 * Arrays are stored column by column (see transpose.cl), and scratch memory is interleaved, so
 * neighbouring work-items always touch neighbouring addresses. A launch has fewer work-items than
 * rows only when scratch memory is short; each then takes several rows in turn.
 */
#define FOR_EACH_BLOCK                                                \
    const size_t item = get_global_id(0), items = get_global_size(0); \
    FOR (size_t row = item; row < rows; row += items)

#define SCRATCH(index) scratch[(index) * items + item]
#define SCRATCH_STRIDE items
#define OPEN_INPUT(array, width)
#define READ(array, width, index) array[array##_skip + (index) * (size_t)array##_stride + row]
#define OPEN_OUTPUT(array, width)
#define WRITE(array, width, index, value) array[(index) * rows + row] = (value)
#define CLOSE_OUTPUT(array, width)

#define REPORT(flag, condition) if (condition) atomic_or(flag, 1);
