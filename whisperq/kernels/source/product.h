// out = rows x matrix + bias, a tile of some rows by one panel at a time. `out` has room for whole panels.
#pragma once
#include "amx_product.h"
#include "vector_product.h"

// Integers give the same sums in AMX's tiles as in vectors, and a few rows are bound by memory in either.
// bfloat16 always takes the tiles, which add in an order of their own.
INLINE bool takes_amx(const Rounded& x, const Matrix& matrix) {
    return AMX && (matrix.kind == Kind::BFLOAT || (matrix.kind != Kind::SIGNED_BYTE && x.rows > REGISTER_ROWS));
}

template <int ROWS>
INLINE auto tile_for(Kind kind, bool whole, bool grouped) {
    if (kind == Kind::BFLOAT) return whole_tile<Kind::BFLOAT, ROWS>;
    if (kind == Kind::SIGNED_BYTE) return block_tile<Kind::SIGNED_BYTE, false, ROWS>;
    if (kind == Kind::NIBBLE)
        return grouped ? block_tile<Kind::NIBBLE, true, ROWS> : block_tile<Kind::NIBBLE, false, ROWS>;
    if (whole && !NARROW_SUMS) return whole_tile<Kind::BYTE, ROWS>;
    return grouped ? block_tile<Kind::BYTE, true, ROWS> : block_tile<Kind::BYTE, false, ROWS>;
}

// Panels from `begin` to `end`
inline void multiply(const Rounded& x, const Matrix& matrix, int begin, int end, View out, Finish finish) {
    const bool whole = matrix.kind == Kind::BYTE && x.row_scale && !matrix.grouped;
    // For many rows, nibbles are spread into bytes once. Their sums are the same.
    const bool spread = matrix.kind == Kind::NIBBLE && (x.rows > 2 * TILE_ROWS || takes_amx(x, matrix));
    Buffer<uint8_t> bytes(spread ? 2 * matrix.panel_bytes() : 0);
    auto weights_of = [&](int panel) -> const uint8_t* {
        const uint8_t* stored = matrix.panel(panel);
        for (size_t at = 0, size = spread * matrix.panel_bytes(); at < size; at += sizeof(Ints)) {
            store(bytes + 2 * at, load<Ints>(stored + at) & 0x0f0f0f0f);
            store(bytes + 2 * at + sizeof(Ints), load<Ints>(stored + at) >> 4 & 0x0f0f0f0f);
        }
        return spread ? bytes : stored;
    };
#if AMX
    if (takes_amx(x, matrix)) {
        const auto tile = matrix.kind == Kind::BFLOAT ? amx_whole<Kind::BFLOAT>
                          : whole                     ? amx_whole<Kind::BYTE>
                          : matrix.grouped            ? amx_blocks<true>
                                                      : amx_blocks<false>;
        Buffer<int32_t> starts(x.rows);
        for (int row = 0; row < x.rows; row++) starts[row] = whole ? whole_start(x, row) : 0;
        TilesInUse in_use;
        for (int panel = begin; panel < end; panel++) {
            const uint8_t* weights = weights_of(panel);
            Fetching fetching(matrix, panel, x.count * divide_up(x.rows, AMX_ROWS));
            for (int first = 0; first < x.rows; first += AMX_ROWS)
                tile(x, first, matrix, panel, weights, out.at(first, panel * PANEL), finish, starts, fetching);
        }
        return;
    }
#endif
    for (int panel = begin; panel < end; panel++) {
        const uint8_t* weights = weights_of(panel);
        Fetching fetching(matrix, panel, divide_up(x.rows, REGISTER_ROWS));
        for_tiles(0, x.rows, [&](int first, auto rows) {
            if (x.rows > 2 * REGISTER_ROWS) fetching.step();
            tile_for<rows>(spread ? Kind::BYTE : matrix.kind, whole, matrix.grouped)(
                x, first, matrix, panel, weights, out.at(first, panel * PANEL), finish);
        });
    }
}

// A deep product is cut into slabs of inputs. The sums start as `bias` in the first, and wait in `partial` between two.
struct Slab {
    const uint8_t* weights;
    int inputs;
    const float* bias;  // of the first slab only
    bool last;
};

template <Kind KIND, int ROWS>
void float_tile(View x, const Slab& slab, Floats (*partial)[2], View out, Finish finish) {
    constexpr int step = sizeof(Floats) / (KIND == Kind::HALF ? 2 : 1);
    Floats sums[ROWS][2], tile[ROWS][2];
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) sums[row][half] =
        slab.bias ? load(slab.bias + half * LANES) : partial[row][half];
    const uint8_t* weights = slab.weights;
    _Pragma("GCC unroll 4") for (int at = 0, inputs = slab.inputs; at < inputs; at++, weights += 2 * step) {
        if (ROWS <= 4) fetch_ahead<2 * step>(weights);
        Floats own[2];
        UNROLL for (int half = 0; half < 2; half++) own[half] =
            KIND == Kind::HALF ? load_halves(weights + half * step) : load(weights + half * step);
        UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) sums[row][half] =
            multiply_add(all(x[row][at]), own[half], sums[row][half]);
    }
    Floats(*to)[2] = slab.last ? tile : partial;
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) to[row][half] =
        sums[row][half];
    if (slab.last) write_tile(tile, out, finish);
}

inline void multiply(View x, int rows, const Matrix& matrix, int begin, int end, View out, Finish finish) {
    constexpr int SLAB = 4096 / PANEL;  // inputs whose weights stay in the first cache
    const bool halves = matrix.kind == Kind::HALF, widened = halves && rows > 2 * TILE_ROWS;
    const int depth = rows > TILE_ROWS ? SLAB : matrix.inputs;
    Buffer<Floats[2]> partial(rows);
    alignas(64) float wide[SLAB * PANEL];
    for (int panel = begin; panel < end; panel++) {
        for (int at = 0; at < matrix.inputs; at += depth) {
            const uint8_t* stored = matrix.panel(panel) + size_t(at) * PANEL * (halves ? 2 : 4);
            const Slab slab{widened ? (const uint8_t*)wide : stored, std::min(depth, matrix.inputs - at),
                            at ? nullptr : matrix.bias + panel * PANEL, at + depth >= matrix.inputs};
            for (int value = 0; widened && value < slab.inputs * PANEL; value += LANES)
                store(wide + value, load_halves(stored + 2 * value));
            for_tiles(0, rows, [&](int first, auto count) {
                // The next slab is fetched a little with each tile, while the arithmetic hides the wait.
                for (int line = first * 2; widened && line < std::min((first + count) * 2, SLAB * PANEL / 32); line++)
                    __builtin_prefetch((const void*)(uintptr_t(stored) + 2 * slab.inputs * PANEL + 64 * line), 0, 2);
                auto tile = halves && !widened ? float_tile<Kind::HALF, count> : float_tile<Kind::FLOAT, count>;
                tile(x.at(first, at), slab, partial + first, out.at(first, panel * PANEL), finish);
            });
        }
    }
}
