#pragma once
#include <cstddef>
#include <memory>
#include <new>

inline int divide_up(int count, int size) { return (count + size - 1) / size; }
inline int round_up(int count, int multiple) { return divide_up(count, multiple) * multiple; }

// An array on a cache line's boundary. It is not cleared, so pages that are never written take no memory.
template <class T>
class Buffer {
    static constexpr std::align_val_t LINE{64};
    struct Free {
        void operator()(T* values) const { ::operator delete(values, LINE); }
    };
    std::unique_ptr<T, Free> values;

  public:
    Buffer() = default;
    explicit Buffer(size_t rows, size_t columns = 1) : values((T*)::operator new(rows* columns * sizeof(T), LINE)) {}
    operator T*() const { return values.get(); }
};

// Rows of floats that belong to someone else
struct View {
    float* first;
    ptrdiff_t stride;
    float* operator[](ptrdiff_t row) const { return first + row * stride; }
    View at(ptrdiff_t row, ptrdiff_t column = 0) const { return {first + row * stride + column, stride}; }
};
