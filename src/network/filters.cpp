#include "network/filters.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/element.h"
#include "core/parallel.h"
#include "core/text.h"
#include "retrograd/network.h"

namespace retrograd::network {

using cpu::conv::Packed;

FilterStore::Layer::Layer(FilterStore& store, const ConstView& filter, const std::vector<double>& scale)
    : store_(store),
      filter_(filter),
      scale_(scale),
      fingerprint_(fingerprint({filter, ConstView(scale.data(), {std::ssize(scale)})}, store.executor_)) {}

cpu::conv::Packer FilterStore::Layer::packer(const std::string& direction) {
  return [this, direction](const cpu::conv::Packing& packing) {
    const std::string key = concat(fingerprint_, " ", direction, " ", packing.order);
    if (auto offered = store_.offered_.extract(key)) store_.used_.insert(std::move(offered));
    Packed& packed = store_.used_[key];
    if (!packed) {
      packed = store_.memory_for(packing.floats);
      packing.pack({scaled(), {}}, packed->data());
    }
    return packed;
  };
}

// In float32, with the scale folded in.
ConstView FilterStore::Layer::scaled() {
  if (scale_.empty() && filter_.dtype() == DType::float32) return filter_;
  const Shape& shape = filter_.shape();
  const Strides& strides = filter_.strides();
  const Index count = element_count(shape);
  if (store_.scaled_.size() < count) store_.scaled_ = Buffer<float>(count);
  float* const all = store_.scaled_.data();
  // A filter's usual layouts are kept, so that each output channel is one run.
  const ConstView last(all, shape, Layout::channels_last);
  const ConstView first(all, shape);
  const auto matches = [&](const ConstView& view) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && view.strides()[axis] != strides[axis]) return false;
    }
    return filter_.dtype() == DType::float32;
  };
  const bool is_run = matches(first) || matches(last);
  if (!std::exchange(is_scaled_, true)) {
    const Index size = count / shape[0];
    Team(store_.executor_, static_cast<double>(count)).run_ranges(shape[0], [&](Index begin, Index end) {
      for (Index k = begin; k < end; ++k) {
        const double factor = scale_.empty() ? 1 : scale_[k];
        const auto fill = [&](const auto& weight) {
          for (Index i = k * size; i < (k + 1) * size; ++i) all[i] = static_cast<float>(weight(i) * factor);
        };
        if (is_run) {
          fill([from = static_cast<const float*>(filter_.data())](Index i) { return from[i]; });
        } else {
          fill([&](Index i) { return load_element(filter_, offset_of(i, shape, strides)); });
        }
      }
    });
  }
  return matches(last) ? last : first;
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
