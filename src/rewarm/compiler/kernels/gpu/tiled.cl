// A work-group computes a TILE_M x TILE_N block of an M x N product, through local tiles STEP deep.
// The including file defines element_a, element_b and emit, which know what the matrices stand for.
// A_BY_DEPTH and B_BY_DEPTH say which way a matrix lies in memory: neighbouring work-items load neighbours.
#define THREADS_M (THREADS / THREADS_N)
#define TILE_M (THREADS_M * EACH_M)
#define TILE_N (THREADS_N * EACH_N)
#define LOADS_A CEIL_DIV(TILE_M * STEP, THREADS)
#define LOADS_B CEIL_DIV(TILE_N * STEP, THREADS)
// One spare float in each line keeps a transposing store off a single bank.
#define LOCAL_TILES local float tile_a[STEP][TILE_M + 1], tile_b[STEP][TILE_N + 1]

// The depth and the place across the tile of the element that a work-item's nth load brings.
INLINE int2 slot_of(int n, int across, bool by_depth) {
    uint flat = n * THREADS + get_local_id(0);
    return by_depth ? (int2)(flat % STEP, flat / STEP) : (int2)(flat / across, flat % across);
}

INLINE void multiply(local float tile_a[STEP][TILE_M + 1], local float tile_b[STEP][TILE_N + 1],
                     global const float *a, global const float *b, global float *out, Index part,
                     Index first, Index end EPILOGUE_PARAMETERS) {
    Index top = get_group_id(0) / CEIL_DIV(N, TILE_N) * TILE_M, left = get_group_id(0) % CEIL_DIV(N, TILE_N) * TILE_N;
    int own_m = get_local_id(0) / THREADS_N, own_n = get_local_id(0) % THREADS_N;
    float sums[EACH_M][EACH_N];
    UNROLLED for (int i = 0; i < EACH_M; i++) UNROLLED for (int j = 0; j < EACH_N; j++) sums[i][j] = 0;

    for (Index depth = first; depth < end; depth += STEP) {
        UNROLLED for (int n = 0; n < LOADS_A; n++) {
            int2 slot = slot_of(n, TILE_M, A_BY_DEPTH);
            bool real = top + slot.y < M && depth + slot.x < end;
            if (TILE_M * STEP % THREADS == 0 || (slot.x < STEP && slot.y < TILE_M))
                tile_a[slot.x][slot.y] = real ? element_a(a, part, top + slot.y, depth + slot.x) : 0;
        }
        UNROLLED for (int n = 0; n < LOADS_B; n++) {
            int2 slot = slot_of(n, TILE_N, B_BY_DEPTH);
            bool real = left + slot.y < N && depth + slot.x < end;
            if (TILE_N * STEP % THREADS == 0 || (slot.x < STEP && slot.y < TILE_N))
                tile_b[slot.x][slot.y] = real ? element_b(b, part, depth + slot.x, left + slot.y) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < STEP; d++)
            UNROLLED for (int i = 0; i < EACH_M; i++)
                UNROLLED for (int j = 0; j < EACH_N; j++)
                    sums[i][j] = tile_a[d][own_m + i * THREADS_M] * tile_b[d][own_n + j * THREADS_N] + sums[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    // A work-item's results are interleaved with its neighbours', so that stores coalesce too.
    UNROLLED for (int i = 0; i < EACH_M; i++)
        UNROLLED for (int j = 0; j < EACH_N; j++) {
            Index row = top + own_m + i * THREADS_M, column = left + own_n + j * THREADS_N;
            if (row < M && column < N) emit(out, part, row, column, sums[i][j] EPILOGUE_ARGUMENTS);
        }
}
