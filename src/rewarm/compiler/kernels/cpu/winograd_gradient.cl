// Shared by both Winograd weight gradients: dw = G'[sum over tiles of (B' x B) * (A dy A')]G.
// Channels are counted in slots, LANES for each vector, since the last vector may overlap its neighbour.
#define SLOTS (CEIL_DIV(DEPTH, LANES) * LANES)

#define FILTER_STEP ODD_LINES(BLOCK * TAPS)

// Takes the 36 sums, `step` apart, of one channel and a vector of filters back to each filter's weights.
INLINE void weights_of(float *to, const floatN *sums, int step) {
    floatN columns[WINDOW][6], g[TAPS];
    UNROLLED for (int j = 0; j < 6; j++) {
        combine(g, WINDOW, sums + j * step, 6 * step);
        UNROLLED for (int i = 0; i < WINDOW; i++) columns[i][j] = g[i];
    }
    UNROLLED for (int i = 0; i < WINDOW; i++) combine(g + WINDOW * i, WINDOW, columns[i], 1);
    UNROLLED for (int first = 0; first < TAPS - 1; first += 8) transpose(g + first);
    UNROLLED for (int lane = 0; lane < MIN(LANES, COLUMNS); lane++, to += FILTER_STEP) {
        UNROLLED for (int first = 0; first < TAPS - 1; first += 8)
            STORE8(private, to + first, EIGHT_OF(g[first + lane % 8], lane / 8));
        if (TAPS % 8) to[TAPS - 1] = g[TAPS - 1][lane];
    }
}

// Stores or adds the weights of a block of channels and a vector of filters. They are gathered first, since in dw
// the filters lie so far apart that they would push each other out of the cache.
INLINE void store_weights(global float *dw, const floatN *sums, int step, int slot_step, int first_slot, int vector,
                          bool add) {
    float gathered[LANES][FILTER_STEP] ALIGNED;
    long filter = START(vector, LANES, COLUMNS), count = MIN(BLOCK, DEPTH - first_slot) * TAPS;
    dw += (filter * DEPTH + first_slot) * TAPS;
    ROLLED for (int slot = first_slot; slot < MIN(first_slot + BLOCK, SLOTS); slot++, sums += slot_step) {
        UNROLLED for (long line = 0; line < TAPS * LANES / 16; line++) {
            long share = (slot - first_slot) * (TAPS * LANES / 16) + line;
            PREFETCH(dw + share % LANES * DEPTH * TAPS + share / LANES * 16);
        }
        int channel = START(slot / LANES, LANES, DEPTH) + slot % LANES;
        if (channel >= slot / LANES * LANES) weights_of(gathered[0] + (channel - first_slot) * TAPS, sums, step);
    }
    ROLLED for (long lane = LANES * vector - filter; lane < MIN(LANES, COLUMNS); lane++) {
        global float *to = dw + lane * DEPTH * TAPS;
        long i = 0;
        ROLLED for (; i + LANES <= count; i += LANES)
            STORE(global, to + i, LOAD(private, gathered[lane] + i) + (add ? LOAD(global, to + i) : 0));
        ROLLED for (; i < count; i++) to[i] = gathered[lane][i] + (add ? to[i] : 0);
    }
}
