// A work-item sums one slice of the pixels for BLOCK channels (all taps) and ITEM_PANELS panels of filters.
// Both factors are copied CHUNK pixels at a time, since their strides in place defeat the cache.
// The result is partial[slice][group][block][panel][tap * BLOCK + channel][WIDTH].
#include "cpu/vectors.cl"
#define A_SPACE private
#define B_SPACE private
#include "cpu/tile.cl"

#define PIXELS ((long)BATCH * OUT_H * OUT_W)
#define PANELS CEIL_DIV(FILTERS, WIDTH)
#define PATCH (CEIL_DIV(WINDOW_H * WINDOW_W * BLOCK, ROWS) * ROWS)
#define PATCH_PITCH ODD_LINES(PATCH)
#define RUN_TAPS (GROUPS == 1 && BLOCK == CHANNELS && DILATION_X == 1 ? WINDOW_W : 1)

#if DOT == IN_BFLOAT16
#define FACTOR ushort
#define WIDENED(value) as_float((uint)(value) << 16)
typedef ushort8 __attribute__((aligned(2))) LOCAL(halves8);
#define FETCH8(from) as_float8(__builtin_convertvector(*(global const LOCAL(halves8) *)(from), uint8) << 16)

INLINE floatN fetch_up_to(global const ushort *from, int count) {
    if (count >= LANES) return LOAD_BFLOAT16(global, from);
    floatN value = 0;
    UNROLLED for (int lane = 0; lane < MIN(count, LANES); lane++) value[lane] = WIDENED(from[lane]);
    return value;
}

// The sums run over pixels, so each two of `count` rows become one row of words, in place.
INLINE void pair_rows(float *rows, int count, int pitch) {
    ROLLED for (int p = 0; p < count / 2; p++)
        UNROLLED for (int i = 0; i < pitch; i += LANES) {
            uintN even = as_uintN(LOAD(private, rows + 2 * p * pitch + i));
            uintN odd = as_uintN(LOAD(private, rows + (2 * p + 1) * pitch + i));
            STORE(private, rows + p * pitch + i, as_floatN(even >> 16 | odd));
        }
}
#else
#define FACTOR float
#define WIDENED(value) (value)
#define FETCH8(from) LOAD8(global, from)

INLINE floatN fetch_up_to(global const float *from, int count) { return load_up_to(from, count); }
#endif

INLINE void copy(float *to, global const FACTOR *from, int count) {
    if (count >= 8) {
        UNROLLED for (int v = 0; v < CEIL_DIV(count, 8); v++)
            STORE8(private, to + START(v, 8, count), FETCH8(from + START(v, 8, count)));
    } else {
        UNROLLED for (int i = 0; i < count; i++) to[i] = WIDENED(from[i]);
    }
}

INLINE void copy_patch(float *patch, global const FACTOR *x, uint pixel) {
    int top = (int)(pixel / OUT_W % OUT_H) * STRIDE_Y - PAD_Y, left = (int)(pixel % OUT_W) * STRIDE_X - PAD_X;
    x += (((long)(pixel / (OUT_H * OUT_W)) * IN_H + top) * IN_W + left) * (GROUPS * CHANNELS);
    bool whole_rows = left >= 0 && left + (WINDOW_W - 1) * DILATION_X < IN_W;
    for (int r = 0; r < WINDOW_H; r++, patch += WINDOW_W * BLOCK, x += (long)DILATION_Y * IN_W * GROUPS * CHANNELS) {
        bool inside = WITHIN(top + r * DILATION_Y, IN_H);
        if (RUN_TAPS > 1 && RUN_TAPS * BLOCK <= 256 && whole_rows && inside) {
            copy(patch, x, RUN_TAPS * BLOCK);
            continue;
        }
        ROLLED for (int s = 0; s < WINDOW_W; s++)
            if (inside && WITHIN(left + s * DILATION_X, IN_W))
                copy(patch + s * BLOCK, x + (long)s * DILATION_X * GROUPS * CHANNELS, BLOCK);
            else
                for (int i = 0; i < BLOCK; i++) patch[s * BLOCK + i] = 0;
    }
}

// The copies would wait for memory, so the tiles of a chunk share the fetching of the next one's pixels.
#define SHARES CEIL_DIV(CHUNK, ITEM_PANELS * PATCH / ROWS)
#define TURNS_APART MAX(ITEM_PANELS * PATCH / ROWS / CHUNK, 1)
INLINE void fetch_share(global const FACTOR *x, global const FACTOR *dy, uint first, uint turn) {
    if (turn % TURNS_APART) return;
    ROLLED for (uint p = turn / TURNS_APART * SHARES; p < MIN((turn / TURNS_APART + 1) * SHARES, CHUNK); p++) {
        uint pixel = first + p;
        long y = pixel / OUT_W % OUT_H * STRIDE_Y + (WINDOW_H - 1) * DILATION_Y - (long)PAD_Y;
        long at = ((long)(pixel / (OUT_H * OUT_W)) * IN_H + y) * IN_W + pixel % OUT_W * STRIDE_X;
        UNROLLED for (int i = 0; i < BLOCK; i += 16) PREFETCH(x + at * GROUPS * CHANNELS + i);
        UNROLLED for (int i = 0; i < ITEM_PANELS * WIDTH; i += 16) PREFETCH(dy + (long)pixel * GROUPS * FILTERS + i);
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(partial)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(partial);
    int first_panel = get_global_id(0) * ITEM_PANELS, panels = MIN(ITEM_PANELS, PANELS - first_panel);
    int block = get_global_id(1) % CEIL_DIV(CHANNELS, BLOCK), group = get_global_id(1) / CEIL_DIV(CHANNELS, BLOCK);
    long slice = get_global_id(2), first = PIXELS * slice / SLICES, end = PIXELS * (slice + 1) / SLICES;
    global const FACTOR *own_x = (global const FACTOR *)x + group * CHANNELS + START(block, BLOCK, CHANNELS);
    global const FACTOR *own_dy = (global const FACTOR *)dy + group * FILTERS;
    partial += ((slice * get_global_size(1) + get_global_id(1)) * PANELS + first_panel) * PATCH * WIDTH;

    float patches[CHUNK][PATCH_PITCH] ALIGNED;
    floatN gradients[ITEM_PANELS][CHUNK + 1][VECTORS];
    ROLLED for (int p = 0; p < CHUNK; p++)
        for (int i = WINDOW_H * WINDOW_W * BLOCK; i < PATCH; i++) patches[p][i] = 0;
    ROLLED for (long chunk = first; chunk < end; chunk += CHUNK) {
        int count = MIN(CHUNK, end - chunk), depth = (count + 3) & -4;
        ROLLED for (int p = 0; p < count; p++) {
            copy_patch(patches[p], own_x, chunk + p);
            ROLLED for (int panel = 0; panel < panels; panel++)
                UNROLLED for (int j = 0; j < VECTORS; j++) {
                    int filter = START((first_panel + panel) * VECTORS + j, LANES, FILTERS);
                    gradients[panel][p][j] = fetch_up_to(own_dy + (chunk + p) * GROUPS * FILTERS + filter, FILTERS);
                }
        }
        ROLLED for (int p = count; p < depth; p++) {
            ROLLED for (int i = 0; i < PATCH; i++) patches[p][i] = 0;
            ROLLED for (int i = 0; i < panels * VECTORS; i++) gradients[i / VECTORS][p][i % VECTORS] = 0;
        }
#if DOT == IN_BFLOAT16
        pair_rows(patches[0], depth, PATCH_PITCH);
        ROLLED for (int panel = 0; panel < panels; panel++) pair_rows((float *)gradients[panel], depth, WIDTH);
        depth /= 2;
#endif
        ROLLED for (int panel = 0; panel < panels; panel++)
            ROLLED for (int row = 0; row < PATCH; row += ROWS) {
                fetch_share(own_x, own_dy + first_panel * WIDTH, chunk + CHUNK, (panel * PATCH + row) / ROWS);
                global float *kept = partial + ((long)panel * PATCH + row) * WIDTH;
                const float *rows[ROWS];
                UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = patches[0] + row + i;
                floatN sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = 0;
                multiply(sums, rows, PATCH_PITCH, (const float *)gradients[panel], WIDTH, depth, 0, 0);
                if (chunk > first) EACH_SUM sums[i][j] += LOAD(global, kept + i * WIDTH + LANES * j);
                EACH_SUM STORE(global, kept + i * WIDTH + LANES * j, sums[i][j]);
            }
    }
}
