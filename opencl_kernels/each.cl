/* Runs STATEMENT for each element `a` of one strided matrix, with the element `b` of another and the
 * `mark` of its row. The source defines the types FROM and TO. */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

__kernel void each(const long rows, const long columns,
                   __global const FROM *from, const long from_start, const long from_down,
                   const long from_across, __global TO *to, const long to_start, const long to_down,
                   const long to_across, __global int *marks, const long marks_down)
{
    for (long k = get_global_id(0); k < rows * columns; k += get_global_size(0)) {
        const long i = k / columns, j = k % columns;
        const FROM a = from[from_start + i * from_down + j * from_across];
#define b to[to_start + i * to_down + j * to_across]
#define mark marks[i * marks_down]
        STATEMENT;
    }
}
