// The arrays that lines of entries are parsed into and printed from.
#pragma once

#include <deque>
#include <vector>

#include "kernels.h"

// For `count` entries: an array of indices for each axis, and `fields` 8-byte numbers an entry.
class Columns {
 public:
  Columns(nb::list indices, nb::handle values, size_t count, Buffer::Access access)
      : count(count), values_(values, access) {
    for (nb::handle axis : indices) {
      const Buffer& buffer = indices_.emplace_back(axis, access);
      if (buffer.size() != count || buffer.item_bytes() != index_bytes()) {
        throw nb::value_error("the indices differ in length or type");
      }
    }
    fields = count ? values_.bytes() / 8 / count : 0;
    if (values_.bytes() != fields * count * 8) throw nb::value_error("the values do not fit");
  }

  // Calls `job(index pointers, value pointer)` in their own types. `kind` is NumPy's.
  template <typename Job>
  auto visit(char kind, Job job) const {
    if (index_bytes() == 4) return visit_as<int32_t>(kind, job);
    if (index_bytes() == 8) return visit_as<int64_t>(kind, job);
    throw nb::value_error("indices must have 32 or 64 bits");
  }

  size_t rank() const { return indices_.size(); }

  size_t count, fields;

 private:
  size_t index_bytes() const { return indices_.empty() ? 8 : indices_.front().item_bytes(); }

  template <typename Index, typename Job>
  auto visit_as(char kind, Job job) const {
    std::vector<Index*> axes;
    for (const Buffer& axis : indices_) axes.push_back(axis.data<Index>());
    if (kind == 'i') return job(axes, values_.data<int64_t>());
    if (kind == 'u') return job(axes, values_.data<uint64_t>());
    if (kind == 'f' || kind == 'c') return job(axes, values_.data<double>());
    throw nb::value_error("the values are not numbers");
  }

  Buffer values_;
  std::deque<Buffer> indices_;
};
