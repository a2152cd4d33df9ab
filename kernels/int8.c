/* The integer sums of the int8 product. The Numba kernel that calls these does all the rest. */
#include "tiles.h"

void amx_configure(void) { configure_tiles(); }
void amx_release(void) { release_tiles(); }

/* sums = start + codes @ panels, where `start` is one row.
 *
 * A row of `codes` has `words` words, a multiple of 16, and a row of `sums` has INT8_STRIP. A panel is the
 * tiles of 16 columns, one after another along K. `rows` and `columns` are rounded up to multiples of 16.
 * The tiles are used as in matmul.c, except that an edge leaves out those that lie past it.
 */
void amx_sum_int8(int32_t *sums, const int32_t *start, const uint32_t *codes, const Tile *panels,
                  int64_t rows, int64_t words, int64_t columns) {
    int64_t steps = words / TILE, code_bytes = words * sizeof *codes, sum_bytes = INT8_STRIP * sizeof *sums;
    for (int64_t m = 0; m < rows; m += PANEL)
        for (int64_t n = 0; n < columns; n += PANEL) {
            bool lower = rows - m > TILE, right = columns - n > TILE;
            const uint32_t *a = codes + m * words;
            const Tile *b = panels + n / TILE * steps;
            /* With a stride of zero, every row of a tile is the same row of memory. */
            TILE_LOAD(0, start + n, 0);
            if (right) TILE_LOAD(1, start + n + TILE, 0);
            if (lower) TILE_LOAD(2, start + n, 0);
            if (lower && right) TILE_LOAD(3, start + n + TILE, 0);
            for (int64_t step = 0; step < steps; step++) {
                TILE_LOAD(4, a + step * TILE, code_bytes);
                TILE_LOAD(6, b + step, TILE_ROW_BYTES);
                TILE_MULTIPLY_INT8(0, 4, 6);
                if (right) {
                    TILE_LOAD(7, b + steps + step, TILE_ROW_BYTES);
                    TILE_MULTIPLY_INT8(1, 4, 7);
                }
                if (lower) {
                    TILE_LOAD(5, a + TILE * words + step * TILE, code_bytes);
                    TILE_MULTIPLY_INT8(2, 5, 6);
                    if (right) TILE_MULTIPLY_INT8(3, 5, 7);
                }
            }
            int32_t *out = sums + m * INT8_STRIP + n;
            TILE_STORE(0, out, sum_bytes);
            if (right) TILE_STORE(1, out + TILE, sum_bytes);
            if (lower) TILE_STORE(2, out + TILE * INT8_STRIP, sum_bytes);
            if (lower && right) TILE_STORE(3, out + TILE * INT8_STRIP + TILE, sum_bytes);
        }
}
