/* PoCL's sinh and cosh give NaN just short of overflow, where both are exp(|x|) / 2. */
#define NEAR_OVERFLOW(x) (fabs(x) > K(sizeof(scalar) == 8 ? 709 : 88))
INLINE lanes half_of_exp(lanes x)
{
    const lanes root = math_exp(fabs(x) * K(0.5));
    return root * K(0.5) * root;
}
INLINE lanes math_cosh(lanes x) { return NEAR_OVERFLOW(x) ? half_of_exp(x) : cosh(x); }
INLINE lanes math_sinh(lanes x) { return NEAR_OVERFLOW(x) ? copysign(half_of_exp(x), x) : sinh(x); }
