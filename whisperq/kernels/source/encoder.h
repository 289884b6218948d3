// The encoder. A thread takes a strip of frames through all that needs no other frame, so the strip stays in its cache.
#pragma once
#include <numeric>

#include "layers.h"

template <class Work>
void for_strips(Pool& pool, int frames, Work work) {
    constexpr int LONGEST = 96;
    const int tiles = divide_up(frames, TILE_ROWS);
    const int strips = std::min(tiles, round_up(divide_up(frames, LONGEST), pool.size()));
    pool.run(strips, [&](int strip) {
        const int first = tiles * strip / strips * TILE_ROWS,
                  end = std::min(frames, tiles * (strip + 1) / strips * TILE_ROWS);
        work(first, end - first);
    });
}

inline std::vector<KeyValues> pack_heads(const Settings& settings, int count, View keys, View values, int frames,
                                          const float* log_weights, bool in_encoder) {
    std::vector<KeyValues> heads(count);
    settings.pool->run(count, [&](int head) {
        heads[head] = pack_keys_values(keys.at(0, head * HEAD), values.at(0, head * HEAD), frames, log_weights,
                               settings.attention(in_encoder));
    });
    return heads;
}

inline void encoder_layer(const Settings& settings, const Layer& layer, View x, int frames, const float* log_weights,
                          View projected) {
    const Attention& self = layer.self;
    const int width = settings.width, count = self.query->outputs / HEAD;  // pruning may have taken some heads
    for_strips(*settings.pool, frames, [&](int first, int rows) {
        Rows plain = normed(x.at(first), rows, width, self.norm);
        Input input(plain, rows, settings);
        input.times(*self.query, projected.at(first));
        input.times(*self.key, projected.at(first, width));
        input.times(*self.value, projected.at(first, 2 * width));
    });
    const auto heads =
        pack_heads(settings, count, projected.at(0, width), projected.at(0, 2 * width), frames, log_weights, true);
    for_strips(*settings.pool, frames, [&](int first, int rows) {
        Rows attended(rows, width), hidden(rows, layer.fc1->outputs);
        for (int head = 0; head < count; head++)
            attend(projected.at(first, head * HEAD), rows, heads[head], attended.at(0, head * HEAD),
                   settings.byte_bits);
        Input(attended, rows, settings).times(*self.out, x.at(first), Finish::ADD);
        Input(normed(x.at(first), rows, width, layer.final_norm), rows, settings)
            .times(*layer.fc1, hidden, Finish::GELU);
        Input(hidden, rows, settings).times(*layer.fc2, x.at(first), Finish::ADD);
    });
}

// One decoder layer's keys and values of a window
inline std::vector<KeyValues> cross_keys_values(const Settings& settings, const Attention& cross, View hidden, int frames,
                                  const float* log_weights, View projected) {
    for_strips(*settings.pool, frames, [&](int first, int rows) {
        Input input(hidden.at(first), rows, settings);
        input.times(*cross.key, projected.at(first));
        input.times(*cross.value, projected.at(first, settings.width));
    });
    return pack_heads(settings, settings.heads(), projected, projected.at(0, settings.width), frames, log_weights,
                          false);
}

// Joins `count` of the first `speech` frames to the frame before them, in place. decoding/merging.py has the method.
inline void merge_frames(const Settings& settings, const Norm& norm, View x, float* sizes, int frames, int speech,
                         int count, float sink_ratio) {
    const int width = settings.width;
    std::vector<float> lengths(speech), costs(speech + 1, INFINITY);  // cost[i] is for frames i - 1 and i
    for_strips(*settings.pool, speech, [&](int first, int rows) {
        const int before = first > 0;
        const Rows plain = normed(x.at(first - before), rows + before, width, norm);
        for (int frame = first; frame < first + rows; frame++) {
            const float *own = plain[frame - first + before], *last = frame ? own - plain.stride : own;
            Floats squares = {}, gaps = {};
            for (int at = 0; at < width; at += LANES) {
                Floats gap = load(own + at) - load(last + at);
                gaps = multiply_add(gap, gap, gaps),
                squares = multiply_add(load(x[frame] + at), load(x[frame] + at), squares);
            }
            lengths[frame] = std::sqrt(total(squares));
            if (frame) costs[frame] = total(gaps) * sizes[frame - 1] * sizes[frame] / (sizes[frame - 1] + sizes[frame]);
        }
    });
    const float sink = sink_ratio * std::accumulate(lengths.begin(), lengths.end(), 0.f) / speech;
    std::vector<std::pair<float, int>> ranked;
    for (int frame = 1; frame < speech; frame++) {
        const float own = costs[frame], left = costs[frame - 1], right = costs[frame + 1];
        const float cost = own + (left < own ? left : 0) + (right <= own ? right : 0);
        ranked.emplace_back(cost >= 0 && lengths[frame - 1] <= sink && lengths[frame] <= sink ? cost : INFINITY, frame);
    }
    std::nth_element(ranked.begin(), ranked.begin() + count - 1, ranked.end());
    std::vector<bool> joins(frames);
    for (int rank = 0; rank < count; rank++) joins[ranked[rank].second] = true;
    for (int frame = 1, kept = 0; frame < frames; frame++) {
        if (!joins[frame]) {
            if (++kept < frame) std::memcpy(x[kept], x[frame], width * sizeof(float)), sizes[kept] = sizes[frame];
            continue;
        }
        const float share = sizes[frame] / (sizes[kept] += sizes[frame]);
        for (int at = 0; at < width; at += LANES)
            store(x[kept] + at, multiply_add(load(x[frame] + at) - load(x[kept] + at), all(share), load(x[kept] + at)));
    }
}
