#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

inline int divide_up(int count, int size) { return (count + size - 1) / size; }
inline int round_up(int count, int multiple) { return divide_up(count, multiple) * multiple; }

// An array on a cache line's boundary. It is not cleared, so pages that are never written take no memory.
// It is aligned by hand, since the C library's aligned allocation passes by its cache of small blocks.
template <class T>
class Buffer {
    static constexpr size_t LINE = 64;
    std::unique_ptr<char[]> bytes;

  public:
    Buffer() = default;
    explicit Buffer(size_t rows, size_t columns = 1) : bytes(new char[rows * columns * sizeof(T) + LINE - 1]) {}
    operator T*() const { return (T*)((uintptr_t(bytes.get()) + LINE - 1) / LINE * LINE); }
};

// Rows of floats that belong to someone else
struct View {
    float* first;
    ptrdiff_t stride;
    float* operator[](ptrdiff_t row) const { return first + row * stride; }
    View at(ptrdiff_t row, ptrdiff_t column = 0) const { return {first + row * stride + column, stride}; }
};
