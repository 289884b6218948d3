// AMX: eight tiles of 16 rows of 64 bytes. With PLAIN_TILES, plain C++ does the same, so that any CPU tests their
// users.
#pragma once
#include "simd.h"

#if defined(__AMX_INT8__)
// In assembly, since GCC's intrinsics do not say which memory they touch, and take no constant for a tile's number

// The shapes belong to the thread, and another library may have set its own since the last call.
struct TilesInUse {
    TilesInUse() {
        struct alignas(64) {
            uint8_t palette = 1, unused[15] = {};
            uint16_t bytes[16] = {};
            uint8_t rows[16] = {};
        } shapes;
        for (int tile = 0; tile < 8; tile++) shapes.bytes[tile] = 64, shapes.rows[tile] = 16;
        asm volatile("ldtilecfg %0" : : "m"(shapes));
    }
    ~TilesInUse() { asm volatile("tilerelease"); }
};

template <int TILE>
INLINE void clear_tile() {
    asm volatile("tilezero %%tmm%c0" : : "i"(TILE));
}
template <int TILE>
INLINE void load_tile(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(TILE) : "memory");
}
template <int TILE>
INLINE void store_tile(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(TILE) : "memory");
}
// SUMS += ROWS x WEIGHTS: signed bytes by unsigned ones, or else bfloat16
template <bool BFLOAT, int SUMS, int ROWS, int WEIGHTS>
INLINE void multiply_tiles() {
    if (BFLOAT)
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(SUMS), "i"(ROWS), "i"(WEIGHTS));
    else
        asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(SUMS), "i"(ROWS), "i"(WEIGHTS));
}

#elif defined(PLAIN_TILES)
using PlainTile = Ints[16];
inline thread_local PlainTile* plain_tiles = nullptr;  // so a use without `TilesInUse` is a fault, as on the CPU

struct TilesInUse {
    PlainTile own[8];
    TilesInUse() { plain_tiles = own; }
    ~TilesInUse() { plain_tiles = nullptr; }
};

template <int TILE>
inline void clear_tile() {
    for (Ints& row : plain_tiles[TILE]) row = Ints{};
}
template <int TILE>
inline void load_tile(const void* from, int64_t stride) {
    for (int row = 0; row < 16; row++) plain_tiles[TILE][row] = load<Ints>((const char*)from + row * stride);
}
template <int TILE>
inline void store_tile(void* to, int64_t stride) {
    for (int row = 0; row < 16; row++) store((char*)to + row * stride, plain_tiles[TILE][row]);
}
template <bool BFLOAT, int SUMS, int ROWS, int WEIGHTS>
void multiply_tiles() {
    for (int row = 0; row < 16; row++)
        for (int at = 0; at < 16; at++) {
            Ints &sums = plain_tiles[SUMS][row], own = all(plain_tiles[ROWS][row][at]);
            const Ints weights = plain_tiles[WEIGHTS][at];
            sums = BFLOAT ? (Ints)pair_dot((Floats)sums, weights, own) : dot(sums, weights, own);
        }
}
#endif
