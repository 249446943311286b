// Winograd's minimal filtering on a vector of channels: y = A'[(G w G') * (B' x B)]A. Tiles of 6 x 6 inputs
// give SIDE x SIDE results in 36 products: F(4x4, 3x3) and F(3x3, 4x4) save 108, and F(2x2, 5x5) saves 64.
// The points are 0, +-P, +-Q and infinity, which lie closer to 1 than the usual 1 and 2 and so round better.
#define WINDOW (7 - SIDE)
#define TAPS (WINDOW * WINDOW)

#define P 0.625f
#define Q 1.5f
#define NORM_0 (1 / (P * P * Q * Q))
#define NORM_P (1 / (2 * P * P * (P * P - Q * Q)))
#define NORM_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

INLINE void times_b(floatN t[6], const floatN d[6]) {
    floatN even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1];
    floatN even_q = d[4] - P * P * d[2], odd_q = d[3] - P * P * d[1];
    t[0] = P * P * Q * Q * d[0] + (d[4] - (P * P + Q * Q) * d[2]);
    t[1] = even_p + P * odd_p;
    t[2] = even_p - P * odd_p;
    t[3] = even_q + Q * odd_q;
    t[4] = even_q - Q * odd_q;
    t[5] = P * P * Q * Q * d[1] + (d[5] - (P * P + Q * Q) * d[3]);
}

// The polynomial with `count` coefficients at the six points: G for weights, A for a result's gradient.
INLINE void evaluate(floatN values[6], const floatN *terms, int count) {
    floatN at_p[2] = {terms[0], terms[1]}, at_q[2] = {terms[0], terms[1]};
    UNROLLED for (int i = 2; i < count; i++) {
        at_p[i % 2] = (i < 4 ? P * P : P * P * P * P) * terms[i] + at_p[i % 2];
        at_q[i % 2] = (i < 4 ? Q * Q : Q * Q * Q * Q) * terms[i] + at_q[i % 2];
    }
    values[0] = terms[0];
    values[1] = at_p[0] + P * at_p[1];
    values[2] = at_p[0] - P * at_p[1];
    values[3] = at_q[0] + Q * at_q[1];
    values[4] = at_q[0] - Q * at_q[1];
    values[5] = terms[count - 1];
}

// The transpose of that, from six sums `step` apart: A' for results, G' for the weights' gradient.
// It carries the normalising factors, since it is applied least often.
INLINE void combine(floatN *results, int count, const floatN *m, int step) {
    floatN at_p[2] = {m[step] + m[2 * step], m[step] - m[2 * step]};
    floatN at_q[2] = {m[3 * step] + m[4 * step], m[3 * step] - m[4 * step]};
    float p = NORM_P, q = NORM_Q;
    UNROLLED for (int i = 0; i < count; i++, p *= P, q *= Q) {
        floatN rest = i == count - 1 ? q * at_q[i % 2] + m[5 * step] : q * at_q[i % 2];
        results[i] = p * at_p[i % 2] + rest;
    }
    results[0] = NORM_0 * m[0] + results[0];
}
