/* The AMX library: what Python and its kernels call, and the layout that its parts share.
 *
 * A tile is 16 rows of 16 words. A word is one sum, or 2 bf16 or 4 int8 that are neighbours along K.
 * In bf16, both operands of C[M x N] = A[M x K] B[K x N] are packed as panels of 32 lines, where a line
 * is a row of A or a column of B. A panel is a run of steps along K, and a step is two tiles of 16 lines.
 * In A's tiles a line runs across, and in B's it runs down. All padding is zero.
 * The int8 operands are laid out by amxsmall/kernels/gemm_int8.py, as its vector kernel reads them.
 */
#ifndef AMX_H
#define AMX_H

#include <stdbool.h>
#include <stdint.h>

/* Per function, so that detection runs on any x86-64 processor. */
#define AVX2 __attribute__((target("avx2")))
#define EXPORT __attribute__((visibility("default")))

enum { TILE = 16, PANEL = 2 * TILE, TILE_ROW_BYTES = 64, BF16_STEP = 32, INT8_STRIP = 64 };

typedef struct { uint32_t word[TILE][TILE]; } Tile;
typedef struct { Tile half[2]; } Step;

/* Strides count elements, and at least one of them is 1. */
typedef struct { const float *data; int64_t line_stride, k_stride; } Floats;

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* pack.c */
void pack_floats(Floats source, int64_t lines, int64_t K, bool lines_run_down, Step *panels);
EXPORT void amx_pack_bf16(const float *b, int64_t k_stride, int64_t n_stride, int64_t K, int64_t N,
                          Step *panels);

/* matmul.c. It returns 0 or ENOMEM. */
EXPORT int amx_matmul_bf16(const float *a, int64_t m_stride, int64_t k_stride, const Step *panels,
                           float *out, int64_t M, int64_t K, int64_t N);

/* int8.c. Any number of sums may come between a configuration and its release. */
EXPORT void amx_configure(void);
EXPORT void amx_sum_int8(int32_t *sums, const int32_t *start, const uint32_t *codes, const Tile *panels,
                         int64_t rows, int64_t words, int64_t columns);
EXPORT void amx_release(void);

/* detect.c */
EXPORT int amx_interface_version(void);
EXPORT uint32_t amx_cpuid(uint32_t leaf, uint32_t subleaf, int index);
EXPORT uint32_t amx_xcr0(void);
EXPORT int amx_request_permission(void);
EXPORT bool amx_gives_known_answers(void);

#endif
