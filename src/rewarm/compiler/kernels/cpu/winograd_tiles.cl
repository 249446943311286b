// Takes a tile of an image to the 36 positions, which lie `step` floats apart in TILE_SPACE.

INLINE void transform_input(TILE_SPACE float *to, long step, global const float *in, int3 place) {
    int top = place.y + ORIGIN_Y, left = place.x + ORIGIN_X;
    in += (((long)place.z * IN_H + top) * IN_W + left) * DEPTH;
    bool whole = top >= 0 && top + 6 <= IN_H;
    floatN columns[6][6], line[6], result[6];
    ROLLED for (int j = 0; j < 6; j++, in += DEPTH) {
        bool inside = WITHIN(left + j, IN_W);
        if (whole && inside) {
            UNROLLED for (long i = 0; i < 6; i++) line[i] = LOAD(global, in + i * IN_W * DEPTH);
        } else {
            UNROLLED for (long i = 0; i < 6; i++)
                line[i] = inside && WITHIN(top + i, IN_H) ? LOAD(global, in + i * IN_W * DEPTH) : 0;
        }
        times_b(columns[j], line);
    }
    ROLLED for (int i = 0; i < 6; i++, to += 6 * step) {
        UNROLLED for (int j = 0; j < 6; j++) line[j] = columns[j][i];
        times_b(result, line);
        UNROLLED for (int j = 0; j < 6; j++) STORE(TILE_SPACE, to + j * step, result[j]);
    }
}

// Fetches the SIDE pixels from (x, y) on that a coming tile will read or write, `count` of `pitch` bytes each.
INLINE void fetch_pixels(size_t from, long height, long width, long pitch, int count, int image, int y, int x) {
    from += ((image * height + y) * width + x) * pitch;
    for (int pixel = 0; pixel < SIDE; pixel++)
        for (int i = 0; i < count; i += 64) PREFETCH(from + pixel * pitch + i);
}

INLINE void transform_gradient(TILE_SPACE float *to, long step, global const float *dy, int3 place) {
    dy += (((long)place.z * OUT_H + place.y) * OUT_W + place.x) * COLUMNS;
    floatN columns[SIDE][6], line[SIDE], result[6];
    ROLLED for (int j = 0; j < SIDE; j++, dy += COLUMNS) {
        UNROLLED for (long i = 0; i < SIDE; i++) {
            bool inside =
                (OUT_W % SIDE == 0 || place.x + j < OUT_W) && (i <= (OUT_H - 1) % SIDE || place.y + i < OUT_H);
            line[i] = inside ? load_up_to(dy + i * OUT_W * COLUMNS, COLUMNS) : 0;
        }
        evaluate(columns[j], line, SIDE);
    }
    ROLLED for (int i = 0; i < 6; i++, to += 6 * step) {
        UNROLLED for (int j = 0; j < SIDE; j++) line[j] = columns[j][i];
        evaluate(result, line, SIDE);
        UNROLLED for (int j = 0; j < 6; j++) STORE(TILE_SPACE, to + j * step, result[j]);
    }
}
