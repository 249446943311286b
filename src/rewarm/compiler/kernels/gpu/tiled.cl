// A work-group computes a TILE_M x TILE_N block of a product, through local tiles STEP deep.
#define THREADS_M (THREADS / THREADS_N)
#define TILE_M (THREADS_M * EACH_M)
#define TILE_N (THREADS_N * EACH_N)
// Four spare floats in each line keep a transposing store off a single bank, and the lines aligned.
#define LINE(across) (CEIL_DIV(across, 4) * 4 + 4)
#define SHARED_FLOATS (STEP * (LINE(TILE_M) + LINE(TILE_N)))
// A work-item's nth row or column. Runs of up to four are interleaved with its neighbours'.
#define RUN(each) ((each) % 4 ? 1 : 4)
#define OWN(n, own, each, threads) (((n) / RUN(each) * (threads) + (own)) * RUN(each) + (n) % RUN(each))

// Neighbouring work-items load neighbours.
INLINE void stage(local float *tile, global const float *from, bool is_a, Index corner, Index depth, Index end) {
    const int across = is_a ? TILE_M : TILE_N, width = is_a ? A_WIDTH : B_WIDTH;
    const bool by_depth = is_a ? A_BY_DEPTH : B_BY_DEPTH;
    UNROLLED for (int n = 0; n < CEIL_DIV(across * STEP, width * THREADS); n++) {
        uint flat = (n * THREADS + get_local_id(0)) * width;
        if (across * STEP % (width * THREADS) && flat >= across * STEP) continue;
        int d = by_depth ? flat % STEP : flat / across, x = by_depth ? flat / STEP : flat % across;
        Index part = get_group_id(1), offset = -1;
        if (corner + x < (is_a ? M : N) && depth + d < end)
            offset = is_a ? offset_a(part, corner + x, depth + d) : offset_b(part, depth + d, corner + x);
        float4 values = fetch(from, offset, width);
        local float *to = tile + d * LINE(across) + x;
        if (width == 1) *to = values.x;
        else if (!by_depth) *(local float4 *)to = values;
        else {
            to[0] = values.x;
            to[LINE(across)] = values.y;
            to[2 * LINE(across)] = values.z;
            to[3 * LINE(across)] = values.w;
        }
    }
}

INLINE void take(float *values, local const float *line, int own, int each, int threads) {
    UNROLLED for (int n = 0; n < each; n += RUN(each)) {
        local const float *from = line + OWN(n, own, each, threads);
        if (RUN(each) == 1) values[n] = *from;
        else {
            float4 run = *(local const float4 *)from;
            values[n] = run.x, values[n + 1] = run.y, values[n + 2] = run.z, values[n + 3] = run.w;
        }
    }
}

INLINE void multiply(local float *shared, global const float *a, global const float *b, global float *out,
                     Index first, Index end EPILOGUE_PARAMETERS) {
    local float *tile_a = shared, *tile_b = shared + STEP * LINE(TILE_M);
    Index top = get_group_id(0) / CEIL_DIV(N, TILE_N) * TILE_M, left = get_group_id(0) % CEIL_DIV(N, TILE_N) * TILE_N;
    int own_m = get_local_id(0) / THREADS_N, own_n = get_local_id(0) % THREADS_N;
    float sums[EACH_M][EACH_N], of_a[EACH_M], of_b[EACH_N];
    UNROLLED for (int i = 0; i < EACH_M; i++) UNROLLED for (int j = 0; j < EACH_N; j++) sums[i][j] = 0;

    for (Index depth = first; depth < end; depth += STEP) {
        stage(tile_a, a, true, top, depth, end);
        stage(tile_b, b, false, left, depth, end);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < STEP; d++) {
            take(of_a, tile_a + d * LINE(TILE_M), own_m, EACH_M, THREADS_M);
            take(of_b, tile_b + d * LINE(TILE_N), own_n, EACH_N, THREADS_N);
            UNROLLED for (int i = 0; i < EACH_M; i++)
                UNROLLED for (int j = 0; j < EACH_N; j++) sums[i][j] = of_a[i] * of_b[j] + sums[i][j];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    UNROLLED for (int i = 0; i < EACH_M; i++)
        UNROLLED for (int j = 0; j < EACH_N; j++) {
            Index row = top + OWN(i, own_m, EACH_M, THREADS_M), column = left + OWN(j, own_n, EACH_N, THREADS_N);
            if (row < M && column < N) deliver(out, row, column, sums[i][j] EPILOGUE_ARGUMENTS);
        }
}
