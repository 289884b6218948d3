// What Python calls. Python has checked every size, and keeps alive whatever it passes a pointer to.
// A function returns 0, or a null pointer, only if memory or threads ran out.
#include <algorithm>
#include <exception>

#include "decoder.h"
#include "encoder.h"
#include "head.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// Everything that Python owns is freed by one function.
struct Owned {
    virtual ~Owned() = default;
};

template <class Work>
int guarded(Work work) {
    try {
        work();
        return 1;
    } catch (const std::exception&) {
        return 0;
    }
}

template <class Value>
struct Box : Owned {
    Value value;
    template <class... Arguments>
    explicit Box(Arguments... arguments) : value(arguments...) {}
};

// `handle` gets what `wq_free` takes.
template <class Value, class Fill, class... Arguments>
Value* make(Owned** handle, Fill fill, Arguments... arguments) {
    Value* made = nullptr;
    guarded([&] {
        auto box = std::make_unique<Box<Value>>(arguments...);
        fill(box->value);
        made = &box->value;
        *handle = box.release();
    });
    return made;
}

}  // namespace

EXPORT const char* wq_source_digest() { return SOURCE_DIGEST; }

// Asked of the portable library, which any CPU can load
EXPORT int wq_cpu_runs(const char* path) {
    auto is = [&](const char* name) { return std::strcmp(path, name) == 0; };
#if defined(__x86_64__)
    // Zig cannot link __builtin_cpu_supports into a library.
    enum Register { EAX, EBX, ECX, EDX };
    auto has = [](unsigned leaf, unsigned subleaf, Register which, std::initializer_list<int> bits) {
        unsigned found[4] = {};
        __get_cpuid_count(leaf, subleaf, &found[EAX], &found[EBX], &found[ECX], &found[EDX]);
        return std::all_of(bits.begin(), bits.end(), [&](int bit) { return found[which] >> bit & 1; });
    };
    unsigned saved = 0;  // the kinds of register that the system keeps for a thread
    if (has(1, 0, ECX, {27})) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    constexpr unsigned YMM = 0x06, ZMM = 0xe0;
    const bool avx2 = (saved & YMM) == YMM && has(1, 0, ECX, {12, 28, 29}) && has(7, 0, EBX, {5});  // with FMA and F16C
    if (is("avx2")) return avx2;
    if (is("avx-vnni")) return avx2 && has(7, 1, EAX, {4});
    const bool avx512 = avx2 && (saved & ZMM) == ZMM && has(7, 0, EBX, {16, 30, 31});  // F, BW and VL
    if (is("avx512")) return avx512;
    const bool vnni = avx512 && has(7, 0, ECX, {11});
    if (is("avx512-vnni")) return vnni;
    const bool bfloat = vnni && has(7, 1, EAX, {5});
    if (is("avx512-bf16")) return bfloat;
#if defined(__linux__)
    // Linux lends the tiles to a process that asks, unless it is too old or the process's signal stacks are too small.
    constexpr long REQUEST_PERMISSION = 0x1023, TILE_DATA = 18;
    if (is("amx"))
        return bfloat && has(7, 0, EDX, {22, 24, 25}) && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#endif
#elif defined(__aarch64__) && defined(__linux__)
    if (is("arm-dot")) return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
    if (is("arm-dot")) return 1;
#endif
    return is("portable");
}

EXPORT int wq_byte_bits() { return NARROW_SUMS ? 7 : 8; }

EXPORT void wq_free(Owned* handle) { delete handle; }

EXPORT Pool* wq_pool(Owned** handle, int threads) {
    return make<Pool>(
        handle, [](Pool&) {}, threads);
}

// `kind` is one of the first five of `Kind`. `pack_integers` and `pack_floats` give the layouts.
EXPORT Matrix* wq_matrix(Owned** handle, Pool* pool, int kind, int outputs, int inputs, const void* values,
                         int transposed, const float* scales, int grouped, int row_scale, const float* bias) {
    auto fill = [&](Matrix& matrix) {
        matrix.row_scale = row_scale;
        if (bias) std::copy_n(bias, outputs, &matrix.bias[0]);
        pool->run(matrix.panels(), [&](int panel) {
            if (matrix.kind == Kind::BYTE || matrix.kind == Kind::NIBBLE)
                pack_integers(matrix, panel, (const uint8_t*)values, transposed, scales);
            else
                pack_floats(matrix, panel, (const float*)values);
        });
    };
    return make<Matrix>(handle, fill, Kind(kind), outputs, inputs, grouped != 0, true);
}

// The rows of `x` may overlap, as a convolution's do.
EXPORT int wq_product(const Settings* settings, const Matrix* matrix, float* x, int x_stride, int rows, float* out,
                      int out_stride, int finish) {
    return guarded([&] {
        for_strips(*settings->pool, rows, [&](int first, int count) {
            Input(View{x, x_stride}.at(first), count, *settings)
                .times(*matrix, View{out, out_stride}.at(first), Finish(finish));
        });
    });
}

EXPORT int wq_norm(const Settings* settings, const Norm* norm, float* x, int rows) {
    const View own{x, settings->width};
    return guarded([&] {
        for_strips(*settings->pool, rows, [&](int first, int count) {
            for (int row = first; row < first + count; row++) norm->apply(own[row], settings->width, own[row]);
        });
    });
}

// One head, with its three inputs side by side in `projected`
EXPORT int wq_attend(const Settings* settings, float* projected, int frames, const float* log_weights, float* out) {
    const View x{projected, 3 * HEAD};
    return guarded([&] {
        const KeyValues cache =
            pack_keys_values(x.at(0, HEAD), x.at(0, 2 * HEAD), frames, log_weights, settings->attention(true));
        attend(x, frames, cache, {out, HEAD}, settings->byte_bits);
    });
}

// `scratch` is [frames][stride], with room for three times the width.
EXPORT int wq_encoder_layer(const Settings* settings, const Layer* layer, float* x, int frames,
                            const float* log_weights, float* scratch, int stride) {
    return guarded([&] {
        encoder_layer(*settings, *layer, {x, settings->width}, frames, log_weights, {scratch, stride});
    });
}

EXPORT int wq_merge(const Settings* settings, const Norm* norm, float* x, float* sizes, int frames, int speech,
                    int count, float sink_ratio) {
    return guarded([&] {
        merge_frames(*settings, *norm, {x, settings->width}, sizes, frames, speech, count, sink_ratio);
    });
}

EXPORT CrossCache* wq_cross_cache(Owned** handle, const Settings* settings, const Layer* layers, int count, float* hidden,
                        int frames, const float* log_weights, float* scratch, int stride) {
    return make<CrossCache>(handle, [&](CrossCache& cross_cache) {
        for (int index = 0; index < count; index++)
            cross_cache.push_back(cross_keys_values(*settings, layers[index].cross, {hidden, settings->width}, frames, log_weights,
                                   {scratch, stride}));
    });
}

// `queries` is null, or [layer][rows * fresh][width].
EXPORT int wq_decode(const Settings* settings, const Layer* layers, int count, const CrossCache* const* cross_cache,
                     float* const* past, int rows, int beams, float* x, int start, int fresh, float* queries) {
    const size_t layer_size = size_t(rows) * fresh * settings->width;
    return guarded([&] {
        for (int index = 0; index < count; index++)
            decoder_layer(*settings, layers[index], index, cross_cache, past, rows, beams, {x, settings->width}, start, fresh,
                          queries ? queries + index * layer_size : nullptr);
    });
}

// One head's cross-attention scores [rows][frames], from its layer's `queries` [rows][width]
EXPORT int wq_scores(const Settings* settings, const CrossCache* cross_cache, int layer, int head, float* queries, int rows,
                     int frames, float* out) {
    return guarded([&] {
        plain_scores({queries + head * HEAD, settings->width}, rows, (*cross_cache)[layer][head], frames, {out, frames},
                     settings->byte_bits);
    });
}

EXPORT Head* wq_head(Owned** handle, const Settings* settings, int vocabulary, const void* stored, const float* scales,
                     int block, int text, const uint8_t* barred, int first_rare, int rare, const uint8_t* nibbles,
                     const float* nibble_scales) {
    return make<Head>(handle, [&](Head& head) {
        head.vocabulary = vocabulary;
        head.width = settings->width;
        head.stored = stored;
        head.scales = scales;
        head.block = block;
        head.text = text;
        head.barred = barred;
        head.first_rare = first_rare;
        head.rare = rare;
        head.nibbles = nibbles;
        head.nibble_scales = nibble_scales;
        head.prepare(*settings->pool);
    });
}

// With no `head`, the logits are a plain product with `matrix`.
EXPORT int wq_logits(const Settings* settings, const Norm* norm, const Head* head, const Matrix* matrix, float* x,
                     int rows, float* logits, int stride) {
    return guarded([&] {
        const Rows plain = normed({x, settings->width}, rows, settings->width, *norm);
        if (head)
            head->score(*settings, plain, rows, {logits, stride});
        else
            Input(plain, rows, *settings, true).share({matrix}, {logits, stride});
    });
}
