// Shared by both Winograd weight gradients: dw = G'[sum over tiles of (B' x B) * (A dy A')]G.
// Channels are counted in slots, LANES for each vector, since the last vector may overlap its neighbour.
#define SLOTS (BLOCKS(DEPTH, LANES) * LANES)

// Takes the 36 sums, `step` apart, of one channel and a vector of filters back to weights.
INLINE void store_weights(global float *dw, const floatN *sums, int step, int slot, int vector, bool add) {
    int channel = START(slot / LANES, LANES, DEPTH) + slot % LANES, filter = START(vector, LANES, COLUMNS);
    if (channel < slot / LANES * LANES) return;
    floatN columns[WINDOW][6], g[TAPS];
    UNROLLED for (int j = 0; j < 6; j++) {
        combine(g, WINDOW, sums + j * step, 6 * step);
        UNROLLED for (int i = 0; i < WINDOW; i++) columns[i][j] = g[i];
    }
    UNROLLED for (int i = 0; i < WINDOW; i++) combine(g + WINDOW * i, WINDOW, columns[i], 1);
    UNROLLED for (int first = 0; first < TAPS - 1; first += 8) transpose(g + first);
    UNROLLED for (long lane = 0; lane < LEAST(LANES, COLUMNS); lane++) {
        if (COLUMNS % LANES && filter + lane < LANES * vector) continue;
        global float *to = dw + ((filter + lane) * DEPTH + channel) * TAPS;
        UNROLLED for (int first = 0; first < TAPS - 1; first += 8) {
            float8 taps = EIGHT_OF(g[first + lane % 8], lane / 8);
            STORE8(global, to + first, add ? taps + LOAD8(global, to + first) : taps);
        }
        to[TAPS - 1] = add ? g[TAPS - 1][lane] + to[TAPS - 1] : g[TAPS - 1][lane];
    }
}
