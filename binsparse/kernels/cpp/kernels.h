// What every kernel shares: plain buffers, and vector instructions chosen at run time.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>

namespace nb = nanobind;

// Compiles a function once more for AVX2; the loader picks the copy that the processor can run.
// Put it on a plain function that does not throw, and let templates be inlined into that.
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones)
#define MULTIVERSIONED __attribute__((target_clones("avx2", "default")))
#endif
#endif
#ifndef MULTIVERSIONED
#define MULTIVERSIONED
#endif

// The memory of a C-contiguous Python object, never a converted copy of it. A Buffer is made and
// destroyed with the GIL held, so declare it before the `nb::gil_scoped_release`.
class Buffer {
 public:
  enum Access { kRead = PyBUF_SIMPLE, kWrite = PyBUF_WRITABLE };

  Buffer(nb::handle object, Access access) {
    if (PyObject_GetBuffer(object.ptr(), &view_, access) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  size_t bytes() const { return static_cast<size_t>(view_.len); }
  size_t item_bytes() const { return static_cast<size_t>(view_.itemsize); }
  size_t size() const { return item_bytes() ? bytes() / item_bytes() : 0; }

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
