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

#define Results LOCAL(Results)
typedef RESULT Results __attribute__((ext_vector_type(LANES), aligned(sizeof(RESULT))));

INLINE Results narrowed(floatN value) {
#if defined(RESULT_IS_FLOAT32)
    return value;
#elif defined(RESULT_IS_BFLOAT16)
    return __builtin_convertvector(as_uintN(value) >> 16, Results);
#else
    return __builtin_convertvector(__builtin_convertvector(value, intN), Results);
#endif
}

#define PLACE_OF(out, row, column) ((global RESULT *)(out) + (row) * OUT_PITCH + (column))

INLINE void put(global float *out, long row, int column, floatN value) {
#if COLUMNS >= LANES
    *(global Results *)PLACE_OF(out, row, column) = narrowed(value);
#else
    UNROLLED for (int lane = 0; lane < COLUMNS; lane++) PLACE_OF(out, row, column)[lane] = narrowed(value)[lane];
#endif
}

// Fetches the lines that finishing `count` results will read and write, so that they arrive while the sums are made.
INLINE void fetch_results(global float *out, long row, int first, int count EPILOGUE_PARAMETERS) {
    UNROLLED for (int at = 0; at < count; at += 16) {
        int column = first + at;
        PREFETCH(PLACE_OF(out, row, column));
        FETCH_OPERANDS
    }
}

// A NaN wins, as it does in PyTorch's pooling.
INLINE floatN larger(floatN a, floatN b) { return ((a > b) | (a != a)) ? a : b; }

// Storing straight from registers pays for its compile time only where sums are short and many.
#if UNROLL_STORES
#define STORE_LOOP UNROLLED
#else
#define STORE_LOOP ROLLED
#endif
