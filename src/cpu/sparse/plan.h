// A convolution that skips the zeros in its source, of which a ReLU leaves half or more in both directions.
// It shares the dense engine's geometry, filter reader and epilogue.
//
// The zeros are found as it runs, so any source gives the right sums. Only a weight that is not finite makes
// a difference: times a zero, it gives 0 and not NaN.
#pragma once

#include <string>
#include <vector>

#include "cpu/conv/layer.h"
#include "cpu/conv/packer.h"

namespace retrograd::cpu::sparse {

class Plan {
 public:
  static bool applies(const conv::Layer& layer);
  // Whether it applies, and is expected to beat the dense engine when half of the source is zero.
  static bool pays(const conv::Layer& layer, ConvAlgorithm wanted);

  Plan(conv::Layer layer, const conv::Packer& packer, Executor* executor);

  // `source` is float32 with the channels last, and may hold any number of images.
  void run(const ConstView& source, conv::Epilogue epilogue, Executor* executor) const;

  [[nodiscard]] std::string describe() const;

 private:
  class Run;

  conv::Layer layer_;
  conv::Panels panels_;
  // With those that have no taps, since the epilogue must see their targets too.
  std::vector<conv::Phase> row_phases_;
  std::vector<conv::Phase> column_phases_;
  Index panel_depth_ = 0;
  // As [panel][tap, in the order of use][depth][channel].
  conv::Packed packed_;
};

}  // namespace retrograd::cpu::sparse
