/* The AMX library: what Python calls through ctypes, and the layout that its parts share.
 *
 * A tile is 16 rows of 16 words. A word is one sum, or 2 bf16 or 4 int8 that are neighbours along K.
 * Both operands of C[M x N] = A[M x K] B[K x N] are packed as panels of 32 lines, where a line is a
 * row of A or a column of B. A panel is a run of steps along K, and a step is two tiles of 16 lines.
 * In A's tiles a line runs across, and in B's it runs down. All padding is zero.
 */
#ifndef AMX_H
#define AMX_H

#include <stdbool.h>
#include <stdint.h>

/* Per function, so that detection runs on any x86-64 processor. */
#define AVX2 __attribute__((target("avx2")))
#define EXPORT __attribute__((visibility("default")))

enum { TILE = 16, PANEL = 2 * TILE, TILE_ROW_BYTES = 64, BF16_STEP = 32, INT8_STEP = 64 };

typedef struct { uint32_t word[TILE][TILE]; } Tile;
typedef struct { Tile half[2]; } Step;

/* Strides count elements, and at least one of them is 1. */
typedef struct { const float *data; int64_t line_stride, k_stride; } Floats;

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* pack.c */
void pack_floats(Floats source, int64_t lines, int64_t K, bool lines_run_down, Step *panels);
void pack_codes(const uint8_t *codes, int64_t stride, int64_t lines, int64_t K, Step *panels);
EXPORT void amx_pack_bf16(const float *b, int64_t k_stride, int64_t n_stride, int64_t K, int64_t N,
                          Step *panels);

/* matmul.c. These return 0 or ENOMEM. */
EXPORT int amx_matmul_bf16(const float *a, int64_t m_stride, int64_t k_stride, const Step *panels,
                           float *out, int64_t M, int64_t K, int64_t N);
EXPORT int amx_matmul_int8(const uint8_t *codes, int64_t m_stride, const float *row_scale,
                           const Step *panels, const float *column_scale, const int32_t *column_offset,
                           float *out, int64_t M, int64_t K, int64_t N);

/* detect.c */
EXPORT int amx_interface_version(void);
EXPORT uint32_t amx_cpuid(uint32_t leaf, uint32_t subleaf, int index);
EXPORT uint32_t amx_xcr0(void);
EXPORT int amx_request_permission(void);
EXPORT bool amx_gives_known_answers(void);

#endif
