// A product of some rounded rows by one panel, in AMX's tiles.
#pragma once
#include "tiles.h"
#include "vector_product.h"

#if AMX
// Two tiles of rows by one panel. Tiles 0 to 3 are the sums, 4 and 5 the rows, and 6 and 7 the panel's halves.
constexpr int AMX_ROWS = 2 * TILE_ROWS;
using AmxSums = Ints[AMX_ROWS][2];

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
            UNROLL for (int half = 0; half < 2; half++) totals[row][0][half] = with_block<GROUPED>(
                totals[row][0][half], sums[row][half] + own.start, own.scale, scales + half * LANES);
        }
    }
    for (int row = 0; row < rows; row++) {
        UNROLL for (int half = 0; half < 2; half++) totals[row][0][half] =
            blocks_result<GROUPED>(totals[row][0][half], matrix, panel * PANEL + half * LANES);
        write_tile(totals[row], out.at(row), finish);
    }
}
#endif
