// One head's attention over a window's frames, for the encoder's own queries and for the decoder's.
#pragma once
#include "product.h"

constexpr int HEAD = BLOCK;  // every Whisper's head size
constexpr float MASKED = -1e30f;
// Scores are kept in bits, since 2 to a power is cheaper than e.
constexpr float QUERY_SCALE = LOG2_E / 8;

// The keys carry ln(size) as their bias. Frames past the window, up to a whole block, are masked by it.
struct KeyValues {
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

// Rounding adds up to 2.9 to each, and their product then still fits a narrow sum.
constexpr float QUERY_LENGTH = 160, KEY_LENGTH = 198;

// Softmax ignores what all keys share, so their mean is dropped. The channels' spread is shared out with the queries.
inline void round_keys(KeyValues& cache, View keys, int frames) {
    Matrix& matrix = cache.keys;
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
        cache.query_scales[at] *= share;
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

// Both are taken less their mean, as the integers are.
inline void bfloat_keys(Matrix& matrix, View keys, int frames) {
    alignas(64) float mean[HEAD];
    average(keys, frames, mean);
    for (int panel = 0; panel < matrix.panels(); panel++) clear_panel(matrix, panel);
    for (int frame = 0; frame < frames; frame++) {
        uint8_t bytes[2 * HEAD];
        auto centred = [&](int at) { return load(keys[frame] + at) - load(mean + at); };
        UNROLL for (int at = 0; at < HEAD; at += PANEL) store_bfloats(bytes + 2 * at, centred(at), centred(at + LANES));
        for (int block = 0; block < matrix.blocks(); block++) place_block(matrix, frame, block, bytes + block * BLOCK);
    }
}

inline void bfloat_values(Matrix& matrix, View values, int frames) {
    average(values, frames, matrix.bias);
    auto rounded = [&](int frame, int at) {
        return frame < frames ? to_bfloats(load(values[frame] + at) - load(matrix.bias + at)) : Words{};
    };
    for (int frame = 0; frame < matrix.inputs; frame += 2)
        UNROLL for (int at = 0; at < HEAD; at += LANES)
            store(matrix.panel(at / PANEL) + 2 * frame * PANEL + 4 * (at % PANEL),
                  rounded(frame, at) | rounded(frame + 1, at) << 16);
}

struct Precision {
    Kind keys, values;
};

inline KeyValues pack_keys_values(View keys, View values, int frames, const float* log_weights, Precision precision) {
    const int padded = round_up(frames, BLOCK);
    KeyValues cache{Matrix(precision.keys, padded, HEAD), Matrix(precision.values, HEAD, padded), {}};
    std::fill_n(cache.query_scales, HEAD, QUERY_SCALE);
    for (int frame = 0; frame < padded; frame++)
        cache.keys.bias[frame] = frame < frames ? log_weights[frame] * LOG2_E : MASKED;
    if (precision.keys == Kind::BYTE) round_keys(cache, keys, frames);
    if (precision.keys == Kind::BFLOAT) bfloat_keys(cache.keys, keys, frames);
    if (precision.values == Kind::SIGNED_BYTE) round_values(cache.values, values, frames);
    if (precision.values == Kind::BFLOAT) bfloat_values(cache.values, values, frames);
    for (int frame = 0; frame < padded && precision.keys == Kind::FLOAT; frame++) {
        float* to = (float*)cache.keys.panel(frame / PANEL) + frame % PANEL;
        for (int at = 0; at < HEAD; at++) to[at * PANEL] = frame < frames ? keys[frame][at] : 0;
        for (int at = 0; at < HEAD; at += LANES)
            store((float*)cache.values.panel(at / PANEL) + frame * PANEL + at % PANEL,
                  frame < frames ? load(values[frame] + at) : Floats{});
    }
    return cache;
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

// bfloat16 has the range for a sink's weight and the others', so a row needs only one scale.
inline void softmax_to_bfloats(View scores, Rounded& weights) {
    const int frames = weights.count * BFLOAT_BLOCK;
    for (int row = 0; row < weights.rows; row++) {
        const float* own = scores[row];
        Floats peaks[2] = {all(MASKED), all(MASKED)}, sums = {};
        for (int at = 0; at < frames; at += PANEL)
            peaks[0] = larger(load(own + at), peaks[0]), peaks[1] = larger(load(own + at + LANES), peaks[1]);
        const float top = peak(larger(peaks[0], peaks[1]));
        int8_t* to = weights.bytes(row, 0);
        for (int block = 0; block < weights.count; block++, own += BFLOAT_BLOCK, to += TILE_ROWS * BLOCK)
            UNROLL for (int at = 0; at < BFLOAT_BLOCK; at += PANEL) {
                const Floats first = exp2<3>(load(own + at) - top), second = exp2<3>(load(own + at + LANES) - top);
                sums += first + second;
                store_bfloats(to + 2 * at, first, second);
            }
        weights.block(row, 0).scale = 1 / total(sums);
    }
}

// The largest weight of each block. With Arm's shift, they stay signed bytes.
constexpr float TOP_WEIGHT = NARROW_SUMS || DOT_SHIFT ? 127 : 255;
// A block whose best score is this many bits under the row's best has under 0.1% of the weight, and is left out.
constexpr float NEGLIGIBLE = 16;

// Softmax into bytes. Each block has its own scale, or a sink would round all the other weights to zero.
// A block that no row of the tile needs is marked by a negative reach.
inline void softmax_to_bytes(View scores, Rounded& weights) {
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
                  multiply_add(to_floats(sums), load(scales + at) * blocks[row].scale, load(bias + at)));
        });
    }
}

constexpr int QUERIES = AMX ? 2 * TILE_ROWS : TILE_ROWS;

// A few queries at a time, so that their scores never leave the nearest caches. Calls `take(first, count, scores)`.
template <class Take>
INLINE void for_scores(View queries, int rows, const KeyValues& cache, int byte_bits, Take take) {
    const Matrix& keys = cache.keys;
    const int frames = cache.frames(), most = std::min(rows, QUERIES);
    const float limit = byte_bits == 7 ? 63 : 127;
    Buffer<float> score_buffer(most, frames + LANES), query_buffer(most, HEAD);
    const View scores{score_buffer, frames + LANES}, scaled{query_buffer, HEAD};
    Rounded rounded(most, keys.blocks() * BLOCK);
    rounded.row_scale = true;
    for (int first = 0; first < rows; first += QUERIES) {
        const int count = rounded.rows = std::min(QUERIES, rows - first);
        for (int row = 0; row < count; row++) {
            UNROLL for (int at = 0; at < HEAD; at += LANES)
                store(scaled[row] + at, load(queries[first + row] + at) * load(cache.query_scales + at));
            if (keys.kind == Kind::BFLOAT) round_to_bfloats(scaled[row], HEAD, rounded, row);
            if (keys.kind == Kind::BYTE)
                rounded.block(row, 0) = round_block(scaled[row], bounded_scale(scaled[row], limit, QUERY_LENGTH), limit,
                                                    128, rounded.bytes(row, 0));
        }
        if (keys.kind == Kind::FLOAT)
            multiply(scaled, count, keys, 0, keys.panels(), scores, Finish::STORE);
        else if (keys.kind == Kind::BFLOAT || takes_amx(rounded, keys))
            multiply(rounded, keys, 0, keys.panels(), scores, Finish::STORE);
        else
            for_tiles(0, count, [&](int row, auto size) { score<size>(rounded, row, keys, scores); });
        take(first, count, scores);
    }
}

inline void attend(View queries, int rows, const KeyValues& cache, View out, int byte_bits) {
    const Matrix& values = cache.values;
    Rounded weights(values.rounds_rows() ? std::min(rows, QUERIES) : 0, values.blocks() * BLOCK);
    for_scores(queries, rows, cache, byte_bits, [&](int first, int count, View scores) {
        if (values.rounds_rows()) {
            weights.rows = count;
            (values.kind == Kind::BFLOAT ? softmax_to_bfloats : softmax_to_bytes)(scores, weights);
            multiply(weights, values, 0, values.panels(), out.at(first), Finish::STORE);
        } else {
            for (int row = 0; row < count; row++) softmax(scores[row], cache.frames());
            multiply(scores, count, values, 0, values.panels(), out.at(first), Finish::STORE);
        }
    });
}

// The scores for the first `frames`, in nats and with no ln(size). Each row may be off by a constant of its own.
inline void plain_scores(View queries, int rows, const KeyValues& cache, int frames, View out, int byte_bits) {
    for_scores(queries, rows, cache, byte_bits, [&](int first, int count, View scores) {
        for (int row = 0; row < count; row++)
            for (int frame = 0; frame < frames; frame++)
                out[first + row][frame] = (scores[row][frame] - cache.keys.bias[frame]) * (1 / LOG2_E);
    });
}
