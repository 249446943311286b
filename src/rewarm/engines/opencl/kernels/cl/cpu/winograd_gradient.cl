// Shared by both Winograd weight gradients: dw = G'[sum over tiles of (B' x B) * (A dy A')]G.
// Channels are counted in slots, eight for each vector, since the last vector may overlap its neighbour.
#define SLOTS (BLOCKS(DEPTH, 8) * 8)

// Takes the 36 sums, `step` apart, of one channel and eight filters back to 3 x 3 weights.
INLINE void store_weights(global float *dw, const float8 *sums, int step, int slot, int vector, bool add) {
    float8 columns[3][6], g[9];
    UNROLLED for (int j = 0; j < 6; j++) {
        times_g_transposed(g, sums + j * step, 6 * step);
        UNROLLED for (int i = 0; i < 3; i++) columns[i][j] = g[i];
    }
    UNROLLED for (int i = 0; i < 3; i++) times_g_transposed(g + 3 * i, columns[i], 1);
    transpose(g);
    int channel = START(slot / 8, 8, DEPTH) + slot % 8, filter = START(vector, 8, COLUMNS);
    if (channel < slot / 8 * 8) return;
    UNROLLED for (long lane = 0; lane < LEAST(8, COLUMNS); lane++) {
        if (COLUMNS % 8 && filter + lane < 8 * vector) continue;
        global float *to = dw + ((filter + lane) * DEPTH + channel) * 9;
        if (add) g[lane] += LOAD(global, to), g[8][lane] += to[8];
        STORE(global, to, g[lane]);
        to[8] = g[8][lane];
    }
}
