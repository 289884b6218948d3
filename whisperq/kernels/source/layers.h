// The parts that the encoder and the decoder share.
#pragma once
#include <vector>

#include "attention.h"
#include "pool.h"

struct Norm {
    const float *weight, *bias;

    void apply(const float* x, int width, float* out) const {
        Floats sums = {}, squares = {};
        for (int at = 0; at < width; at += LANES) sums += load(x + at);
        const float mean = total(sums) / width;
        for (int at = 0; at < width; at += LANES)
            squares = multiply_add(load(x + at) - mean, load(x + at) - mean, squares);
        const float inverse = 1 / std::sqrt(total(squares) / width + 1e-5f);
        for (int at = 0; at < width; at += LANES)
            store(out + at, multiply_add((load(x + at) - mean) * inverse, load(weight + at), load(bias + at)));
    }
};

// Rows of floats with their own memory. The stride is odd in cache lines, so that a tile's rows use different sets.
struct Rows : View {
    Buffer<float> memory;
    Rows(int rows, int columns) : memory(rows, columns + 16) { first = memory, stride = columns + 16; }
};

inline Rows normed(View x, int rows, int width, const Norm& norm) {
    Rows out(rows, width);
    for (int row = 0; row < rows; row++) norm.apply(x[row], width, out[row]);
    return out;
}

// The layouts of these three are repeated in Python.
struct Settings {
    int32_t width;
    int32_t byte_bits;  // of activations against 8-bit weights
    int32_t integer_attention;
    int32_t text_positions;
    Pool* pool;
    int32_t bfloat;
    int heads() const { return width / HEAD; }

    // Bytes need a scale for each block of frames, which would keep AMX from summing over all of them at once.
    Precision attention(bool in_encoder) const {
        if (integer_attention) return {Kind::BYTE, AMX && bfloat && in_encoder ? Kind::BFLOAT : Kind::SIGNED_BYTE};
        return bfloat ? Precision{Kind::BFLOAT, Kind::BFLOAT} : Precision{Kind::FLOAT, Kind::FLOAT};
    }
};
struct Attention {
    Norm norm;
    const Matrix *query, *key, *value, *out;
};
struct Layer {
    Attention self, cross;  // the encoder has no `cross`
    Norm final_norm;
    const Matrix *fc1, *fc2;
};

// Rows on their way into one product or several, which round them only once where they can.
class Input {
    View x;
    int rows;
    const Settings& settings;
    bool by_block;  // finer than the scheme's one scale a row, which costs nothing where memory is the limit
    std::vector<std::pair<const Matrix*, Rounded>> rounded;

    const Rounded* find(const Matrix& matrix) const {
        for (auto& [other, found] : rounded)
            if (other->kind == matrix.kind && other->row_scale == matrix.row_scale) return &found;
        return nullptr;
    }

  public:
    Input(View x, int rows, const Settings& settings, bool by_block = false)
        : x(x), rows(rows), settings(settings), by_block(by_block) {}

    void prepare(const Matrix& matrix) {
        if (matrix.rounds_rows() && !find(matrix))
            rounded.emplace_back(&matrix,
                                 round_rows(x, rows, matrix, matrix.row_scale && !by_block, settings.byte_bits));
    }

    // Of a matrix that it was prepared for, and so safe from several threads
    void panels(const Matrix& matrix, int begin, int end, View out, Finish finish) const {
        if (matrix.rounds_rows())
            multiply(*find(matrix), matrix, begin, end, out, finish);
        else
            multiply(x, rows, matrix, begin, end, out, finish);
    }

    void times(const Matrix& matrix, View out, Finish finish = Finish::STORE) {
        prepare(matrix);
        panels(matrix, 0, matrix.panels(), out, finish);
    }

    // On all threads, with the matrices' outputs side by side
    void share(const std::vector<const Matrix*>& matrices, View out, Finish finish = Finish::STORE) {
        for (auto* matrix : matrices) prepare(*matrix);
        const int count = matrices[0]->panels(), parts = std::min(count, 2 * settings.pool->size());
        settings.pool->run(parts * int(matrices.size()), [&](int task) {
            const int part = task % parts, which = task / parts;
            panels(*matrices[which], count * part / parts, count * (part + 1) / parts, out.at(0, which * count * PANEL),
                   finish);
        });
    }
};
