// The head. A 4-bit copy scores every token, and all that could matter are scored again against the stored rows.
#pragma once
#include "layers.h"

// A token is scored again if, this many standard errors higher, it would be within this many nats of the best.
constexpr float ERRORS = 6, NATS = 9;
// Where a timestamp or the end is far ahead, thousands of words are about as unlikely. Only a rule can make them
// matter.
constexpr float NATS_AMONG_WORDS = 4;

// Tokens are passed over this many at a time, since few runs hold one that matters.
constexpr int RUN = 32;

template <class Value>
INLINE float run_peak(int first, Value value) {
    Floats peaks = value(first);
    UNROLL for (int at = LANES; at < RUN; at += LANES) peaks = larger(value(first + at), peaks);
    return peak(peaks);
}

struct Head {
    int vocabulary, width;
    const void* stored;   // [vocabulary][width]: float, or bytes offset by 128
    const float* scales;  // [vocabulary][width / block], for bytes
    int block;
    // A run of tokens may be stored in 4 bits, as embedding.py's RareRows, and then has no rows in `stored`.
    int first_rare, rare;
    const uint8_t* nibbles;
    const float* nibble_scales;
    // Tokens from here on are always exact: the end, the languages and the times, among which rules may force a choice.
    int text;
    const uint8_t* barred;  // [text]: a rule may forbid it, so it cannot stand as the best
    Matrix rough;
    std::vector<float> mean, spread;  // of each channel; `rough` holds the rows less the one, over the other
    std::vector<float> errors;        // of each rough row: its root mean square

    template <class Take>
    INLINE void read(int token, Take take) const {
        if (token >= first_rare && token < first_rare + rare) {
            const size_t start = size_t(token - first_rare) * width;
            for (int first = 0; first < width; first += BLOCK) {
                const float scale = nibble_scales[(start + first) / BLOCK];
                for (int at = 0; at < BLOCK / 2; at += LANES) {
                    const Ints pairs = load_bytes(nibbles + (start + first) / 2 + at);
                    take(first + at, to_floats((pairs & 15) - 8) * scale);
                    take(first + BLOCK / 2 + at, to_floats((pairs >> 4) - 8) * scale);
                }
            }
            return;
        }
        if (token >= first_rare) token -= rare;
        if (!scales) {
            for (int at = 0; at < width; at += LANES) take(at, load((const float*)stored + size_t(token) * width + at));
            return;
        }
        const uint8_t* row = (const uint8_t*)stored + size_t(token) * width;
        const float* scale = scales + size_t(token) * (width / block);
        for (int first = 0; first < width; first += block, scale++)
            for (int part = first; part < first + block; part += BLOCK)
                UNROLL for (int at = 0; at < BLOCK; at += LANES)
                    take(part + at, to_floats(load_bytes(row + part + at) - 128) * *scale);
    }

    // The tokens that are scored again lie far apart, where the CPU would not guess them.
    INLINE void fetch(int token) const {
        if (token >= first_rare && token < first_rare + rare) return;
        const size_t row = token < first_rare ? token : token - rare, bytes = width * (scales ? 1 : sizeof(float));
        for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)stored + row * bytes + at);
        if (scales) __builtin_prefetch(scales + row * (width / block));
    }

    // For some rows of `x`, which share the work of reading the token's
    template <int ROWS>
    INLINE void exact(int token, View x, View logits) const {
        Floats sums[ROWS] = {}, others[ROWS] = {};  // two chains, to hide the latency
        read(token, [&](int at, Floats own) {
            UNROLL for (int row = 0; row < ROWS; row++) {
                const Floats next = multiply_add(own, load(x[row] + at), others[row]);
                others[row] = sums[row], sums[row] = next;
            }
        });
        UNROLL for (int row = 0; row < ROWS; row++) logits[row][token] = total(sums[row] + others[row]);
    }

    void measure_channels() {
        const int stride = divide_up(text, 2048), count = divide_up(text, stride);
        mean.assign(width, 0);
        spread.assign(width, 0);
        for (int token = 0; token < text; token += stride)
            read(token, [&](int at, Floats own) { store(&mean[at], load(&mean[at]) + own / float(count)); });
        for (int token = 0; token < text; token += stride)
            read(token, [&](int at, Floats own) {
                own -= load(&mean[at]), store(&spread[at], load(&spread[at]) + own * own);
            });
        for (float& own : spread) own = std::sqrt(own / count + TINY);
    }

    void round_panel(int panel, float* row) {
        clear_panel(rough, panel);
        std::fill_n(rough.reach + panel * rough.blocks(), rough.blocks(), BLOCK / 2 * 8 * 8);
        for (int token = panel * PANEL; token < std::min(text, (panel + 1) * PANEL); token++) {
            read(token, [&](int at, Floats own) { store(row + at, (own - load(&mean[at])) / load(&spread[at])); });
            const float scale = rough.scale(token, 0) = larger(largest_magnitude(row, width) / 7.49f, TINY);
            Floats squares = {};
            for (int first = 0; first < width; first += BLOCK) {
                Ints whole[VECTORS];
                uint8_t nibbles[BLOCK];
                UNROLL for (int at = 0; at < VECTORS; at++) {
                    Floats value = load(row + first + at * LANES) * (1 / scale), error = value - nearest(value);
                    whole[at] = (to_ints(value) & 15) ^ 8;
                    squares = multiply_add(error, error, squares);
                }
                UNROLL for (int at = 0; at < VECTORS; at += 4) store_bytes(nibbles + at * LANES, whole + at);
                place_block(rough, token, first / BLOCK, nibbles);
            }
            errors[token] = scale * std::sqrt(total(squares) / width);
        }
    }

    void prepare(Pool& pool) {
        measure_channels();
        rough = Matrix(Kind::NIBBLE, text, width, false, true);
        errors.resize(text);
        pool.run(rough.panels(), [&](int panel) { round_panel(panel, Buffer<float>(width)); });
    }

    // Each row of `logits` has room for a panel more than the vocabulary.
    void score(const Settings& settings, View x, int rows, View logits) const {
        Rows scaled(rows, width);
        std::vector<float> shifts(rows), doubts(rows), floors(rows);
        for (int row = 0; row < rows; row++) {
            Floats shift = {}, squares = {};
            for (int at = 0; at < width; at += LANES) {
                Floats value = load(x[row] + at) * load(&spread[at]);
                store(scaled[row] + at, value);
                shift += load(x[row] + at) * load(&mean[at]);
                squares += value * value;
            }
            shifts[row] = total(shift);
            doubts[row] = ERRORS * std::sqrt(total(squares));
        }
        Input(scaled, rows, settings, true).share({&rough}, logits);
        const int parts = 2 * settings.pool->size(), runs = divide_up(text, RUN), special = vocabulary - text;
        settings.pool->run(parts, [&](int part) {
            for (int token = text + special * part / parts; token < text + special * (part + 1) / parts; token++)
                for_tiles<6>(0, rows, [&](int row, auto size) { exact<size>(token, x.at(row), logits.at(row)); });
        });
        settings.pool->run(rows, [&](int row) {
            float* own = logits[row];
            int best = -1;
            float top = -INFINITY;
            for (int first = 0; first < text; first += RUN) {
                if (first + RUN <= text && run_peak(first, [&](int at) { return load(own + at); }) <= top) continue;
                for (int token = first; token < std::min(first + RUN, text); token++)
                    if (own[token] > top && !barred[token]) top = own[best = token];
            }
            floors[row] = -INFINITY;
            if (best < 0) return;
            exact<1>(best, x.at(row), logits.at(row));
            Floats peaks = all(own[best]);
            for (int at = text; at + LANES <= vocabulary; at += LANES) peaks = larger(load(own + at), peaks);
            const float overall = peak(peaks);
            floors[row] = smaller(overall - NATS, own[best] - NATS_AMONG_WORDS) - shifts[row];
            own[best] = top;
        });
        settings.pool->run(parts, [&](int part) {
            // A run for all rows at a time, since beams want much the same tokens.
            std::vector<std::pair<int, int>> again;  // (token, row)
            for (int first = runs * part / parts * RUN; first < runs * (part + 1) / parts * RUN; first += RUN)
                for (int row = 0; row < rows; row++)
                    settle(first, logits[row], shifts[row], doubts[row], floors[row],
                           [&](int token) { again.emplace_back(token, row); });
            for (size_t at = 0; at < again.size(); at++) {
                fetch(again[std::min(at + 3, again.size() - 1)].first);
                exact<1>(again[at].first, x.at(again[at].second), logits.at(again[at].second));
            }
        });
    }

    // Turns a run of one row's rough scores into logits. Those that could reach `floor` go to `score_again`.
    template <class Take>
    INLINE void settle(int first, float* own, float shift, float doubt, float floor, Take score_again) const {
        auto highest = [&](int at) { return load(own + at) + doubt * load(&errors[at]); };
        if (first + RUN <= text && run_peak(first, highest) < floor) {
            for (int at = first; at < first + RUN; at += LANES) store(own + at, load(own + at) + shift);
            return;
        }
        for (int token = first; token < std::min(first + RUN, text); token++)
            if (own[token] + doubt * errors[token] < floor)
                own[token] += shift;
            else
                score_again(token);
    }
};
