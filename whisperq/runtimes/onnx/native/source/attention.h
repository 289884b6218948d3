// One head's attention over a window's frames, for the encoder's own queries and for the decoder's.
#pragma once
#include "product.h"

constexpr int HEAD = BLOCK;  // every Whisper's head size
constexpr float MASKED = -1e30f;
// Scores are kept in bits, since 2 to a power is cheaper than e.
constexpr float QUERY_SCALE = LOG2_E / 8;

// The keys carry ln(size) as their bias. Frames past the window, up to a whole block, are masked by it.
struct Memory {
    Matrix keys;    // an output for each frame
    Matrix values;  // an output for each channel
    alignas(64) float query_scales[HEAD];
    int frames() const { return keys.outputs; }
};

INLINE void average(View x, int frames, float* mean) {
    Floats sums[VECTORS] = {};
    for (int frame = 0; frame < frames; frame++)
        UNROLL for (int at = 0; at < VECTORS; at++) sums[at] += load(x[frame] + at * LANES);
    UNROLL for (int at = 0; at < VECTORS; at++) store(mean + at * LANES, sums[at] / float(frames));
}

// The smallest scale at which a block is within `limit` and, where sums are narrow, its reach within `length` squared
INLINE float bounded_scale(const float* x, float limit, float length) {
    float scale = larger(largest_magnitude(x, BLOCK) / limit, TINY);
    if (!NARROW_SUMS) return scale;
    Floats squares = {};
    UNROLL for (int at = 0; at < BLOCK; at += LANES) squares = multiply_add(load(x + at), load(x + at), squares);
    return larger(std::sqrt(reach_of(squares)) / length, scale);
}
// Rounding adds up to 2.9 to each, and their product then still fits a narrow sum.
constexpr float QUERY_LENGTH = 160, KEY_LENGTH = 198;

// Softmax ignores what all keys share, so their mean is dropped. The channels' spread is shared out with the queries.
inline void round_keys(Memory& memory, View keys, int frames) {
    Matrix& matrix = memory.keys;
    alignas(64) float mean[HEAD], inverse[HEAD], key[HEAD];
    average(keys, frames, mean);
    Floats squares[VECTORS] = {};
    for (int frame = 0; frame < frames; frame++) UNROLL for (int at = 0; at < VECTORS; at++) {
            Floats value = load(keys[frame] + at * LANES) - load(mean + at * LANES);
            squares[at] = multiply_add(value, value, squares[at]);
        }
    for (int at = 0; at < HEAD; at++) {
        float share = std::sqrt(std::sqrt(squares[at / LANES][at % LANES] / frames + TINY));
        inverse[at] = 1 / share;
        memory.query_scales[at] *= share;
    }
    for (int panel = 0; panel < matrix.panels(); panel++) clear_panel(matrix, panel);
    for (int frame = 0; frame < frames; frame++) {
        UNROLL for (int at = 0; at < HEAD; at += LANES)
            store(key + at, (load(keys[frame] + at) - load(mean + at)) * load(inverse + at));
        uint8_t bytes[HEAD];
        Block block = round_block(key, bounded_scale(key, 127, KEY_LENGTH), 127, 0, bytes);
        UNROLL for (int at = 0; at < HEAD; at += 4 * LANES) store(bytes + at, load<Words>(bytes + at) ^ 0x80808080);
        place_block(matrix, frame, 0, bytes);
        matrix.scale(frame, 0) = block.scale;
    }
}

// The weights of a softmax add up to one, so the values' mean is the product's bias. Each channel has its own scale.
inline void round_values(Matrix& matrix, View values, int frames) {
    average(values, frames, matrix.bias);
    Floats inverse[VECTORS] = {};
    auto centred = [&](int frame, int at) { return load(values[frame] + at * LANES) - load(matrix.bias + at * LANES); };
    for (int frame = 0; frame < frames; frame++)
        UNROLL for (int at = 0; at < VECTORS; at++) inverse[at] = larger(magnitude(centred(frame, at)), inverse[at]);
    for (int at = 0; at < VECTORS; at++) {
        Floats scale = larger(inverse[at] / 127.f, all(TINY));
        store(matrix.scales + at * LANES, scale);
        inverse[at] = 1.f / scale;
    }
    for (int first = 0; first < matrix.inputs; first += 4) UNROLL for (int at = 0; at < VECTORS; at++) {
            Words four = {};
            for (int frame = first; frame < std::min(first + 4, frames); frame++)
                four |= ((Words)to_ints(centred(frame, at) * inverse[at]) & 255) << 8 * (frame - first);
            store(matrix.panel(at / 2) + first * PANEL + at % 2 * sizeof four, four);
        }
}

inline Memory remember(View keys, View values, int frames, const float* log_weights, bool integers) {
    const int padded = round_up(frames, BLOCK);
    Memory memory{Matrix(integers ? Kind::BYTE : Kind::FLOAT, padded, HEAD),
                  Matrix(integers ? Kind::SIGNED_BYTE : Kind::FLOAT, HEAD, padded),
                  {}};
    std::fill_n(memory.query_scales, HEAD, QUERY_SCALE);
    for (int frame = 0; frame < padded; frame++)
        memory.keys.bias[frame] = frame < frames ? log_weights[frame] * LOG2_E : MASKED;
    if (integers) {
        round_keys(memory, keys, frames);
        round_values(memory.values, values, frames);
        return memory;
    }
    for (int frame = 0; frame < padded; frame++) {
        float* to = (float*)memory.keys.panel(frame / PANEL) + frame % PANEL;
        for (int at = 0; at < HEAD; at++) to[at * PANEL] = frame < frames ? keys[frame][at] : 0;
        for (int at = 0; at < HEAD; at += LANES)
            store((float*)memory.values.panel(at / PANEL) + frame * PANEL + at % PANEL,
                  frame < frames ? load(values[frame] + at) : Floats{});
    }
    return memory;
}

// In place, of `count` scores in bits. `count` is a multiple of the lanes.
inline void softmax(float* scores, int count) {
    Floats peaks = all(MASKED), sums = {};
    for (int at = 0; at < count; at += LANES) peaks = larger(load(scores + at), peaks);
    const float top = peak(peaks);
    for (int at = 0; at < count; at += LANES) {
        Floats weight = exp2(load(scores + at) - top);
        store(scores + at, weight);
        sums += weight;
    }
    const float inverse = 1 / total(sums);
    for (int at = 0; at < count; at += LANES) store(scores + at, load(scores + at) * inverse);
}

// The largest weight of each block. With Arm's shift, they stay signed bytes.
constexpr float TOP_WEIGHT = NARROW_SUMS || DOT_SHIFT ? 127 : 255;
// A block whose best score is this many bits under the row's best has under 0.1% of the weight, and is left out.
constexpr float NEGLIGIBLE = 16;

// Softmax into bytes. Each block has its own scale, or a sink would round all the other weights to zero.
// A block that no row of the tile needs is marked by a negative reach.
inline void soften(View scores, Rounded& weights) {
    const int count = weights.count;
    const float lift = std::log2(TOP_WEIGHT);
    for (int row = 0; row < weights.rows; row++) {
        float top = MASKED;
        for (int block = 0; block < count; block++) {
            Floats peaks = all(MASKED);
            UNROLL for (int at = 0; at < BLOCK; at += LANES) peaks =
                larger(load(scores[row] + block * BLOCK + at), peaks);
            top = larger(weights.block(row, block).scale = peak(peaks), top);
        }
        Floats sums = {};
        for (int block = 0; block < count; block++) {
            const float own = weights.block(row, block).scale;
            int8_t* to = weights.bytes(row, block);
            if (own < top - NEGLIGIBLE) {
                weights.block(row, block) = {0, -1, 0, 0};
                std::memset(to, DOT_SHIFT, BLOCK);
                continue;
            }
            Ints whole[VECTORS], sum = {};
            UNROLL for (int at = 0; at < VECTORS; at++) {
                Floats score = load(scores[row] + block * BLOCK + at * LANES);
                whole[at] = __builtin_convertvector(exp2<3>(score - own + lift) + 0.5f, Ints);
                sum += whole[at];
                whole[at] += DOT_SHIFT;
            }
            UNROLL for (int at = 0; at < VECTORS; at += 4) store_bytes(to + at * LANES, whole + at);
            Floats scale = exp2(all(own - top));
            sums = multiply_add(to_floats(sum), scale, sums);
            weights.block(row, block) = {scale[0], 0, 0, 0};
        }
        const float inverse = 1 / total(sums);
        for (int block = 0; block < count; block++) weights.block(row, block).scale *= inverse;
    }
    weights.join_reaches();
}

// The product of queries and keys is only one block deep, and always fits a narrow sum.
template <int ROWS>
void score(const Rounded& queries, int first, const Matrix& keys, View scores) {
    const int8_t* rows = queries.bytes(first, 0);
    const Block* blocks = &queries.block(first, 0);
    const float *scales = keys.scales, *bias = keys.bias;
    const uint8_t* weights = keys.panel(0);
    for (int frame = 0, frames = keys.outputs; frame < frames; frame += PANEL, weights += PANEL * HEAD) {
        sum_block<Kind::BYTE, ROWS>(rows, blocks, weights, true, [&](int row, int half, Ints sums) {
            const int at = frame + half * LANES;
            store(scores[first + row] + at,
                  multiply_add(to_floats(sums) * blocks[row].scale, load(scales + at), load(bias + at)));
        });
    }
}

// A tile of queries at a time, so that its scores never leave the nearest caches. Calls `take(first, count, scores)`.
template <class Take>
INLINE void for_scores(View queries, int rows, const Memory& memory, int byte_bits, Take take) {
    const int frames = memory.frames(), most = std::min(rows, TILE_ROWS);
    Buffer<float> score_buffer(most, frames + LANES), query_buffer(most, HEAD);
    const View scores{score_buffer, frames + LANES}, scaled{query_buffer, HEAD};
    Rounded rounded(most, HEAD);
    for (int first = 0; first < rows; first += TILE_ROWS) {
        const int count = rounded.rows = std::min(TILE_ROWS, rows - first);
        for (int row = 0; row < count; row++)
            UNROLL for (int at = 0; at < HEAD; at += LANES)
                store(scaled[row] + at, load(queries[first + row] + at) * load(memory.query_scales + at));
        if (memory.keys.integers()) {
            const float limit = byte_bits == 7 ? 63 : 127;
            for (int row = 0; row < count; row++)
                rounded.block(row, 0) = round_block(scaled[row], bounded_scale(scaled[row], limit, QUERY_LENGTH), limit,
                                                    128, rounded.bytes(row, 0));
            for_tiles(0, count, [&](int row, auto size) { score<size>(rounded, row, memory.keys, scores); });
        } else {
            multiply(scaled, count, memory.keys, 0, memory.keys.panels(), scores, Finish::STORE);
        }
        take(first, count, scores);
    }
}

inline void attend(View queries, int rows, const Memory& memory, View out, int byte_bits) {
    const bool integers = memory.keys.integers();
    Rounded weights(integers ? std::min(rows, TILE_ROWS) : 0, memory.frames());
    for_scores(queries, rows, memory, byte_bits, [&](int first, int count, View scores) {
        if (integers) {
            weights.rows = count;
            soften(scores, weights);
            multiply(weights, memory.values, 0, memory.values.panels(), out.at(first), Finish::STORE);
        } else {
            for (int row = 0; row < count; row++) softmax(scores[row], memory.frames());
            multiply(scores, count, memory.values, 0, memory.values.panels(), out.at(first), Finish::STORE);
        }
    });
}

// The scores for the first `frames`, in nats and with no ln(size). Each row may be off by a constant of its own.
inline void plain_scores(View queries, int rows, const Memory& memory, int frames, View out, int byte_bits) {
    for_scores(queries, rows, memory, byte_bits, [&](int first, int count, View scores) {
        for (int row = 0; row < count; row++)
            for (int frame = 0; frame < frames; frame++)
                out[first + row][frame] = (scores[row][frame] - memory.keys.bias[frame]) * (1 / LOG2_E);
    });
}
