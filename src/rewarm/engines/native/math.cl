// OpenCL's functions on vectors of WIDTH floats, to a few units in the last place. They are the same on every
// system, and inlined. Each reduces its argument and sums a Taylor series; the rare ones do so in doubles.
BUILT_IN floatWIDTH exp(floatWIDTH x) { return LOCAL(expWIDTH)(x); }

// x = 2^k m, with m within a factor of sqrt(2) of 1.
BUILT_IN floatWIDTH mantissa(floatWIDTH x, floatWIDTH *k) {
    const intWIDTH power = (as_intWIDTH(x) - 0x3f3504f3) >> 23;
    *k = convert_floatWIDTH(power);
    return as_floatWIDTH(as_intWIDTH(x) - (power << 23));
}

// log m = 2 atanh s, with s = (m - 1) / (m + 1).
BUILT_IN floatWIDTH log(floatWIDTH x) {
    floatWIDTH k;
    const floatWIDTH f = mantissa(x, &k) - 1.0f, s = f / (f + 2.0f), z = s * s;
    const floatWIDTH rest = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    const floatWIDTH y = k * 0.693359375f + (f - (s * (f - rest) + k * 2.12194440e-4f));
    return x > 0.0f ? (x < INFINITY ? y : x) : x == 0.0f ? (floatWIDTH)(-INFINITY) : (floatWIDTH)(NAN);
}

// The quotient undoes the rounding of 1 + x.
BUILT_IN floatWIDTH log1p(floatWIDTH x) {
    const floatWIDTH sum = x + 1.0f;
    return (sum == 1.0f) | (x == INFINITY) ? x : log(sum) * (x / (sum - 1.0f));
}

BUILT_IN floatWIDTH expm1(floatWIDTH x) {
    floatWIDTH series = 1.0f;
    _Pragma("unroll") for (int n = 9; n > 1; n--) series = series * (x * (1.0f / n)) + 1.0f;
    return fabs(x) < 0.5f ? x * series : exp(x) - 1.0f;
}

BUILT_IN floatWIDTH tanh(floatWIDTH x) {
    const floatWIDTH grown = expm1(fabs(x) > 10.0f ? (floatWIDTH)(20.0f) : 2.0f * fabs(x));
    return copysign(grown / (grown + 2.0f), x);
}

BUILT_IN floatWIDTH sinh(floatWIDTH x) {
    const floatWIDTH grown = expm1(fabs(x));
    return copysign(grown * (0.5f + 0.5f / (grown + 1.0f)), x);
}

BUILT_IN floatWIDTH cosh(floatWIDTH x) { return 0.5f * (exp(x) + exp(-x)); }

BUILT_IN floatWIDTH atan(floatWIDTH x) {
    const floatWIDTH small = fabs(x) > 1.0f ? 1.0f / fabs(x) : fabs(x);
    const floatWIDTH t = small > 0.41421356f ? (small - 1.0f) / (small + 1.0f) : small;
    floatWIDTH series = 0.0f;
    _Pragma("unroll") for (int n = 17; n > 0; n -= 2) series = 1.0f / n - t * t * series;
    const floatWIDTH angle = small > 0.41421356f ? 0.785398163f + t * series : t * series;
    return copysign(fabs(x) > 1.0f ? 1.57079633f - angle : angle, x);
}

BUILT_IN floatWIDTH atan2(floatWIDTH y, floatWIDTH x) {
    const floatWIDTH slope = fabs(y) != fabs(x) ? fabs(y / x) : y == 0.0f ? (floatWIDTH)(0.0f) : (floatWIDTH)(1.0f);
    return copysign(as_intWIDTH(x) < 0 ? 3.14159265f - atan(slope) : atan(slope), y);
}

BUILT_IN floatWIDTH asin(floatWIDTH x) { return atan2(x, sqrt((1.0f - x) * (1.0f + x))); }
BUILT_IN floatWIDTH acos(floatWIDTH x) { return atan2(sqrt((1.0f - x) * (1.0f + x)), x); }

// sin(x + phase * pi). Past 1e9 or so the reduction loses its digits, as the float itself has long done.
BUILT_IN floatWIDTH shifted_sine(floatWIDTH given, double phase) {
    const doubleWIDTH x = convert_doubleWIDTH(given), turns = rint(x * 0.3183098861837907 + phase);
    doubleWIDTH r = x - (turns - phase) * 3.141592653589793, series = 1.0;
    r = fabs(r) > 2.0 ? (doubleWIDTH)(2.0) : r;
    _Pragma("unroll") for (int n = 15; n > 1; n -= 2) series = 1.0 - r * r * series * (1.0 / (n * (n - 1)));
    return convert_floatWIDTH(rint(turns * 0.5) * 2.0 == turns ? r * series : -r * series);
}

BUILT_IN floatWIDTH sin(floatWIDTH x) { return shifted_sine(x, 0.0); }
BUILT_IN floatWIDTH cos(floatWIDTH x) { return shifted_sine(x, 0.5); }
BUILT_IN floatWIDTH tan(floatWIDTH x) { return sin(x) / cos(x); }

// What rounding the argument to a float takes off comes back as a first-order correction.
BUILT_IN floatWIDTH exp(doubleWIDTH x) {
    const floatWIDTH rounded = convert_floatWIDTH(x), y = exp(rounded);
    return fabs(rounded) < 88.0f ? y + y * convert_floatWIDTH(x - convert_doubleWIDTH(rounded)) : y;
}

// erf x = 2 / sqrt(pi) exp(-x^2) (x + 2 x^3 / 3 + 4 x^5 / 15 + ...), whose terms never cancel.
BUILT_IN floatWIDTH erf(floatWIDTH given) {
    const doubleWIDTH x = convert_doubleWIDTH(given);
    doubleWIDTH series = 1.0;
    _Pragma("unroll") for (int n = 89; n > 1; n -= 2) series = series * (x * x * (2.0 / n)) + 1.0;
    const floatWIDTH y = exp(-x * x) * convert_floatWIDTH(1.1283791670955126 * x * series);
    return (fabs(given) > 3.9f) | (fabs(y) > 1.0f) ? copysign((floatWIDTH)(1.0f), given) : y;
}

BUILT_IN floatWIDTH pow(floatWIDTH x, floatWIDTH y) {
    floatWIDTH k;
    const doubleWIDTH m = convert_doubleWIDTH(mantissa(fabs(x), &k)), s = (m - 1.0) / (m + 1.0);
    doubleWIDTH series = 0.0;
    _Pragma("unroll") for (int n = 13; n > 0; n -= 2) series = series * s * s + 2.0 / n;
    k = x == 0.0f ? (floatWIDTH)(-INFINITY) : fabs(x) < INFINITY ? k : fabs(x);
    const floatWIDTH size = exp(convert_doubleWIDTH(y) * (convert_doubleWIDTH(k) * 0.6931471805599453 + s * series));
    const floatWIDTH whole = rint(y * 0.5f) * 2.0f == y ? size : copysign(size, x);
    const floatWIDTH fraction = (x < 0.0f) & (x > -INFINITY) ? (floatWIDTH)(NAN) : size;
    const intWIDTH is_one = (y == 0.0f) | (x == 1.0f) | (x == -1.0f) & (fabs(y) == INFINITY);
    return is_one ? (floatWIDTH)(1.0f) : rint(y) == y ? whole : fraction;
}

// Exact while the quotient is below 2^29.
BUILT_IN floatWIDTH fmod(floatWIDTH x, floatWIDTH y) {
    const doubleWIDTH a = convert_doubleWIDTH(x), b = convert_doubleWIDTH(y);
    return fabs(x) < fabs(y) ? x : copysign(convert_floatWIDTH(a - trunc(a / b) * b), x);
}
