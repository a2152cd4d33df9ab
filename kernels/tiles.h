/* The tile instructions. GCC's intrinsics do not declare all the memory that they read, so its
 * optimiser deletes the stores that fill a tile's buffer. Hence our own, with a memory clobber.
 * Tile numbers are pasted into the instruction and must be digits.
 */
#ifndef TILES_H
#define TILES_H

#include "amx.h"

#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define TILE_LOAD(tile, source, stride_bytes) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(source), "r"((int64_t)(stride_bytes)) : "memory")
#define TILE_STORE(tile, target, stride_bytes) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(target), "r"((int64_t)(stride_bytes)) : "memory")

/* c += a b. The int8 product takes a unsigned and b signed, and never saturates. */
#define TILE_MULTIPLY_BF16(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)
#define TILE_MULTIPLY_INT8(c, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)

/* The shapes belong to the thread and any other library may change them, so each call sets them. */
static inline void configure_tiles(void) {
    static const _Alignas(64) struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } all_full = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16},
    };
    __asm__ volatile("ldtilecfg %0" ::"m"(all_full) : "memory");
}

/* Otherwise the kernel saves 8 KiB of tiles at every context switch. */
static inline void release_tiles(void) { __asm__ volatile("tilerelease" ::); }

#endif
