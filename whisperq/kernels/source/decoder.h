// One step of the decoder's layers, for a batch of sequences that each have their own caches.
#pragma once
#include "layers.h"

using CrossCache = std::vector<std::vector<KeyValues>>;  // [layer][head]

// A token's attention to the `length` tokens up to itself
inline void attend_to_past(const float* query, const float* keys, const float* values, int length, float* out) {
    const int padded = round_up(length, LANES);
    Buffer<float> scores(padded);
    for (int position = 0; position < length; position++) {
        Floats sums = {};
        UNROLL for (int at = 0; at < HEAD; at += LANES) sums =
            multiply_add(load(query + at), load(keys + position * HEAD + at), sums);
        scores[position] = total(sums) * QUERY_SCALE;
    }
    std::fill(scores + length, scores + padded, MASKED);
    softmax(scores, padded);
    Floats sums[VECTORS] = {};
    for (int position = 0; position < length; position++)
        UNROLL for (int at = 0; at < VECTORS; at++) sums[at] =
            multiply_add(all(scores[position]), load(values + position * HEAD + at * LANES), sums[at]);
    std::memcpy(out, sums, sizeof sums);
}

// `x` has `fresh` rows for each sequence, the first of them at the position `start`.
// Each `past` is [layer][head][key and value][position][HEAD]. A run of `beams` sequences shares each of `cross_cache`.
// `queries`, if it is not null, gets the cross-attention's: [row][width].
inline void decoder_layer(const Settings& settings, const Layer& layer, int index, const CrossCache* const* cross_cache,
                          float* const* past, int count, int beams, View x, int start, int fresh, float* queries) {
    const int width = settings.width, heads = settings.heads(), rows = count * fresh;
    Rows projected(rows, 3 * width), attended(rows, width), hidden(rows, layer.fc1->outputs);
    auto input = [&](View from) { return Input(from, rows, settings, true); };
    auto for_heads = [&](int groups, auto work) {
        settings.pool->run(groups * heads,
                           [&](int task) { work(task / heads, task / heads * (rows / groups), task % heads); });
    };

    input(normed(x, rows, width, layer.self.norm))
        .share({layer.self.query, layer.self.key, layer.self.value}, projected);
    for_heads(count, [&](int sequence, int first, int head) {
        const size_t cache = size_t(settings.text_positions) * HEAD;
        float *keys = past[sequence] + (index * heads + head) * 2 * cache, *values = keys + cache;
        for (int token = 0; token < fresh; token++) {
            const float* own = projected[first + token] + head * HEAD;
            std::copy_n(own + width, HEAD, keys + (start + token) * HEAD);
            std::copy_n(own + 2 * width, HEAD, values + (start + token) * HEAD);
            attend_to_past(own, keys, values, start + token + 1, attended[first + token] + head * HEAD);
        }
    });
    input(attended).share({layer.self.out}, x, Finish::ADD);

    input(normed(x, rows, width, layer.cross.norm)).share({layer.cross.query}, projected);
    for (int row = 0; queries && row < rows; row++) std::copy_n(projected[row], width, queries + size_t(row) * width);
    for_heads(count / beams, [&](int window, int first, int head) {
        attend(projected.at(first, head * HEAD), beams * fresh, (*cross_cache[window])[index][head],
               attended.at(first, head * HEAD), settings.byte_bits);
    });
    input(attended).share({layer.cross.out}, x, Finish::ADD);

    input(normed(x, rows, width, layer.final_norm)).share({layer.fc1}, hidden, Finish::GELU);
    input(hidden).share({layer.fc2}, x, Finish::ADD);
}
