// What every kernel shares: plain buffers, and releasing the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "vectors.h"

namespace nb = nanobind;

inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 1);
#endif
}

// The memory of a C-contiguous Python object, never a converted copy of it. A Buffer is made and
// destroyed with the GIL held, so declare it before the `nb::gil_scoped_release`.
class Buffer {
 public:
  enum Access { kRead = PyBUF_SIMPLE, kWrite = PyBUF_WRITABLE, kTyped = PyBUF_RECORDS_RO };

  Buffer(nb::handle object, Access access) {
    if (PyObject_GetBuffer(object.ptr(), &view_, access) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  size_t bytes() const { return static_cast<size_t>(view_.len); }
  size_t item_bytes() const { return static_cast<size_t>(view_.itemsize); }
  size_t size() const { return item_bytes() ? bytes() / item_bytes() : 0; }

  // Of a kTyped buffer: how many values that are not negative its type has, up to 2^63. 0 unless
  // it is one aligned, contiguous row of native integers.
  uint64_t integer_limit() const {
    const char* code =
        view_.format[0] && !view_.format[1] ? std::strchr("bhilqBHILQ", view_.format[0]) : nullptr;
    if (!code || view_.ndim != 1 || !PyBuffer_IsContiguous(&view_, 'C')) return 0;
    return uint64_t{1} << std::min<size_t>(8 * item_bytes() - (*code >= 'a'), 63);
  }

  template <typename T = char>
  T* data() const {
    if (bytes() && reinterpret_cast<uintptr_t>(view_.buf) % alignof(T) != 0) {
      throw nb::value_error("the buffer is not aligned");
    }
    return static_cast<T*>(view_.buf);
  }

 private:
  Py_buffer view_;
};

// Calls the visitor with the items as unsigned words of their own width.
template <typename Visitor>
auto visit_words(const Buffer& buffer, Visitor visitor) {
  switch (buffer.item_bytes()) {
    case 1:
      return visitor(buffer.data<const uint8_t>());
    case 2:
      return visitor(buffer.data<const uint16_t>());
    case 4:
      return visitor(buffer.data<const uint32_t>());
    case 8:
      return visitor(buffer.data<const uint64_t>());
  }
  throw nb::value_error("items must have 1, 2, 4 or 8 bytes");
}

// Calls the visitor with the width of a value, as a constant.
template <typename Visitor>
bool visit_width(const Buffer& values, Visitor visitor) {
  switch (values.item_bytes()) {
    case 1:
      return visitor(std::integral_constant<size_t, 1>{});
    case 2:
      return visitor(std::integral_constant<size_t, 2>{});
    case 4:
      return visitor(std::integral_constant<size_t, 4>{});
    case 8:
      return visitor(std::integral_constant<size_t, 8>{});
    case 16:
      return visitor(std::integral_constant<size_t, 16>{});
  }
  throw nb::value_error("values must have 1, 2, 4, 8 or 16 bytes");
}

// Releases the GIL for work on this many bytes, unless taking it back could cost more than the
// work.
class WithoutGil {
 public:
  explicit WithoutGil(size_t bytes) {
    if (bytes >= 16384) released_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> released_;
};
