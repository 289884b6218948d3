#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

inline int divide_up(int count, int size) { return (count + size - 1) / size; }
inline int round_up(int count, int multiple) { return divide_up(count, multiple) * multiple; }

// Weights lie together on huge pages where Linux has them, since a step reads them all and each page costs a look-up.
// A chunk goes back with the last of its matrices.
inline std::shared_ptr<char> on_huge_pages(size_t bytes) {
    constexpr size_t CHUNK = 64 << 20;
    static std::mutex lock;
    static std::weak_ptr<char> latest;
    static size_t used = 0;
    std::lock_guard<std::mutex> held(lock);
    std::shared_ptr<char> chunk = latest.lock();
    if (!chunk || used + bytes > CHUNK) {
        const size_t size = std::max(bytes, CHUNK);
        void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
        madvise(mapped, size, MADV_HUGEPAGE);
#endif
        latest = chunk = std::shared_ptr<char>((char*)mapped, [size](char* first) { munmap(first, size); });
        used = 0;
    }
    return {chunk, chunk.get() + std::exchange(used, used + bytes)};
}

#if defined(__SANITIZE_ADDRESS__)
constexpr bool HUGE_PAGES = false;  // the sanitizer sees no overrun within a chunk
#else
constexpr bool HUGE_PAGES = true;
#endif

// An array on a cache line's boundary. It is not cleared, so pages that are never written take no memory.
// It is aligned by hand, since the C library's aligned allocation passes by its cache of small blocks.
template <class T>
class Buffer {
    static constexpr size_t LINE = 64;
    std::unique_ptr<char[]> own;
    std::shared_ptr<char> shared;
    T* first = nullptr;

  public:
    Buffer() = default;
    explicit Buffer(size_t rows, size_t columns = 1, bool weights = false) {
        const size_t bytes = rows * columns * sizeof(T) + LINE - 1;
        if (weights && HUGE_PAGES)
            shared = on_huge_pages(bytes);
        else
            own.reset(new char[bytes]);
        first = (T*)((uintptr_t(own ? own.get() : shared.get()) + LINE - 1) / LINE * LINE);
    }
    operator T*() const { return first; }
};

// Rows of floats that belong to someone else
struct View {
    float* first;
    ptrdiff_t stride;
    float* operator[](ptrdiff_t row) const { return first + row * stride; }
    View at(ptrdiff_t row, ptrdiff_t column = 0) const { return {first + row * stride + column, stride}; }
};
