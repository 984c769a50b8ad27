#include "network/cpu/filters.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/element.h"
#include "core/parallel.h"
#include "core/text.h"
#include "retrograd/network.h"

namespace retrograd::network {

using cpu::conv::Packed;

cpu::conv::Packer FilterStore::packer(const Source& source, const std::string& direction) {
  if (!source_ || source_->layer != source.layer) {
    source_ = source;
    const ConstView scale(source.scale.data(), {std::ssize(source.scale)});
    fingerprint_ = fingerprint({source.filter, scale}, executor_);
    is_scaled_ = false;
  }
  return [this, direction](const cpu::conv::Packing& packing) {
    const std::string key = concat(fingerprint_, " ", direction, " ", packing.order);
    if (auto offered = offered_.extract(key)) used_.insert(std::move(offered));
    Packed& packed = used_[key];
    if (!packed) {
      packed = memory_for(packing.floats);
      packing.pack({scaled(), {}}, packed->data());
    }
    return packed;
  };
}

ConstView FilterStore::scaled() {
  const ConstView& filter = source_->filter;
  const std::span<const double> scale = source_->scale;
  if (scale.empty() && filter.dtype() == DType::float32) return filter;
  const Shape& shape = filter.shape();
  const Strides& strides = filter.strides();
  const Index count = element_count(shape);
  if (scaled_.size() < count) scaled_ = Buffer<float>(count);
  float* const all = scaled_.data();
  // A filter's usual layouts are kept, so that each output channel is one run.
  const ConstView last(all, shape, Layout::channels_last);
  const ConstView first(all, shape);
  const auto matches = [&](const ConstView& view) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && view.strides()[axis] != strides[axis]) return false;
    }
    return filter.dtype() == DType::float32;
  };
  const Index groups = source_->transposed_groups;
  const bool is_last = groups == 0 && matches(last);
  const bool is_run = is_last || matches(first);
  if (!std::exchange(is_scaled_, true)) {
    const Index size = count / shape[0];
    Team(executor_, static_cast<double>(count)).run_ranges(shape[0], [&](Index begin, Index end) {
      for (Index k = begin; k < end; ++k) {
        // A row has one factor, or a transposed one has a factor for each of its columns.
        const Index columns = groups == 0 ? 1 : shape[1];
        const Index channel = groups == 0 ? k : k / (shape[0] / groups) * columns;
        const auto fill = [&](const auto& weight) {
          for (Index c = 0, i = k * size; c < columns; ++c) {
            const double factor = scale.empty() ? 1 : scale[channel + c];
            for (const Index stop = i + size / columns; i < stop; ++i)
              all[i] = static_cast<float>(weight(i) * factor);
          }
        };
        if (is_run) {
          fill([from = static_cast<const float*>(filter.data())](Index i) { return from[i]; });
        } else {
          fill([&](Index i) { return load_element(filter, offset_of(i, shape, strides)); });
        }
      }
    });
  }
  return is_last ? last : first;
}

Packed FilterStore::memory_for(Index floats) {
  const auto spare = std::ranges::find_if(offered_, [&](const auto& entry) {
    return entry.second->size() == floats && entry.second.use_count() == 1;
  });
  if (spare == offered_.end()) return std::make_shared<const Buffer<float>>(floats);
  // Its last reader may have been another thread.
  std::atomic_thread_fence(std::memory_order_acquire);
  return std::move(offered_.extract(spare).mapped());
}

}  // namespace retrograd::network
