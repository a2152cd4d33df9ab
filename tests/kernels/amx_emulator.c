/* AMX for a processor that lacks it. There each tile instruction raises SIGILL; this handler decodes
 * it, does what Intel's manual says, and steps over it. All other instructions run for real.
 *
 * Where the hardware would fault, the process dies of the same signal (#UD is SIGILL, #GP is SIGSEGV)
 * after a line on standard error. Timing and the kernel's permission are not modelled.
 */
#define _GNU_SOURCE
#include <immintrin.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

enum { TILES = 8, MAX_ROWS = 16, MAX_BYTES = 64 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} Config;

typedef union {
    uint8_t byte[MAX_BYTES];
    uint16_t bf16[MAX_BYTES / 2];
    uint32_t integer[MAX_BYTES / 4];
    float real[MAX_BYTES / 4];
} Row;

typedef struct {
    int length, prefix, opcode, reg, rm, vvvv;
    bool is_memory, has_sib;
    uint8_t *base;   /* With the displacement. */
    int64_t index;   /* Times the scale. A tile load or store takes it as the stride. */
} Instruction;

static _Thread_local Config config;
static _Thread_local Row tiles[TILES][MAX_ROWS];
static atomic_long products, configurations;

long emulated_products(void) { return products; }
long emulated_configurations(void) { return configurations; }
bool tiles_are_configured(void) { return config.palette != 0; }

static void fault_if(bool broken, int signal_number, const char *why) {
    if (!broken) return;
    fprintf(stderr, "AMX emulator: %s\n", why);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static Instruction decode(const greg_t *registers) {
    static const int by_number[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                      REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const uint8_t *code = (const uint8_t *)registers[REG_RIP];
    /* A three-byte VEX prefix for map 0F38, with W = 0 and L = 0. It stores R, X, B and vvvv inverted. */
    fault_if(code[0] != 0xC4 || (code[1] & 0x1F) != 2 || code[2] & 0x84, SIGILL, "not a tile instruction");
    int r = code[1] & 0x80 ? 0 : 8, x = code[1] & 0x40 ? 0 : 8, b = code[1] & 0x20 ? 0 : 8;
    int mod = code[4] >> 6, base = code[4] & 7;
    Instruction found = {
        .length = 5, .prefix = code[2] & 3, .vvvv = ~code[2] >> 3 & 15, .opcode = code[3],
        .reg = r | (code[4] >> 3 & 7), .rm = b | base, .is_memory = mod != 3, .has_sib = mod != 3 && base == 4,
    };
    if (!found.is_memory) return found;

    if (found.has_sib) {
        int sib = code[found.length++], index = x | (sib >> 3 & 7);
        if (index != 4) found.index = registers[by_number[index]] * (1 << (sib >> 6));
        base = sib & 7;
    }
    bool has_base = mod != 0 || base != 5;
    int32_t displacement = 0;
    if (mod == 1) displacement = (int8_t)code[found.length++];
    if (mod == 2 || !has_base) {
        memcpy(&displacement, code + found.length, 4);
        found.length += 4;
    }
    greg_t origin = has_base ? registers[by_number[b | base]] : found.has_sib ? 0 : registers[REG_RIP] + found.length;
    found.base = (uint8_t *)(origin + displacement);
    return found;
}

static void release(void) {
    memset(&config, 0, sizeof config);
    memset(tiles, 0, sizeof tiles);
}

static void configure(const uint8_t *source) {
    release();
    configurations++;
    if (source[0] == 0) return;
    memcpy(&config, source, sizeof config);
    fault_if(config.palette > 1, SIGSEGV, "no such palette");
    for (int i = 0; i < 14; i++) fault_if(config.reserved[i], SIGSEGV, "a reserved byte is set");
    for (int tile = 0; tile < 16; tile++) {
        int rows = config.rows[tile], bytes = config.bytes[tile];
        fault_if(tile >= TILES && (rows || bytes), SIGSEGV, "a reserved byte is set");
        fault_if(rows > MAX_ROWS || bytes > MAX_BYTES, SIGSEGV, "a tile is too large");
        fault_if((rows == 0) != (bytes == 0), SIGSEGV, "a tile has only one of its sizes");
    }
}

static void require_configured(int tile) {
    fault_if(tile >= TILES || config.rows[tile] == 0, SIGILL, "a tile is not configured");
}

static void require_whole_words(int tile) {
    require_configured(tile);
    fault_if(config.bytes[tile] % 4, SIGILL, "a tile's rows are not whole words");
}

static void move(Instruction op, bool is_store) {
    int tile = op.reg;
    require_whole_words(tile);
    fault_if(config.start_row >= config.rows[tile], SIGILL, "the start row is past the tile");
    for (int row = config.start_row; row < config.rows[tile]; row++) {
        uint8_t *memory = op.base + row * op.index;
        if (is_store) memcpy(memory, &tiles[tile][row], config.bytes[tile]);
        else memcpy(&tiles[tile][row], memory, config.bytes[tile]);
    }
}

static float widen(uint16_t bf16) {
    union { uint32_t bits; float real; } value = {(uint32_t)bf16 << 16};
    return value.real;
}

/* Even and odd k have a sum each, by fused multiply-add. Their total is then added to C. */
static void add_bf16_row(Row *c, const Row *a, const Row *b, int depth, int columns) {
    float even[16] = {0}, odd[16] = {0};
    for (int k = 0; k < depth; k++)
        for (int n = 0; n < 16; n++) {
            even[n] = fmaf(widen(a->bf16[2 * k]), widen(b[k].bf16[2 * n]), even[n]);
            odd[n] = fmaf(widen(a->bf16[2 * k + 1]), widen(b[k].bf16[2 * n + 1]), odd[n]);
        }
    for (int n = 0; n < columns; n++) c->real[n] += even[n] + odd[n];
}

/* The prefix's high bit makes A signed, and its low bit B. Sums wrap. */
static void add_int8_row(Row *c, const Row *a, const Row *b, int depth, int columns, int prefix) {
    for (int k = 0; k < 4 * depth; k++) {
        int left = prefix & 2 ? (int8_t)a->byte[k] : a->byte[k];
        for (int n = 0; n < columns; n++) {
            uint8_t right = b[k / 4].byte[4 * n + k % 4];
            c->integer[n] += left * (prefix & 1 ? (int8_t)right : right);
        }
    }
}

static void multiply(Instruction op) {
    int c = op.reg, a = op.rm, b = op.vvvv;
    require_whole_words(c);
    require_whole_words(a);
    require_whole_words(b);
    fault_if(c == a || c == b || a == b, SIGILL, "a product names one tile twice");
    fault_if(config.rows[c] != config.rows[a] || config.bytes[c] != config.bytes[b] ||
             config.bytes[a] / 4 != config.rows[b], SIGILL, "the shapes of a product do not match");
    for (int m = 0; m < config.rows[c]; m++) {
        int depth = config.rows[b], columns = config.bytes[c] / 4;
        if (op.opcode == 0x5C) add_bf16_row(&tiles[c][m], &tiles[a][m], tiles[b], depth, columns);
        else add_int8_row(&tiles[c][m], &tiles[a][m], tiles[b], depth, columns, op.prefix);
    }
    products++;
}

static void execute(Instruction op) {
    bool is_control = op.opcode == 0x49 && op.vvvv == 0;
    if (is_control && op.prefix == NO_PREFIX && op.reg == 0 && op.is_memory) {
        configure(op.base + op.index);  /* LDTILECFG */
        return;
    }
    if (is_control && op.prefix == NO_PREFIX && op.reg == 0 && op.rm == 0) {
        release();  /* TILERELEASE */
    } else if (is_control && op.prefix == PREFIX_F2 && !op.is_memory && op.rm == 0) {
        require_configured(op.reg);  /* TILEZERO */
        memset(tiles[op.reg], 0, sizeof tiles[op.reg]);
    } else if (op.opcode == 0x4B && op.vvvv == 0 && op.prefix != NO_PREFIX && op.has_sib) {
        move(op, op.prefix == PREFIX_F3);  /* TILESTORED, TILELOADD, TILELOADDT1 */
    } else if (!op.is_memory && (op.opcode == 0x5E || (op.opcode == 0x5C && op.prefix == PREFIX_F3))) {
        multiply(op);  /* TDPB[SU][SU]D, TDPBF16PS */
    } else {
        fault_if(true, SIGILL, "not a tile instruction that is emulated");
    }
    config.start_row = 0;
}

static void on_illegal_instruction(int signal_number, siginfo_t *info, void *context) {
    (void)signal_number, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    /* Tiles round to nearest even and treat denormals as zero. Returning restores the caller's mode. */
    _mm_setcsr(_MM_MASK_MASK | _MM_ROUND_NEAREST | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    Instruction op = decode(registers);
    execute(op);
    registers[REG_RIP] += op.length;
}

/* Also runs on loading, so that LD_PRELOAD carries the emulator into a child process. */
__attribute__((constructor)) void install(void) {
    struct sigaction action = {.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGILL, &action, NULL);
}
