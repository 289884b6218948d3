// out = rows x matrix + bias, a tile of some rows by one panel at a time. `out` has room for whole panels.
#pragma once
#include <type_traits>

#include "matrix.h"

// What becomes of a product as it is written
enum class Finish { STORE, ADD, GELU };

// erfc as in Abramowitz and Stegun, 7.1.26, which is within 1.5e-7
INLINE Floats gelu(Floats x) {
    constexpr float terms[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    Floats size = magnitude(x), t = 1.f / multiply_add(size, all(0.3275911f * 0.70710678f), all(1.f)),
           sum = all(terms[0] / 2);
    UNROLL for (int term = 1; term < 5; term++) sum = multiply_add(sum, t, all(terms[term] / 2));
    return larger(all(0.f), x) - size * t * sum * exp2(x * x * (-LOG2_E / 2));
}

template <int ROWS>
INLINE void write_tile(Floats (&tile)[ROWS][2], View out, Finish finish) {
    if (finish == Finish::GELU)
        for (auto& row : tile) {
            row[0] = gelu(row[0]);
            row[1] = gelu(row[1]);
        }
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) {
        float* to = out[row] + half * LANES;
        store(to, finish == Finish::ADD ? tile[row][half] + load(to) : tile[row][half]);
    }
}

// Calls `tile(first row, rows as a constant)` until the rows are covered.
template <int MOST = TILE_ROWS, class Tile>
INLINE void for_tiles(int row, int end, Tile tile) {
    for (; row + MOST <= end; row += MOST) tile(row, std::integral_constant<int, MOST>());
    if constexpr (MOST > 1)
        if (row < end) for_tiles<(MOST > 6 ? 6 : MOST - 1)>(row, end, tile);
}

// A product of few rows is bound by memory, and the CPU's own prefetching stops at each page.
template <int BYTES>
INLINE void fetch_ahead(const uint8_t* weights) {
    constexpr int AHEAD = 2048;  // bytes
    UNROLL for (int line = 0; line < BYTES; line += 64)
        __builtin_prefetch((const void*)(uintptr_t(weights) + AHEAD + line));
}

// Adds the products of one block to `sums`.
template <Kind KIND, bool NARROW, int ROWS>
INLINE void add_block(Ints (&sums)[ROWS][2], const int8_t* rows, const uint8_t* weights) {
    constexpr int step = (KIND == Kind::NIBBLE ? 1 : 2) * sizeof(Ints);
    _Pragma("GCC unroll 4") for (int at = 0; at < BLOCK; at += 4, weights += step) {
        if (ROWS <= 4) fetch_ahead<step>(weights);
        Ints own[2] = {load<Ints>(weights), load<Ints>(weights + step - sizeof(Ints))};
        if (KIND == Kind::NIBBLE) {
            own[0] &= 0x0f0f0f0f;
            own[1] = own[1] >> 4 & 0x0f0f0f0f;
        }
        UNROLL for (int row = 0; row < ROWS; row++) {
            Ints four = all(load<int32_t>(rows + row * BLOCK + at));
            UNROLL for (int half = 0; half < 2; half++) {
                Ints& sum = sums[row][half];
#if NARROW_SUMS
                if (NARROW) sum = narrow_dot(sum, own[half], four);
#endif
                if (!NARROW) sum = KIND == Kind::SIGNED_BYTE ? dot(sum, four, own[half]) : dot(sum, own[half], four);
            }
        }
    }
}

// Calls `take(row, half, sums)` with the exact integer sums of one block. `blocks` is the first row's.
template <Kind KIND, int ROWS, class Take>
INLINE void sum_block(const int8_t* rows, const Block* blocks, const uint8_t* weights, [[maybe_unused]] bool narrow,
                      Take take) {
    Ints sums[ROWS][2];
#if NARROW_SUMS
    if (KIND == Kind::NIBBLE || (KIND == Kind::BYTE && narrow)) {
        UNROLL for (int row = 0; row < ROWS; row++) sums[row][0] = sums[row][1] = all(blocks[row].narrow_start);
        add_block<KIND, true>(sums, rows, weights);
        UNROLL for (int row = 0; row < ROWS; row++) {
            take(row, 0, widen(sums[row][0]));
            take(row, 1, widen(sums[row][1]));
        }
        return;
    }
#endif
    UNROLL for (int row = 0; row < ROWS; row++) sums[row][0] = sums[row][1] = all(blocks[row].start);
    add_block<KIND, false>(sums, rows, weights);
    UNROLL for (int row = 0; row < ROWS; row++) {
        take(row, 0, sums[row][0]);
        take(row, 1, sums[row][1]);
    }
}

// `WHOLE`: the row and the output have one scale each, so that their sum is a single integer.
template <Kind KIND, bool WHOLE, int ROWS>
void integer_tile(const Rounded& x, int first, const Matrix& matrix, int panel, const uint8_t* weights, View out,
                  Finish finish) {
    constexpr int block_bytes = BLOCK * PANEL / (KIND == Kind::NIBBLE ? 2 : 1);
    const int count = x.count, scale_step = matrix.grouped ? PANEL : 0;
    const int8_t* rows = x.bytes(first, 0);
    const Block *blocks = &x.block(first, 0), *joined = blocks - first % TILE_ROWS;
    const float *scales = &matrix.scale(panel * PANEL, 0), *reach = &matrix.reach[panel * count];
    const float* bias = matrix.bias + panel * PANEL;
    Floats tile[ROWS][2];
    Ints sums[ROWS][2];
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) {
        if (WHOLE)
            sums[row][half] = Ints{};
        else
            tile[row][half] = load(bias + half * LANES);
    }
    for (int block = 0; block < count; block++) {
        const int8_t* own = rows + block * TILE_ROWS * BLOCK;
        const uint8_t* theirs = weights + block * block_bytes;
        if (WHOLE && !NARROW_SUMS) {
            add_block<KIND, false>(sums, own, theirs);
            continue;
        }
        if (ROWS > 4) keep_in_memory(WHOLE ? (void*)sums : tile);
        if (KIND == Kind::SIGNED_BYTE && joined[block * TILE_ROWS].reach < 0) continue;  // see `soften`
        const bool narrow = KIND == Kind::BYTE && joined[block * TILE_ROWS].reach * reach[block] <= NARROW_LIMIT;
        sum_block<KIND, ROWS>(own, blocks + block * TILE_ROWS, theirs, narrow, [&](int row, int half, Ints more) {
            if (WHOLE) return void(sums[row][half] += more);
            Floats scale = load(scales + block * scale_step + half * LANES) * blocks[block * TILE_ROWS + row].scale;
            tile[row][half] = multiply_add(to_floats(more), scale, tile[row][half]);
        });
    }
    UNROLL for (int row = 0; row < ROWS * WHOLE; row++) {
        int32_t start = 0;
        for (int block = 0; block < count * !NARROW_SUMS; block++) start += blocks[block * TILE_ROWS + row].start;
        UNROLL for (int half = 0; half < 2; half++) {
            Floats scale = load(scales + half * LANES) * blocks[row].scale;
            tile[row][half] = multiply_add(to_floats(sums[row][half] + start), scale, load(bias + half * LANES));
        }
    }
    write_tile(tile, out, finish);
}

// Panels from `begin` to `end`
inline void multiply(const Rounded& x, const Matrix& matrix, int begin, int end, View out, Finish finish) {
    const bool whole = matrix.kind == Kind::BYTE && x.row_scale && !matrix.grouped;
    // For many rows, nibbles are spread into bytes once. Their sums are the same.
    bool spread = matrix.kind == Kind::NIBBLE && x.rows > 2 * TILE_ROWS;
    Buffer<uint8_t> bytes(spread ? 2 * matrix.panel_bytes() : 0);
    for (int panel = begin; panel < end; panel++) {
        const uint8_t* weights = matrix.panel(panel);
        for (size_t at = 0; spread && at < matrix.panel_bytes(); at += sizeof(Ints)) {
            store(bytes + 2 * at, load<Ints>(weights + at) & 0x0f0f0f0f);
            store(bytes + 2 * at + sizeof(Ints), load<Ints>(weights + at) >> 4 & 0x0f0f0f0f);
        }
        for_tiles(0, x.rows, [&](int first, auto rows) {
            auto tile = matrix.kind == Kind::SIGNED_BYTE      ? integer_tile<Kind::SIGNED_BYTE, false, rows>
                        : whole                               ? integer_tile<Kind::BYTE, true, rows>
                        : matrix.kind == Kind::BYTE || spread ? integer_tile<Kind::BYTE, false, rows>
                                                              : integer_tile<Kind::NIBBLE, false, rows>;
            tile(x, first, matrix, panel, spread ? bytes : weights, out.at(first, panel * PANEL), finish);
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
