/* Where the interpreter's registers lie. On a GPU, neighbouring work-items use neighbouring words. */
#if LANES == 1 && VECTORS == 1
#define FILE_START item
#define SCRATCH_STRIDE items
#else
#define FILE_START (item * registers * VECTORS)
#define SCRATCH_STRIDE VECTORS
#endif
#define SCRATCH(place) file[(size_t)(place) * SCRATCH_STRIDE + v]
#define REPORT(flag, condition) if (condition) atomic_or(flag, 1);

typedef lanes __attribute__((aligned(sizeof(scalar)))) unaligned_lanes;
