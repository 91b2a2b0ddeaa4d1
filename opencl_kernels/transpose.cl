/* Transposes a matrix through local memory, so that both the reads and the writes are coalesced.
 * A work-group of any size takes one tile; the tiles are numbered row by row.
 */
#define TILE 16

__kernel void transpose(__global const scalar *restrict from, __global scalar *restrict to,
                        const ulong from_start, const ulong to_start, const ulong rows,
                        const ulong columns)
{
    __local scalar tile[TILE][TILE + 1]; /* the spare column avoids bank conflicts */
    const size_t across = (columns + TILE - 1) / TILE;
    const size_t top = get_group_id(0) / across * TILE, left = get_group_id(0) % across * TILE;

    for (size_t k = get_local_id(0); k < TILE * TILE; k += get_local_size(0)) {
        const size_t i = k / TILE, j = k % TILE;
        if (top + i < rows && left + j < columns)
            tile[i][j] = from[from_start + (top + i) * columns + left + j];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t k = get_local_id(0); k < TILE * TILE; k += get_local_size(0)) {
        const size_t i = k % TILE, j = k / TILE;
        if (top + i < rows && left + j < columns)
            to[to_start + (left + j) * rows + top + i] = tile[i][j];
    }
}
