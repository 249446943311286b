// Winograd's F(4x4, 3x3) on eight channels at once: y = A'[(G w G') * (B' x B)]A, 36 products for 144.
// The points are 0, +-P, +-Q and infinity; these round about four times better than the usual 1 and 2.
// G is left unnormalised and A carries its factors, since weights may be transformed many times.
#include "cpu/transpose.cl"

#define P 0.625f
#define Q 1.5f
#define NORM_0 (1 / (P * P * Q * Q))
#define NORM_P (1 / (2 * P * P * (P * P - Q * Q)))
#define NORM_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

INLINE void times_b(float8 t[6], const float8 d[6]) {
    float8 even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1];
    float8 even_q = d[4] - P * P * d[2], odd_q = d[3] - P * P * d[1];
    t[0] = P * P * Q * Q * d[0] + (d[4] - (P * P + Q * Q) * d[2]);
    t[1] = even_p + P * odd_p;
    t[2] = even_p - P * odd_p;
    t[3] = even_q + Q * odd_q;
    t[4] = even_q - Q * odd_q;
    t[5] = P * P * Q * Q * d[1] + (d[5] - (P * P + Q * Q) * d[3]);
}

INLINE void times_g(float8 u[6], float8 g0, float8 g1, float8 g2) {
    float8 even_p = g0 + P * P * g2, even_q = g0 + Q * Q * g2;
    u[0] = g0;
    u[1] = even_p + P * g1;
    u[2] = even_p - P * g1;
    u[3] = even_q + Q * g1;
    u[4] = even_q - Q * g1;
    u[5] = g2;
}

INLINE void times_a(float8 y[4], const float8 *m, int step) {
    float8 even_p = m[step] + m[2 * step], odd_p = m[step] - m[2 * step];
    float8 even_q = m[3 * step] + m[4 * step], odd_q = m[3 * step] - m[4 * step];
    y[0] = NORM_0 * m[0] + (NORM_P * even_p + NORM_Q * even_q);
    y[1] = NORM_P * P * odd_p + NORM_Q * Q * odd_q;
    y[2] = NORM_P * P * P * even_p + NORM_Q * Q * Q * even_q;
    y[3] = NORM_P * P * P * P * odd_p + (NORM_Q * Q * Q * Q * odd_q + m[5 * step]);
}

// The transposes of the last two, for the weight gradient.
INLINE void times_a_transposed(float8 m[6], const float8 y[4]) {
    float8 even_p = y[0] + P * P * y[2], odd_p = y[1] + P * P * y[3];
    float8 even_q = y[0] + Q * Q * y[2], odd_q = y[1] + Q * Q * y[3];
    m[0] = y[0];
    m[1] = even_p + P * odd_p;
    m[2] = even_p - P * odd_p;
    m[3] = even_q + Q * odd_q;
    m[4] = even_q - Q * odd_q;
    m[5] = y[3];
}

// Here G carries the factors, since it is applied once.
INLINE void times_g_transposed(float8 g[3], const float8 *u, int step) {
    float8 even_p = u[step] + u[2 * step], even_q = u[3 * step] + u[4 * step];
    g[0] = NORM_0 * u[0] + (NORM_P * even_p + NORM_Q * even_q);
    g[1] = NORM_P * P * (u[step] - u[2 * step]) + NORM_Q * Q * (u[3 * step] - u[4 * step]);
    g[2] = NORM_P * P * P * even_p + (NORM_Q * Q * Q * even_q + u[5 * step]);
}
