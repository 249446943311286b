// Finishing and storing a vector of results, or all COLUMNS of them if there are fewer. Needs OUT_PITCH.

INLINE floatN finish(floatN value, long row, int column EPILOGUE_PARAMETERS) {
#if COLUMNS >= LANES
    return epilogueN(value, row, column EPILOGUE_ARGUMENTS);
#else
    UNROLLED for (int lane = 0; lane < COLUMNS; lane++)
        value[lane] = epilogue1(value[lane], row, column + lane EPILOGUE_ARGUMENTS);
    return value;
#endif
}

INLINE void put(global float *out, long row, int column, floatN value) {
#if COLUMNS >= LANES
    STORE(global, out + row * OUT_PITCH + column, value);
#else
    UNROLLED for (int lane = 0; lane < COLUMNS; lane++) out[row * OUT_PITCH + column + lane] = value[lane];
#endif
}

// A NaN wins, as it does in PyTorch's pooling.
INLINE floatN larger(floatN a, floatN b) { return ((a > b) | (a != a)) ? a : b; }

// Storing straight from registers pays for its compile time only where sums are short and many.
#if UNROLL_STORES
#define STORE_LOOP UNROLLED
#else
#define STORE_LOOP ROLLED
#endif
