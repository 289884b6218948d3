// out = rows x matrix + bias, a tile of some rows by one panel at a time. `out` has room for whole panels.
#pragma once
#include <type_traits>

#include "matrix.h"
#include "tiles.h"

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
template <int MOST = REGISTER_ROWS, class Tile>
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
                if (KIND == Kind::BFLOAT)
                    sum = (Ints)pair_dot((Floats)sum, own[half], four);
                else if (!NARROW)
                    sum = KIND == Kind::SIGNED_BYTE ? dot(sum, four, own[half]) : dot(sum, own[half], four);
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

// For bfloat16, and for bytes where the row and the output have one scale each: a single sum runs over all inputs.
template <Kind KIND>
INLINE Floats whole_result(Ints sum, float row_scale, const Matrix& matrix, int output) {
    const Floats bias = load(matrix.bias + output);
    if (KIND == Kind::BFLOAT) return multiply_add((Floats)sum, all(row_scale), bias);
    return multiply_add(to_floats(sum), load(matrix.scales + output) * row_scale, bias);
}

INLINE int32_t whole_start(const Rounded& x, int row) {
    int32_t start = 0;
    for (int block = 0; block < x.count; block++) start += (&x.block(row, 0))[block * TILE_ROWS].start;
    return start;
}

template <Kind KIND, int ROWS>
void whole_tile(const Rounded& x, int first, const Matrix& matrix, int panel, const uint8_t* weights, View out,
                Finish finish) {
    const int8_t* rows = x.bytes(first, 0);
    Ints sums[ROWS][2] = {};
    Floats tile[ROWS][2];
    for (int block = 0, count = x.count; block < count; block++)
        add_block<KIND, false>(sums, rows + block * TILE_ROWS * BLOCK, weights + block * BLOCK * PANEL);
    UNROLL for (int row = 0; row < ROWS; row++) {
        const int32_t start = KIND == Kind::BFLOAT ? 0 : whole_start(x, first + row);
        UNROLL for (int half = 0; half < 2; half++) tile[row][half] = whole_result<KIND>(
            sums[row][half] + start, x.block(first + row, 0).scale, matrix, panel * PANEL + half * LANES);
    }
    write_tile(tile, out, finish);
}

// Otherwise each block's sum is scaled as it is added. An output's one scale can wait for the end.
template <bool GROUPED>
INLINE Floats with_block(Floats so_far, Ints sum, float row_scale, const float* group_scales) {
    return multiply_add(to_floats(sum), GROUPED ? load(group_scales) * row_scale : all(row_scale), so_far);
}
template <bool GROUPED>
INLINE Floats blocks_result(Floats total, const Matrix& matrix, int output) {
    const Floats bias = load(matrix.bias + output);
    return GROUPED ? total + bias : multiply_add(total, load(matrix.scales + output), bias);
}

template <Kind KIND, bool GROUPED, int ROWS>
void block_tile(const Rounded& x, int first, const Matrix& matrix, int panel, const uint8_t* weights, View out,
                Finish finish) {
    constexpr int block_bytes = BLOCK * PANEL / (KIND == Kind::NIBBLE ? 2 : 1);
    const int count = x.count;
    const int8_t* rows = x.bytes(first, 0);
    const Block *blocks = &x.block(first, 0), *joined = blocks - first % TILE_ROWS;
    const float *scales = &matrix.scale(panel * PANEL, 0), *reach = &matrix.reach[panel * count];
    Floats tile[ROWS][2];
    UNROLL for (int row = 0; row < ROWS; row++) tile[row][0] = tile[row][1] = Floats{};
    for (int block = 0; block < count; block++) {
        if (ROWS > 4) keep_in_memory(tile);
        if (KIND == Kind::SIGNED_BYTE && joined[block * TILE_ROWS].reach < 0) continue;  // see `softmax_to_bytes`
        const bool narrow = KIND == Kind::BYTE && joined[block * TILE_ROWS].reach * reach[block] <= NARROW_LIMIT;
        const Block* own = blocks + block * TILE_ROWS;
        sum_block<KIND, ROWS>(rows + block * TILE_ROWS * BLOCK, own, weights + block * block_bytes, narrow,
                              [&](int row, int half, Ints sum) {
                                  const float* group = scales + GROUPED * (block * PANEL + half * LANES);
                                  tile[row][half] = with_block<GROUPED>(tile[row][half], sum, own[row].scale, group);
                              });
    }
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++) tile[row][half] =
        blocks_result<GROUPED>(tile[row][half], matrix, panel * PANEL + half * LANES);
    write_tile(tile, out, finish);
}

#if AMX
// Two tiles of rows by one panel. Tiles 0 to 3 are the sums, 4 and 5 the rows, and 6 and 7 the panel's halves.
constexpr int AMX_ROWS = 2 * TILE_ROWS;
using AmxSums = Ints[AMX_ROWS][2];

// The next panel is fetched a little with each block, while the arithmetic hides the wait.
struct Fetching {
    uintptr_t next;
    int lines;  // for each block
    INLINE void step() {
        for (int line = 0; line < lines; line++, next += 64) __builtin_prefetch((const void*)next, 0, 2);
    }
};

template <bool BFLOAT>
INLINE void amx_sum(const Rounded& x, int first, const uint8_t* weights, int begin, int end, Fetching& fetching) {
    const bool both = first + TILE_ROWS < x.rows;
    clear_tile<0>(), clear_tile<1>(), clear_tile<2>(), clear_tile<3>();
    for (int block = begin; block < end; block++) {
        load_tile<4>(x.bytes(first, block), BLOCK);
        load_tile<6>(weights + block * BLOCK * PANEL, 4 * PANEL);
        multiply_tiles<BFLOAT, 0, 4, 6>();
        load_tile<7>(weights + block * BLOCK * PANEL + sizeof(Ints), 4 * PANEL);
        multiply_tiles<BFLOAT, 1, 4, 7>();
        if (both) {
            load_tile<5>(x.bytes(first + TILE_ROWS, block), BLOCK);
            multiply_tiles<BFLOAT, 2, 5, 6>();
            multiply_tiles<BFLOAT, 3, 5, 7>();
        }
        fetching.step();
    }
}

INLINE void amx_store(AmxSums& sums, int rows) {
    store_tile<0>(&sums[0][0], sizeof sums[0]), store_tile<1>(&sums[0][1], sizeof sums[0]);
    if (rows <= TILE_ROWS) return;
    store_tile<2>(&sums[TILE_ROWS][0], sizeof sums[0]), store_tile<3>(&sums[TILE_ROWS][1], sizeof sums[0]);
}

template <Kind KIND>
void amx_whole(const Rounded& x, int first, const Matrix& matrix, int panel, const uint8_t* weights, View out,
               Finish finish, const int32_t* starts, Fetching& fetching) {
    const int rows = std::min(AMX_ROWS, x.rows - first);
    alignas(64) AmxSums sums;
    amx_sum<KIND == Kind::BFLOAT>(x, first, weights, 0, x.count, fetching);
    amx_store(sums, rows);
    for (int row = 0; row < rows; row++) {
        Floats result[1][2];
        UNROLL for (int half = 0; half < 2; half++) result[0][half] = whole_result<KIND>(
            sums[row][half] + starts[first + row], x.block(first + row, 0).scale, matrix, panel * PANEL + half * LANES);
        write_tile(result, out.at(row), finish);
    }
}

// A block's sums are scaled while the tiles work on the next.
template <bool GROUPED>
void amx_blocks(const Rounded& x, int first, const Matrix& matrix, int panel, const uint8_t* weights, View out,
                Finish finish, const int32_t*, Fetching& fetching) {
    const int rows = std::min(AMX_ROWS, x.rows - first);
    alignas(64) AmxSums sums;
    Floats totals[AMX_ROWS][1][2] = {};
    amx_sum<false>(x, first, weights, 0, 1, fetching);
    for (int block = 0; block < x.count; block++) {
        amx_store(sums, rows);
        if (block + 1 < x.count) amx_sum<false>(x, first, weights, block + 1, block + 2, fetching);
        const float* scales = &matrix.scale(panel * PANEL, GROUPED ? block : 0);
        for (int row = 0; row < rows; row++) {
            const Block& own = x.block(first + row, block);
            UNROLL for (int half = 0; half < 2; half++) totals[row][0][half] =
                with_block<GROUPED>(totals[row][0][half], sums[row][half] + own.start, own.scale, scales + half * LANES);
        }
    }
    for (int row = 0; row < rows; row++) {
        UNROLL for (int half = 0; half < 2; half++) totals[row][0][half] =
            blocks_result<GROUPED>(totals[row][0][half], matrix, panel * PANEL + half * LANES);
        write_tile(totals[row], out.at(row), finish);
    }
}
#endif

// Integers give the same sums in AMX's tiles as in vectors, and a few rows are bound by memory in either.
// bfloat16 always takes the tiles, which add in an order of their own.
INLINE bool takes_amx(const Rounded& x, const Matrix& matrix) {
    return AMX && (matrix.kind == Kind::BFLOAT || (matrix.kind != Kind::SIGNED_BYTE && x.rows > REGISTER_ROWS));
}

template <int ROWS>
INLINE auto tile_for(Kind kind, bool whole, bool grouped) {
    if (kind == Kind::BFLOAT) return whole_tile<Kind::BFLOAT, ROWS>;
    if (kind == Kind::SIGNED_BYTE) return block_tile<Kind::SIGNED_BYTE, false, ROWS>;
    if (kind == Kind::NIBBLE) return grouped ? block_tile<Kind::NIBBLE, true, ROWS> : block_tile<Kind::NIBBLE, false, ROWS>;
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
        const int lines = divide_up(int(matrix.panel_bytes() / 64), x.count * divide_up(x.rows, AMX_ROWS));
        TilesInUse in_use;
        for (int panel = begin; panel < end; panel++) {
            const uint8_t* weights = weights_of(panel);
            Fetching fetching{uintptr_t(matrix.panel(panel + 1)), lines};
            for (int first = 0; first < x.rows; first += AMX_ROWS)
                tile(x, first, matrix, panel, weights, out.at(first, panel * PANEL), finish, starts, fetching);
        }
        return;
    }
#endif
    for (int panel = begin; panel < end; panel++) {
        const uint8_t* weights = weights_of(panel);
        for_tiles(0, x.rows, [&](int first, auto rows) {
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
