// e^x = 2^k e^r, with k the integer nearest x / ln 2, to about one unit in the last place. It is inlined,
// unlike the driver's own. 2^k is applied in two halves, so that overflow and underflow come out right.
static inline __attribute__((always_inline)) floatWIDTH LOCAL(expWIDTH)(floatWIDTH x) {
    x = x > 89.0f ? (floatWIDTH)(89.0f) : x;
    x = x < -104.0f ? (floatWIDTH)(-104.0f) : x;
    const floatWIDTH rounded = x * 1.44269504f + 12582912.0f;  // 1.5 * 2^23 leaves no bits for a fraction
    const floatWIDTH k = rounded - 12582912.0f;
    const floatWIDTH r = x - k * 0.693359375f + k * 2.12194440e-4f;
    floatWIDTH series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    series = series * (r * r) + r + 1.0f;
    const intWIDTH power = as_intWIDTH(rounded) - 0x4b400000;
    const intWIDTH first = power >> 1;
    return series * as_floatWIDTH((first + 127) << 23) * as_floatWIDTH((power - first + 127) << 23);
}
