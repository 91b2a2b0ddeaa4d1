/* Written by scripts/fit_polynomials.py. The lowest power comes first. */

/* (exp(z) - 1 - z) / z^2 in [-0.35, 0.35], to 2e-18 before rounding */
__constant double EXP_FIT[] = {
    0x1.0000000000000p-1, 0x1.5555555555557p-3, 0x1.5555555555556p-5, 0x1.111111110ff8bp-7,
    0x1.6c16c16c16214p-10, 0x1.a01a01ac9de9ep-13, 0x1.a01a01a74077ap-16, 0x1.71ddfff6573d6p-19,
    0x1.27e4da1e12fb1p-22, 0x1.af5282aacdb2ep-26, 0x1.1f75a3caadff5p-29
};

/* 2 (atanh(s) / s - 1) / z, for z = s^2 in [0, 0.0295], to 2e-18 before rounding */
__constant double LOG_FIT[] = {
    0x1.5555555555555p-1, 0x1.9999999999a3ap-2, 0x1.249249247670ap-2, 0x1.c71c7201fc0e6p-3,
    0x1.745cf8c09a9d4p-3, 0x1.3b1c43c68eb6dp-3, 0x1.0fbd140544b63p-3, 0x1.0c135adcf3011p-3
};

/* (sin(r) / r - 1) / z, for z = r^2 in [0, 0.62], to 1e-20 before rounding */
__constant double SIN_FIT[] = {
    -0x1.5555555555555p-3, 0x1.1111111111110p-7, -0x1.a01a01a01990ap-13, 0x1.71de3a545b148p-19,
    -0x1.ae6454093c147p-26, 0x1.61217781a8ccdp-33, -0x1.ab13654fd392ap-41
};

/* (cos(r) - 1) / z, for z = r^2 in [0, 0.62], to 2e-19 before rounding */
__constant double COS_FIT[] = {
    -0x1.0000000000000p-1, 0x1.5555555555551p-5, -0x1.6c16c16c15d19p-10, 0x1.a01a019dd5820p-16,
    -0x1.27e4f8da8357ap-22, 0x1.1eea7724feaf4p-29, -0x1.8ff51fb0679f6p-37
};

/* erf(r) / r - 1, for z = r^2 in [0, 1], to 1e-19 before rounding */
__constant double ERF_FIT[] = {
    0x1.06eba8214db69p-3, -0x1.812746b0379e6p-2, 0x1.ce2f21a042b30p-4, -0x1.b82ce31284e00p-6,
    0x1.565bcd0dbaa38p-8, -0x1.c02db3dac435fp-11, 0x1.f9a321d5b8e1ep-14, -0x1.f4d1e3183f7aep-17,
    0x1.b9df224ca4b97p-20, -0x1.5f1ecb6f0764cp-23, 0x1.f7b4bf3b13964p-27, -0x1.389d4f2641625p-30,
    0x1.05ffd737fb32ep-34
};

/* exp(a^2) erfc(a), for z = (a - 2) / (a + 4) in [-0.2, 0.4], to 6e-17 before rounding */
__constant double ERF_TAIL_FIT[] = {
    0x1.058671b52c777p-2, -0x1.481427b3def8dp-1, 0x1.ba6dfa9acd946p-1, -0x1.f0e2897e08189p-1,
    0x1.d030cf1ce06cep-1, -0x1.648ec5ca1212fp-1, 0x1.b627207ca37bfp-2, -0x1.94d17a2b16357p-3,
    0x1.d698f3ae273f8p-5, -0x1.64f705222edecp-10, -0x1.e796eaa137215p-8, 0x1.5d60990e44117p-9,
    0x1.dca3ec33bff6bp-12, -0x1.3633138fd457ap-11, 0x1.0867a11ee8928p-13
};

/* (a + 4) exp(a^2) erfc(a), for z = (a - 4) / (a + 4) in [-1, 0.75], to 6e-18 before rounding */
__constant double ERFC_FIT[] = {
    0x1.18932bf08e154p+0, -0x1.f3fe31ecb49c0p-1, 0x1.8be202d26c708p-1, -0x1.14eacb1ad02b6p-1,
    0x1.52cac23710011p-2, -0x1.645fd8a4c08c6p-3, 0x1.38dbd2c8e8e74p-4, -0x1.b00c0529fc336p-6,
    0x1.908f471ffe9afp-8, -0x1.269b5709946d1p-12, -0x1.dd2843b0c3d54p-12, 0x1.72cddbdba093ap-13,
    -0x1.e7ebd7777a24ep-19, -0x1.3c7440d5e91e8p-16, 0x1.3b0cf5024bf2dp-18, 0x1.7f048f4ea1fbdp-20,
    -0x1.c6596b17a2096p-21, -0x1.534dbf9f8d75fp-24, 0x1.0a395a44d8d18p-23, 0x1.d16930edb8c31p-29,
    -0x1.055c642430266p-26, -0x1.5e243bcb5bcd0p-31, 0x1.f36d8f26067d6p-31
};
