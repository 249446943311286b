// Tiles start SHIFT results before the image where that costs no further tile: a position that feeds
// only results outside the image can be skipped, and positions 0 and 5 feed only the first and last.
#define TILES_H CEIL_DIV(OUT_H, SIDE)
#define TILES_W CEIL_DIV(OUT_W, SIDE)
#define ALL_TILES ((long)BATCH * TILES_H * TILES_W)

// The column, row and image of a tile's first result.
INLINE int3 place_of(uint tile) {
    return (int3)(tile % TILES_W * SIDE - SHIFT_X, tile / TILES_W % TILES_H * SIDE - SHIFT_Y,
                  tile / (TILES_H * TILES_W));
}
