// Takes the 3 x 3 weights of eight columns, or all `count` of them, to 36 positions `step` floats apart in B_SPACE.

INLINE void transform_weights(B_SPACE float *to, long step, global const float *w, long column_step, int count) {
    float8 g[9], columns[3][6], result[6];
    UNROLLED for (long lane = 0; lane < 8; lane++) {
        g[lane] = LOAD(global, w + LEAST(lane, count - 1) * column_step);
        g[8][lane] = w[LEAST(lane, count - 1) * column_step + 8];
    }
    transpose(g);
    UNROLLED for (int j = 0; j < 3; j++)
        if (BACKWARD) times_g(columns[j], g[8 - j], g[5 - j], g[2 - j]);
        else times_g(columns[j], g[j], g[3 + j], g[6 + j]);
    UNROLLED for (int i = 0; i < 6; i++) {
        times_g(result, columns[0][i], columns[1][i], columns[2][i]);
        UNROLLED for (int j = 0; j < 6; j++) STORE(B_SPACE, to + (6 * i + j) * step, result[j]);
    }
}
