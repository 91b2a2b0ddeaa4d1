/* What interval kernels assume of a device and its build options. The host knows the answers.
 * The operands come from memory, so that the device computes and not its compiler. */
__kernel void rounding_test(__global const double *x, __global double *y)
{
    const lanes one = K(x[0]), half_ulp = K(x[1]), tiny = K(x[2]), three = K(x[3]), zero = K(x[4]);
    const lanes odd = one + K(2) * half_ulp, sum = one + half_ulp, third = one / three;
    const lanes results[] = {
        sum,                       /* ties go to even, */
        odd + half_ulp,            /* in both directions */
        (one - sum) + half_ulp,    /* sums are not reordered */
        third * three - one,       /* nor products fused, */
        fma(third, three, -one),   /* but fma is */
        K(5) / three,              /* division is no product with the reciprocal */
        sqrt(three),
        tiny * K(0.5),             /* subnormal results are kept, */
        (tiny * K(0.5)) * three,   /* and so are subnormal operands */
        one / (-zero + zero),      /* zeros have signs */
        one / (-tiny * tiny),
        zero / zero != zero / zero ? one : zero,
    };
    for (int i = 0; i < sizeof(results) / sizeof(lanes); i++) y[i] = FIRST(results[i]);
}
