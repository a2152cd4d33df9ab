/* Rounding to bf16, and laying operands out as the panels that amx.h describes. */
#include <immintrin.h>
#include <string.h>

#include "amx.h"

/* Eight floats rounded to nearest even, each in the low half of its word. */
AVX2 static inline __m256i round_to_bf16(const float *source) {
    __m256 x = _mm256_loadu_ps(source);
    __m256i bits = _mm256_castps_si256(x);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
    /* The carry could turn a NaN into a number. The comparison's all-ones is itself a NaN. */
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    return _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
}

/* K is contiguous in the source, so neighbours share a word and the lines run across. */
AVX2 static inline void convert_across(const float *source, int64_t line_stride, Tile *tile) {
    for (int line = 0; line < TILE; line++)
        for (int word = 0; word < TILE; word += 8) {
            const float *x = source + line * line_stride + 2 * word;
            __m256i quarters = _mm256_packus_epi32(round_to_bf16(x), round_to_bf16(x + 8));
            __m256i in_order = _mm256_permute4x64_epi64(quarters, _MM_SHUFFLE(3, 1, 2, 0));
            _mm256_storeu_si256((__m256i *)&tile->word[line][word], in_order);
        }
}

/* K is strided in the source, so two of its rows interleave and the lines run down. */
AVX2 static inline void convert_down(const float *source, int64_t k_stride, Tile *tile) {
    for (int word = 0; word < TILE; word++)
        for (int line = 0; line < TILE; line += 8) {
            const float *x = source + 2 * word * k_stride + line;
            __m256i high = _mm256_slli_epi32(round_to_bf16(x + k_stride), 16);
            _mm256_storeu_si256((__m256i *)&tile->word[word][line], _mm256_or_si256(round_to_bf16(x), high));
        }
}

/* Each register takes four words of two rows that are four apart, which leaves two 4 x 4 transposes. */
AVX2 static inline void transpose(const Tile *source, Tile *target) {
    for (int i = 0; i < TILE; i += 8)
        for (int j = 0; j < TILE; j += 4) {
            __m256i row[4];
            for (int r = 0; r < 4; r++)
                row[r] = _mm256_loadu2_m128i((const __m128i *)&source->word[i + r + 4][j],
                                             (const __m128i *)&source->word[i + r][j]);
            __m256i low01 = _mm256_unpacklo_epi32(row[0], row[1]), low23 = _mm256_unpacklo_epi32(row[2], row[3]);
            __m256i high01 = _mm256_unpackhi_epi32(row[0], row[1]), high23 = _mm256_unpackhi_epi32(row[2], row[3]);
            _mm256_storeu_si256((__m256i *)&target->word[j][i], _mm256_unpacklo_epi64(low01, low23));
            _mm256_storeu_si256((__m256i *)&target->word[j + 1][i], _mm256_unpackhi_epi64(low01, low23));
            _mm256_storeu_si256((__m256i *)&target->word[j + 2][i], _mm256_unpacklo_epi64(high01, high23));
            _mm256_storeu_si256((__m256i *)&target->word[j + 3][i], _mm256_unpackhi_epi64(high01, high23));
        }
}

AVX2 static inline void pack_tile(Floats source, int64_t lines, int64_t K, bool lines_run_down, Tile *tile) {
    bool converts_down = source.k_stride != 1;
    int64_t stride = converts_down ? source.k_stride : source.line_stride;

    /* An edge goes through a buffer of zeros: what lies past it may be unmapped, or NaN. */
    float padded[TILE * BF16_STEP];
    if (lines < TILE || K < BF16_STEP) {
        int64_t rows = converts_down ? K : lines, columns = converts_down ? lines : K;
        int64_t padded_stride = converts_down ? TILE : BF16_STEP;
        memset(padded, 0, sizeof padded);
        for (int64_t row = 0; row < rows; row++)
            memcpy(padded + row * padded_stride, source.data + row * stride, columns * sizeof(float));
        source.data = padded;
        stride = padded_stride;
    }

    _Alignas(64) Tile turned;
    Tile *converted = converts_down == lines_run_down ? tile : &turned;
    if (converts_down) convert_down(source.data, stride, converted);
    else convert_across(source.data, stride, converted);
    if (converted != tile) transpose(converted, tile);
}

AVX2 void pack_floats(Floats source, int64_t lines, int64_t K, bool lines_run_down, Step *panels) {
    for (int64_t first = 0; first < lines; first += PANEL)
        for (int64_t k = 0; k < K; k += BF16_STEP, panels++)
            for (int half = 0; half < 2; half++) {
                int64_t line = first + half * TILE;
                Tile *tile = &panels->half[half];
                if (line >= lines) {
                    memset(tile, 0, sizeof *tile);
                    continue;
                }
                Floats corner = source;
                corner.data += line * source.line_stride + k * source.k_stride;
                pack_tile(corner, min(TILE, lines - line), min(BF16_STEP, K - k), lines_run_down, tile);
            }
}

void amx_pack_bf16(const float *b, int64_t k_stride, int64_t n_stride, int64_t K, int64_t N, Step *panels) {
    pack_floats((Floats){b, n_stride, k_stride}, N, K, true, panels);
}
