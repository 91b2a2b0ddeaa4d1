/* A device is used only if it builds this and gets it right: arithmetic, built-ins and vectors. The
 * last results are zero unless it fuses a product and a sum against our wish. */
__kernel void self_test(__global const scalar *x, __global scalar *y)
{
    const size_t i = get_global_id(0);
    const lanes v = PASTE(vload, LANES)(i, x);
    PASTE(vstore, LANES)(exp(v) * sin(v) + sqrt(v) / (v + K(1)), i, y);
    PASTE(vstore, LANES)(v * v - PASTE(vload, LANES)(i + 2, x), i + 2, y);
}
