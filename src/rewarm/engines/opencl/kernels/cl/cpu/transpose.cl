// An 8 x 8 transposition in three rounds of shuffles that x86 has as single instructions.
INLINE void transpose(float8 v[8]) {
    float8 pairs[8], quads[8];
    UNROLLED for (int i = 0; i < 8; i += 2) {
        float16 both = (float16)(v[i], v[i + 1]);
        pairs[i] = both.s08194c5d, pairs[i + 1] = both.s2a3b6e7f;
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        float16 both = (float16)(pairs[i / 2 * 4 + i % 2], pairs[i / 2 * 4 + i % 2 + 2]);
        quads[2 * i] = both.s018945cd, quads[2 * i + 1] = both.s23ab67ef;
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        v[i] = (float8)(quads[i].lo, quads[i + 4].lo);
        v[i + 4] = (float8)(quads[i].hi, quads[i + 4].hi);
    }
}
