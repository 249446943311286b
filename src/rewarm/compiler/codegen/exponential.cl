// e^x = 2^k e^r, with k the integer nearest x / ln 2, to about one unit in the last place. These are inlined,
// unlike the driver's own. Adding 1.5 * 2^23 leaves no bits for a fraction, so k lies in the sum's lowest bits.
static inline __attribute__((always_inline)) floatWIDTH LOCAL(exp_of_restWIDTH)(floatWIDTH x, floatWIDTH k) {
    const floatWIDTH r = x - k * 0.693359375f + k * 2.12194440e-4f;
    floatWIDTH series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    return series * (r * r) + r + 1.0f;
}

// 2^k is applied in two halves, so that overflow and underflow come out right.
static inline __attribute__((always_inline)) floatWIDTH LOCAL(expWIDTH)(floatWIDTH x) {
    x = x > 89.0f ? (floatWIDTH)(89.0f) : x;
    x = x < -104.0f ? (floatWIDTH)(-104.0f) : x;
    const floatWIDTH rounded = x * 1.44269504f + 12582912.0f;
    const intWIDTH power = as_intWIDTH(rounded) - 0x4b400000;
    const intWIDTH first = power >> 1;
    return LOCAL(exp_of_restWIDTH)(x, rounded - 12582912.0f) * as_floatWIDTH((first + 127) << 23) *
           as_floatWIDTH((power - first + 127) << 23);
}

// For x below 88. The sum also holds the exponent's bias of 127, and at -88 the power becomes zero.
static inline __attribute__((always_inline)) floatWIDTH LOCAL(exp_of_smallWIDTH)(floatWIDTH x) {
    x = x < -88.0f ? (floatWIDTH)(-88.0f) : x;
    const floatWIDTH rounded = x * 1.44269504f + 12583039.0f;
    return LOCAL(exp_of_restWIDTH)(x, rounded - 12583039.0f) * as_floatWIDTH(as_uintWIDTH(rounded) << 23);
}
