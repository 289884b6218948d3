// The two factors of a product: a matrix that is packed once, and rows that are rounded for it.
#pragma once
#include "memory.h"
#include "simd.h"

constexpr int PANEL = 2 * LANES;  // outputs that are stored, and computed, together
constexpr int BLOCK = 64;         // inputs that share a scale
constexpr int VECTORS = BLOCK / LANES;
constexpr int BFLOAT_BLOCK = BLOCK / 2;  // inputs, which take as many bytes as a block of integers

// Weights are stored unsigned, so that the term which takes their offset off again belongs to the row.
enum class Kind { FLOAT, HALF, BYTE, NIBBLE, BFLOAT, SIGNED_BYTE };

// Floats lie as [panel][input][PANEL], integers as [panel][input / 4][PANEL][4], and bfloat16 likewise in twos.
// Nibbles hold the panel's first vector in their low halves, and its second in their high ones.
struct Matrix {
    Kind kind = Kind::FLOAT;
    int outputs = 0, inputs = 0;
    bool grouped = false;    // a scale for each block, and not only for each output
    bool row_scale = false;  // the scheme gives a whole row of activations one scale
    Buffer<uint8_t> values;
    Buffer<float> scales;  // [panel][block or 1][PANEL]
    Buffer<float> bias;    // [panel][PANEL]
    Buffer<float> reach;   // [panel][block]: see `Block`

    Matrix() = default;
    Matrix(Kind kind, int outputs, int inputs, bool grouped = false, bool weights = false)
        : kind(kind),
          outputs(outputs),
          inputs(inputs),
          grouped(grouped),
          values(panels(), panel_bytes(), weights),
          scales(panels() * PANEL, groups()),
          bias(panels() * PANEL),
          reach(panels(), blocks()) {
        std::fill_n(&bias[0], panels() * PANEL, 0.f);
    }

    bool rounds_rows() const { return kind != Kind::FLOAT && kind != Kind::HALF; }
    int panels() const { return divide_up(outputs, PANEL); }
    int blocks() const { return kind == Kind::BFLOAT ? divide_up(inputs, BFLOAT_BLOCK) : inputs / BLOCK; }
    int groups() const { return grouped ? blocks() : 1; }
    int offset() const { return kind == Kind::NIBBLE ? 8 : 128; }
    size_t panel_bytes() const {
        if (rounds_rows()) return size_t(blocks()) * BLOCK * PANEL / (kind == Kind::NIBBLE ? 2 : 1);
        return size_t(inputs) * PANEL * (kind == Kind::HALF ? 2 : 4);
    }
    uint8_t* panel(int index) const { return values + index * panel_bytes(); }
    float& scale(int output, int group) const {
        return scales[(output / PANEL * groups() + group) * PANEL + output % PANEL];
    }
};

// A narrow sum takes two of every four inputs of a block. By Cauchy and Schwarz it is at most the length of those 32
// activations times the length of their weights. `reach` is the larger of a block's two such squared lengths. Where the
// product of two reaches is small enough, the sum ends within 16 bits, and so is exact however often it wrapped.
struct Block {
    float scale;
    float reach;
    int32_t start;         // of a sum: it cancels the weights' offset
    int32_t narrow_start;  // the same, for each of the two narrow sums
};
constexpr float NARROW_LIMIT = 32760.f * 32760.f;

INLINE float reach_of(Floats squares) {
    Quad sums = quad_sums(squares);
    return larger(sums[0] + sums[1], sums[2] + sums[3]);
}

// The rows lie as [tile][block][row of the tile], which is the order in which a product reads them.
struct Rounded {
    int rows, count;         // `count` of the blocks in a row
    bool row_scale = false;  // all blocks of a row have the same
    Buffer<int8_t> values;
    Buffer<Block> blocks;

    Rounded(int rows, int columns)
        : rows(rows),
          count(columns / BLOCK),
          values(round_up(rows, TILE_ROWS), columns),
          blocks(round_up(rows, TILE_ROWS), count) {}
    size_t place(int row, int block) const {
        return (size_t(row / TILE_ROWS) * count + block) * TILE_ROWS + row % TILE_ROWS;
    }
    int8_t* bytes(int row, int block) const { return values + place(row, block) * BLOCK; }
    Block& block(int row, int block) const { return blocks[place(row, block)]; }

    // A tile's first row then has the largest reach of all its rows.
    void join_reaches() {
        for (int first = 0; first < rows; first += TILE_ROWS)
            for (int at = 0; at < count; at++) {
                Block* tile = &block(first, at);
                for (int row = 1; row < std::min(TILE_ROWS, rows - first); row++)
                    tile->reach = larger(tile[row].reach, tile->reach);
            }
    }
};

INLINE float largest_magnitude(const float* x, int count) {
    Floats peaks[4] = {};
    for (int at = 0; at < count; at += 4 * LANES)
        UNROLL for (int part = 0; part < 4; part++) peaks[part] =
            larger(magnitude(load(x + at + part * LANES)), peaks[part]);
    return peak(larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
}

// At this length nearly every block of activations takes narrow sums. With no bound, the encoder is a fifth slower.
constexpr float ROW_LENGTH = 90;
constexpr float TINY = 1e-20f;  // the scale of a row of zeros

// The smallest scale at which a block is within `limit` and, where sums are narrow, its reach within `length` squared
INLINE float bounded_scale(const float* x, float limit, float length) {
    float scale = larger(largest_magnitude(x, BLOCK) / limit, TINY);
    if (!NARROW_SUMS) return scale;
    Floats squares = {};
    UNROLL for (int at = 0; at < BLOCK; at += LANES) squares = multiply_add(load(x + at), load(x + at), squares);
    return larger(std::sqrt(reach_of(squares)) / length, scale);
}

// One block, in steps of `scale` and from -limit to limit
INLINE Block round_block(const float* x, float scale, float limit, int offset, void* to) {
    Floats inverse = all(1 / scale), sums = {}, squares = {};
    Ints whole[VECTORS];
    UNROLL for (int at = 0; at < VECTORS; at++) {
        Floats value = nearest(smaller(larger(load(x + at * LANES) * inverse, all(-limit)), all(limit)));
        sums += value;
        squares = multiply_add(value, value, squares);
        whole[at] = __builtin_convertvector(value, Ints);
    }
    UNROLL for (int at = 0; at < VECTORS; at += 4) store_bytes((char*)to + at * LANES, whole + at);
    Quad parts = quad_sums(sums);
    int32_t first = int32_t(parts[0] + parts[1]), second = int32_t(parts[2] + parts[3]);
    uint32_t narrow = uint32_t(uint16_t(-offset * first)) | uint32_t(uint16_t(-offset * second)) << 16;
    return {scale, reach_of(squares), (DOT_SHIFT - offset) * (first + second), int32_t(narrow)};
}

// One row of `inputs` floats, and then zeros to the end of its last block
INLINE void round_to_bfloats(const float* x, int inputs, Rounded& rounded, int row) {
    for (int block = 0; block < rounded.count; block++) {
        const float* from = x + block * BFLOAT_BLOCK;
        float last[BFLOAT_BLOCK];
        if (const int left = inputs - block * BFLOAT_BLOCK; left < BFLOAT_BLOCK) {
            std::fill(std::copy_n(from, left, last), last + BFLOAT_BLOCK, 0.f);
            from = last;
        }
        UNROLL for (int at = 0; at < BFLOAT_BLOCK; at += PANEL)
            store_bfloats(rounded.bytes(row, block) + 2 * at, load(from + at), load(from + at + LANES));
    }
    rounded.block(row, 0).scale = 1;
}

// `byte_bits` is the activations' width against 8-bit weights. Against 4-bit ones, 8 always fit.
inline Rounded round_rows(View x, int rows, const Matrix& matrix, bool row_scale, int byte_bits) {
    Rounded rounded(rows, matrix.blocks() * BLOCK);
    if (matrix.kind == Kind::BFLOAT) {
        for (int row = 0; row < rows; row++) round_to_bfloats(x[row], matrix.inputs, rounded, row);
        return rounded;
    }
    float limit = matrix.kind == Kind::BYTE && byte_bits == 7 ? 63 : 127;
    // Seven bits are too few for a whole row, whose outliers would round the rest away. So its blocks get finer scales.
    rounded.row_scale = row_scale && limit == 127;
    // As in compressed-tensors, a row's peak lies half a step past the limit.
    auto scale_of = [&](const float* from, int count) {
        return larger(largest_magnitude(from, count) / (limit + 0.5f), TINY);
    };
    for (int row = 0; row < rows; row++) {
        float whole_row = row_scale ? scale_of(x[row], matrix.inputs) : 0;
        for (int at = 0; at < matrix.inputs; at += BLOCK) {
            float scale = rounded.row_scale ? whole_row
                          : row_scale       ? smaller(bounded_scale(x[row] + at, limit + 0.5f, ROW_LENGTH), whole_row)
                                            : scale_of(x[row] + at, BLOCK);
            rounded.block(row, at / BLOCK) =
                round_block(x[row] + at, scale, limit, matrix.offset(), rounded.bytes(row, at / BLOCK));
        }
    }
    rounded.join_reaches();
    return rounded;
}

// Puts one output's block of unsigned bytes, or of nibbles in bytes, into its panel. The panel starts as zeros.
INLINE void place_block(Matrix& matrix, int output, int block, const uint8_t* values) {
    int lane = output % PANEL;
    bool nibbles = matrix.kind == Kind::NIBBLE;
    int width = nibbles ? LANES : PANEL;
    uint32_t* to = (uint32_t*)matrix.panel(output / PANEL) + size_t(block) * (BLOCK / 4) * width + lane % width;
    for (int group = 0; group < BLOCK / 4; group++)
        to[group * width] |= load<uint32_t>(values + 4 * group) << lane / width * 4;
}

inline void clear_panel(Matrix& matrix, int panel) {
    std::memset(matrix.panel(panel), 0, matrix.panel_bytes());
    std::fill_n(&matrix.scale(panel * PANEL, 0), matrix.groups() * PANEL, 0.f);
    std::fill_n(&matrix.reach[panel * matrix.blocks()], matrix.blocks(), 0.f);
}

// `values` is [outputs][inputs], unsigned, and for nibbles two to a byte. Transposed, it is signed [inputs][outputs].
// `scales` is [outputs][groups].
inline void pack_integers(Matrix& matrix, int panel, const uint8_t* values, bool transposed, const float* scales) {
    clear_panel(matrix, panel);
    for (int output = panel * PANEL; output < std::min(matrix.outputs, (panel + 1) * PANEL); output++) {
        for (int group = 0; group < matrix.groups(); group++)
            matrix.scale(output, group) = scales[output * matrix.groups() + group];
        for (int block = 0; block < matrix.blocks(); block++) {
            size_t first = size_t(output) * matrix.inputs + block * BLOCK;
            uint8_t own[BLOCK];
            float& reach = matrix.reach[panel * matrix.blocks() + block];
            if (matrix.kind == Kind::NIBBLE) {
                for (int at = 0; at < BLOCK / 2; at++)
                    own[2 * at] = values[first / 2 + at] & 15, own[2 * at + 1] = values[first / 2 + at] >> 4;
                reach = BLOCK / 2 * 8 * 8;
            } else {
                if (!transposed)
                    std::memcpy(own, values + first, BLOCK);
                else
                    for (size_t at = 0; at < BLOCK; at++)
                        own[at] = values[(block * BLOCK + at) * matrix.outputs + output] ^ 128;
                Floats squares = {};
                for (int at = 0; at < BLOCK; at += LANES) {
                    Floats value = to_floats(load_bytes(own + at) - 128);
                    squares += value * value;
                }
                reach = larger(reach_of(squares), reach);
            }
            place_block(matrix, output, block, own);
        }
    }
}

// The bits of the float16 that equals `value`, if one does
INLINE uint16_t to_half(float value) {
    const float size = std::fabs(value);
    const uint32_t sign = load<uint32_t>(&value) >> 16 & 0x8000;
    return uint16_t(sign | (size < 0x1p-14f ? uint32_t(size * 0x1p24f) : (load<uint32_t>(&size) >> 13) - (112 << 10)));
}

// `values` is [inputs][outputs].
inline void pack_floats(Matrix& matrix, int panel, const float* values) {
    const int first = panel * PANEL, count = std::min(PANEL, matrix.outputs - first);
    if (matrix.kind == Kind::BFLOAT) clear_panel(matrix, panel);
    for (size_t input = 0; input < size_t(matrix.inputs); input++)
        for (int at = 0; at < PANEL; at++) {
            const float value = at < count ? values[input * matrix.outputs + first + at] : 0;
            uint16_t* halves = (uint16_t*)matrix.panel(panel);
            if (matrix.kind == Kind::BFLOAT)
                halves[(input / 2 * PANEL + at) * 2 + input % 2] = uint16_t(to_bfloats(all(value))[0]);
            else if (matrix.kind == Kind::HALF)
                halves[input * PANEL + at] = to_half(value);
            else
                ((float*)matrix.panel(panel))[input * PANEL + at] = value;
        }
}
