// The vector code of resampling: sums of whole rows, and sums within a row.
#pragma once

#include "cpu/isa.h"
#include "cpu/resample/taps.h"
#include "cpu/resample/windows.h"
#include "cpu/tiles/block.h"

namespace retrograd::cpu {

// For each input i, row i - inputs.begin of `to` becomes the weighted sum of the rows of `from` that are its
// taps. Row 0 of `from` is the output `first_output`.
struct RowSum {
  Rows from;
  Index first_output = 0;
  Taps taps = {};
  Range inputs;
  Rows to;
  Index columns;
  // Only for sum_rows_in: the sum is multiplied by this, and perhaps added to what is there.
  float scale = 1;
  bool accumulate = false;
};

struct ResampleKernels {
  int lanes;
  // From dy's type to float32. It writes whole vectors.
  void (*sum_rows_in)(const RowSum& sum);
  // From float32 to dx's type.
  void (*sum_rows_out)(const RowSum& sum);
  // From float32 to dx's type. It reads up to two vectors past a row of `from`, and ignores what it finds.
  void (*sum_windows)(Rows from, const Windows& windows, Rows to, Extent extent);
};

ResampleKernels resample_kernels(Isa isa, DType dtype);

}  // namespace retrograd::cpu
