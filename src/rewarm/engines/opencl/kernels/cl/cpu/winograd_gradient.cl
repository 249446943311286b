// Shared by both Winograd weight gradients: dw = G'[sum over tiles of (B' x B) * (A dy A')]G.
// Channels are counted in slots, eight for each vector, since the last vector may overlap its neighbour.
#define SLOTS (BLOCKS(DEPTH, 8) * 8)

// Takes the 36 sums, `step` apart, of one channel and eight filters back to weights.
INLINE void store_weights(global float *dw, const float8 *sums, int step, int slot, int vector, bool add) {
    int channel = START(slot / 8, 8, DEPTH) + slot % 8, filter = START(vector, 8, COLUMNS);
    if (channel < slot / 8 * 8) return;
    float8 columns[WINDOW][6], g[TAPS];
    UNROLLED for (int j = 0; j < 6; j++) {
        combine(g, WINDOW, sums + j * step, 6 * step);
        UNROLLED for (int i = 0; i < WINDOW; i++) columns[i][j] = g[i];
    }
    UNROLLED for (int i = 0; i < WINDOW; i++) combine(g + WINDOW * i, WINDOW, columns[i], 1);
    UNROLLED for (int first = 0; first < TAPS - 1; first += 8) transpose(g + first);
    UNROLLED for (long lane = 0; lane < LEAST(8, COLUMNS); lane++) {
        if (COLUMNS % 8 && filter + lane < 8 * vector) continue;
        global float *to = dw + ((filter + lane) * DEPTH + channel) * TAPS;
        UNROLLED for (int first = 0; first < TAPS - 1; first += 8)
            STORE(global, to + first, add ? g[first + lane] + LOAD(global, to + first) : g[first + lane]);
        to[TAPS - 1] = add ? g[TAPS - 1][lane] + to[TAPS - 1] : g[TAPS - 1][lane];
    }
}
