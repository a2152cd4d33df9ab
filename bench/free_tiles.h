/* Takes the place of kernels/tiles.h for amx_bound.py. A tile instruction does nothing but count itself. */
#define TILES_H
#include "../kernels/amx.h"

enum { ZEROS, LOADS, STORES, PRODUCTS, CONFIGURATIONS, RELEASES, KINDS };
EXPORT __attribute__((weak)) int64_t tile_counts[KINDS];

#define TILE_ZERO(tile) tile_counts[ZEROS]++
#define TILE_LOAD(tile, source, stride_bytes) tile_counts[LOADS]++
#define TILE_STORE(tile, target, stride_bytes) tile_counts[STORES]++
#define TILE_MULTIPLY_BF16(c, a, b) tile_counts[PRODUCTS]++
#define TILE_MULTIPLY_INT8(c, a, b) tile_counts[PRODUCTS]++

static inline void configure_tiles(void) { tile_counts[CONFIGURATIONS]++; }
static inline void release_tiles(void) { tile_counts[RELEASES]++; }
