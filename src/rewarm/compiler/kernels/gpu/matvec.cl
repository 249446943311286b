// A product of so few rows that reading b sets the pace, and a tile would be mostly empty.
// A work-group takes THREADS_N columns, and its work-items take turns along the depth. Each element of b is read once.
#define THREADS_K (THREADS / THREADS_N)
#define SHARED_FLOATS (M * THREADS)
#define WIDTH (A_BY_DEPTH && B_BY_DEPTH ? MIN(A_WIDTH, B_WIDTH) : 1)

INLINE void multiply(local float *shared, global const float *a, global const float *b, global float *out,
                     Index first, Index end EPILOGUE_PARAMETERS) {
    int member = get_local_id(0);
    int own_k = B_BY_DEPTH ? member % THREADS_K : member / THREADS_N;
    int own_n = B_BY_DEPTH ? member / THREADS_K : member % THREADS_N;
    Index part = get_group_id(1), column = get_group_id(0) * THREADS_N + own_n;
    float sums[M];
    UNROLLED for (int row = 0; row < M; row++) sums[row] = 0;
    for (Index depth = first + own_k * WIDTH; depth < end && column < N; depth += THREADS_K * WIDTH) {
        float4 of_b = fetch(b, offset_b(part, depth, column), WIDTH);
        UNROLLED for (int row = 0; row < M; row++) {
            float4 terms = fetch(a, offset_a(part, row, depth), WIDTH) * of_b;
            sums[row] += WIDTH == 1 ? terms.x : terms.x + terms.y + (terms.z + terms.w);
        }
    }
    UNROLLED for (int row = 0; row < M; row++) shared[(row * THREADS_K + own_k) * THREADS_N + own_n] = sums[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int row = own_k; row < M && column < N; row += THREADS_K) {
        float sum = 0;
        for (int k = 0; k < THREADS_K; k++) sum += shared[(row * THREADS_K + k) * THREADS_N + own_n];
        deliver(out, row, column, sum EPILOGUE_ARGUMENTS);
    }
}
