// Weights are transformed in two steps, so that each row of six positions can be made just before its use.

// The weights of LANES columns, or all `count` of them, as one vector for each tap, `step` apart.
INLINE void gather_weights(floatN *to, int step, global const float *w, long column_step, int count) {
    floatN square[8], last;
    UNROLLED for (int first = 0; first < TAPS - 1; first += 8) {
        load_across(square, w + first, column_step, count);
        UNROLLED for (int i = 0; i < 8; i++) to[(BACKWARD ? TAPS - 1 - first - i : first + i) * step] = square[i];
    }
    UNROLLED for (long lane = 0; lane < LANES; lane++) last[lane] = w[MIN(lane, count - 1) * column_step + TAPS - 1];
    to[(BACKWARD ? 0 : TAPS - 1) * step] = last;
}

// Row `row` of the positions, stored `step` floats apart, from taps that lie `tap_step` floats apart.
INLINE void transform_weights(B_SPACE float *to, long step, G_SPACE const float *g, int tap_step, int row) {
    float point = (row < 3 ? P : Q) * (row % 2 ? 1 : -1);
    floatN line[WINDOW], result[6];
    UNROLLED for (int j = 0; j < WINDOW; j++) line[j] = LOAD(G_SPACE, g + (row ? TAPS - WINDOW + j : j) * tap_step);
    if (row > 0 && row < 5)
        UNROLLED for (int tap = TAPS - WINDOW - 1; tap >= 0; tap--)
            line[tap % WINDOW] = point * line[tap % WINDOW] + LOAD(G_SPACE, g + tap * tap_step);
    evaluate(result, line, WINDOW);
    UNROLLED for (int j = 0; j < 6; j++) STORE(B_SPACE, to + j * step, result[j]);
}
