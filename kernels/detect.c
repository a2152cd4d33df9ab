/* What Python cannot ask for itself. amxsmall/kernels/amx_detection.py decides what the answers mean. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "amx.h"

/* Raise it here and in amx_detection.py when a signature or the layout of panels changes. */
int amx_interface_version(void) { return 3; }

/* EAX, EBX, ECX or EDX by index, and 0 for a leaf that the processor lacks. */
uint32_t amx_cpuid(uint32_t leaf, uint32_t subleaf, int index) {
    unsigned found[4] = {0};
    __get_cpuid_count(leaf, subleaf, &found[0], &found[1], &found[2], &found[3]);
    return found[index];
}

/* The register states that the operating system saves. Faults unless CPUID reports OSXSAVE. */
uint32_t amx_xcr0(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

/* Returns 0 or an errno. The grant covers every thread, survives fork and ends at exec. */
int amx_request_permission(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0 ? 0 : errno;
}

/* Both products, over all eight tiles, on integers that bf16 and fp32 hold exactly. */
bool amx_gives_known_answers(void) {
    enum { SIZE = PANEL };
    float a[SIZE][SIZE], b[SIZE][SIZE], from_bf16[SIZE][SIZE];
    uint32_t codes[SIZE][TILE] = {0};
    int32_t start[SIZE], from_int8[SIZE][INT8_STRIP];
    Step bf16_panel, int8_panels = {0};
    for (int line = 0; line < SIZE; line++) {
        start[line] = -line;
        for (int k = 0; k < SIZE; k++) {
            int8_t weight = (11 * k + 5 * line) % 255 - 127;
            a[line][k] = ((uint8_t *)codes[line])[k] = 7 * line + 13 * k;
            b[k][line] = weight;
            ((int8_t *)&int8_panels.half[line / TILE].word[k / 4][line % TILE])[k % 4] = weight;
        }
    }
    amx_pack_bf16(*b, SIZE, 1, SIZE, SIZE, &bf16_panel);
    if (amx_matmul_bf16(*a, SIZE, 1, &bf16_panel, *from_bf16, SIZE, SIZE, SIZE)) return false;
    amx_configure();
    amx_sum_int8(*from_int8, start, *codes, int8_panels.half, SIZE, TILE, SIZE);
    amx_release();
    for (int m = 0; m < SIZE; m++)
        for (int n = 0; n < SIZE; n++) {
            float expected = 0;
            for (int k = 0; k < SIZE; k++) expected += a[m][k] * b[k][n];
            if (from_bf16[m][n] != expected || from_int8[m][n] != start[n] + expected) return false;
        }
    return true;
}
