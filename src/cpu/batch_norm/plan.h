// How a batch normalization is cut up. The tiles that share their parameters form a channel block. A task is
// a whole channel block, or where channel blocks are few, one of its parts, whose sums are then added in
// order. The cut depends on the tensors alone, so the bits are the same for any thread count.
#pragma once

#include <optional>

#include "cpu/tiles/tiling.h"
#include "problem/batch_norm.h"

namespace retrograd::cpu {

class BatchNormPlan {
 public:
  enum Operand : std::uint8_t { kDy, kX, kGate, kDx, kMean, kVariance, kScale, kDscale, kDbias };

  // The problem outlives the plan.
  explicit BatchNormPlan(const BatchNormProblem& problem);
  BatchNormPlan(const BatchNormPlan&) = delete;
  BatchNormPlan& operator=(const BatchNormPlan&) = delete;
  ~BatchNormPlan() = default;

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] const Axes& channel_blocks() const { return channel_blocks_; }
  // The tiles of one channel block.
  [[nodiscard]] const Axes& members() const { return members_; }
  [[nodiscard]] Index parts() const { return parts_; }

  // Whether the parameters change from row to row, and from column to column.
  [[nodiscard]] bool varies_by_row() const { return by_row_; }
  [[nodiscard]] bool varies_by_column() const { return by_column_; }
  [[nodiscard]] Extent parameters_of(Extent tile) const {
    return {by_row_ ? tile.rows : 1, by_column_ ? tile.columns : 1};
  }

  // Rows of few channels fill no vector, so kernels take this many as one, with the parameters repeated.
  [[nodiscard]] Index fold() const { return fold_; }
  // The most parameters that a kernel sees, repeats included.
  [[nodiscard]] Index most_parameters() const { return most_parameters_; }

 private:
  [[nodiscard]] Index choose_fold(const BatchNormProblem& problem) const;

  std::optional<ConstView> dx_;
  std::optional<ConstView> dscale_;
  std::optional<ConstView> dbias_;
  Tiling tiling_;
  bool by_row_;
  bool by_column_;
  Axes channel_blocks_;
  Axes members_;
  Index parts_ = 1;
  Index fold_ = 1;
  Index most_parameters_ = 1;
};

}  // namespace retrograd::cpu
