// A product of some rounded rows by one panel, in vector registers, and how its sums become results.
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
template <int MOST = REGISTER_ROWS, class Tile>
INLINE void for_tiles(int row, int end, Tile tile) {
    for (; row + MOST <= end; row += MOST) tile(row, std::integral_constant<int, MOST>());
    if constexpr (MOST > 1)
        if (row < end) for_tiles<(MOST > 6 ? 6 : MOST - 1)>(row, end, tile);
}

// A product of few rows is bound by memory, and the CPU's own prefetching stops at each page.
template <int BYTES>
INLINE void fetch_ahead(const uint8_t* weights) {
    constexpr int AHEAD = LANES == 16 ? 2048 : 768;  // bytes; Zen 3 reads faster with the shorter
    UNROLL for (int line = 0; line < BYTES; line += 64)
        __builtin_prefetch((const void*)(uintptr_t(weights) + AHEAD + line));
}

// For many rows, the next panel is fetched in steps, while the arithmetic hides the wait.
struct Fetching {
    uintptr_t next;
    int lines;  // in a step
    Fetching(const Matrix& matrix, int panel, int steps)
        : next(uintptr_t(matrix.panel(panel + 1))), lines(divide_up(int(matrix.panel_bytes() / 64), steps)) {}
    INLINE void step() {
        for (int line = 0; line < lines; line++, next += 64) __builtin_prefetch((const void*)next, 0, 2);
    }
};

// Adds the products of one block to `sums`.
template <Kind KIND, bool NARROW, int ROWS>
INLINE void add_block(Ints (&sums)[ROWS][2], const int8_t* rows, const uint8_t* weights) {
    constexpr int step = (KIND == Kind::NIBBLE ? 1 : 2) * sizeof(Ints);
    auto add_four = [&](int at) __attribute__((always_inline)) {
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
        weights += step;
    };
    for (int at = 0; at < BLOCK; at += 8) add_four(at), add_four(at + 4);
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
