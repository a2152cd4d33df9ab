/* The bf16 product: cache blocks, then 32 x 32 outputs in four tiles. */
#include <errno.h>
#include <immintrin.h>
#include <stdlib.h>

#include "tiles.h"

/* Tiles come from L2 about as fast as they are multiplied, and from L3 far slower. So a block of each
 * operand is kept to 512 KiB, a quarter of the L2 of the first processors with AMX. */
enum { BLOCK_STEPS = 512 * 1024 / sizeof(Step), BLOCK_ROWS = 8 * PANEL, BF16_BLOCK_K = 32 * BF16_STEP };
enum { LANES = 8, VECTORS = PANEL / LANES };

typedef struct {
    const Step *b;      /* The first step to multiply, in B's first panel. */
    int64_t b_stride;   /* Steps from one panel of B to the next. */
    int64_t steps;      /* Steps to multiply, which is also the length of A's panels. */
    float *out;
    int64_t M, N;
    bool accumulate;
} Block;

/* Sums in tiles 0-3, A in 4 and 5, B in 6 and 7. Four independent sums hide a product's latency, and
 * each tile that is loaded serves two of them. */
AVX2 static inline void multiply_panels(const Step *a, const Step *b, int64_t steps) {
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    for (int64_t step = 0; step < steps; step++) {
        TILE_LOAD(4, &a[step].half[0], TILE_ROW_BYTES);
        TILE_LOAD(6, &b[step].half[0], TILE_ROW_BYTES);
        TILE_MULTIPLY_BF16(0, 4, 6);
        TILE_LOAD(7, &b[step].half[1], TILE_ROW_BYTES);
        TILE_MULTIPLY_BF16(1, 4, 7);
        TILE_LOAD(5, &a[step].half[1], TILE_ROW_BYTES);
        TILE_MULTIPLY_BF16(2, 5, 6);
        TILE_MULTIPLY_BF16(3, 5, 7);
    }
}

static inline void store_sums(float *target, int64_t stride) {
    int64_t stride_bytes = stride * sizeof(float);
    TILE_STORE(0, target, stride_bytes);
    TILE_STORE(1, target + TILE, stride_bytes);
    TILE_STORE(2, target + TILE * stride, stride_bytes);
    TILE_STORE(3, target + TILE * stride + TILE, stride_bytes);
}

/* Move the sums to the output, whose row m and column n are their corner. */
AVX2 static inline void write_sums(Block block, int64_t m, int64_t n) {
    int64_t rows = min(PANEL, block.M - m), columns = min(PANEL, block.N - n);
    float *out = block.out + m * block.N + n;
    if (!block.accumulate && rows == PANEL && columns == PANEL) {
        store_sums(out, block.N);
        return;
    }

    /* Tile stores have no mask and cannot add, so all else goes through a buffer. */
    _Alignas(64) float sums[PANEL * PANEL];
    store_sums(sums, PANEL);
    __m256i inside[VECTORS];
    for (int v = 0; v < VECTORS; v++) {
        __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        inside[v] = _mm256_cmpgt_epi32(_mm256_set1_epi32(columns - v * LANES), lanes);
    }
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < VECTORS; v++) {
            __m256 value = _mm256_load_ps(sums + row * PANEL + v * LANES);
            float *target = out + row * block.N + v * LANES;
            if (block.accumulate) value = _mm256_add_ps(value, _mm256_maskload_ps(target, inside[v]));
            if (columns == PANEL) _mm256_storeu_ps(target, value);  /* Cheaper than a masked store. */
            else _mm256_maskstore_ps(target, inside[v], value);
        }
}

/* Multiply the packed rows that start at `first_row` by all of B. */
AVX2 static inline void multiply_rows(Block block, const Step *a, int64_t first_row) {
    int64_t rows = min(BLOCK_ROWS, block.M - first_row);
    int64_t block_columns = PANEL * ceil_div(BLOCK_STEPS, block.steps ? block.steps : 1);
    for (int64_t first_column = 0; first_column < block.N; first_column += block_columns)
        for (int64_t row = 0; row < rows; row += PANEL)
            for (int64_t n = first_column; n < min(first_column + block_columns, block.N); n += PANEL) {
                const Step *b = block.b + n / PANEL * block.b_stride;
                multiply_panels(a + row / PANEL * block.steps, b, block.steps);
                write_sums(block, first_row + row, n);
            }
}

/* Room for one block of A. Each call has its own, so threads share nothing. It is never empty, since
 * an allocation of no bytes may return NULL. */
static Step *allocate_rows(int64_t M, int64_t steps) {
    return aligned_alloc(64, (ceil_div(min(M, BLOCK_ROWS), PANEL) * steps + 1) * sizeof(Step));
}

AVX2 int amx_matmul_bf16(const float *a, int64_t m_stride, int64_t k_stride, const Step *panels, float *out,
                         int64_t M, int64_t K, int64_t N) {
    Step *packed = allocate_rows(M, ceil_div(min(K, BF16_BLOCK_K), BF16_STEP));
    if (!packed) return ENOMEM;
    configure_tiles();
    /* K is long in a weight's gradient, where it counts tokens. With K = 0, one pass writes the zeros. */
    for (int64_t k = 0; k == 0 || k < K; k += BF16_BLOCK_K) {
        int64_t depth = min(BF16_BLOCK_K, K - k);
        Block block = {
            .b = panels + k / BF16_STEP, .b_stride = ceil_div(K, BF16_STEP), .steps = ceil_div(depth, BF16_STEP),
            .out = out, .M = M, .N = N, .accumulate = k > 0,
        };
        for (int64_t m = 0; m < M; m += BLOCK_ROWS) {
            Floats corner = {a + m * m_stride + k * k_stride, m_stride, k_stride};
            pack_floats(corner, min(BLOCK_ROWS, M - m), depth, false, packed);
            multiply_rows(block, packed, m);
        }
    }
    release_tiles();
    free(packed);
    return 0;
}
