// Where a plan gets its packed filter, which other plans may share.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/buffer.h"
#include "problem/conv.h"

namespace retrograd::cpu::conv {

using Packed = std::shared_ptr<const Buffer<float>>;

struct Packing {
  // Two layers of one filter, direction and instruction set pack it alike if they agree in this.
  std::string order;
  Index floats;
  std::function<void(const ConvFilter& filter, float* to)> pack;
};

using Packer = std::function<Packed(const Packing& packing)>;

// For a plan that shares nothing. It refers to `filter`.
inline Packer packer_of(const ConvFilter& filter) {
  return [&filter](const Packing& packing) {
    const auto packed = std::make_shared<const Buffer<float>>(packing.floats);
    packing.pack(filter, packed->data());
    return packed;
  };
}

}  // namespace retrograd::cpu::conv
