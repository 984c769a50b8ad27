// The input gradient where each group has one input channel. A thread owns one quad in each of kDepthwiseRun
// rows of a stride phase. The quad is four channels of a channels-last dx, or four columns of a channels-first
// one, and neighbouring threads go on in the same direction. The rows share a window that slides up dy, so
// each further row of the filter costs one load, not four.

// Dead lanes and rows outside dy read as 0.
FUNCTION Quad load_row(const ConvArguments* a, const GLOBAL Element* dy, Index at, Index row, Index step,
                       int first, int end) {
  if (!is_within(row, a->rows.output)) return splat(0.0f);
  return widen(fetch_between(dy, at + row * (Index)a->dy.row, step, first, end));
}

KERNEL depthwise(CONV_PARAMETERS) {
  APPLY_CONV_OFFSETS();
  const bool along_row = a.dx_along_row;
  Index number = GROUP_ID * THREADS + THREAD_ID;
  Index channel = along_row ? 0 : 4 * take(&number, &a.channel_pieces);
  const Index column_phase = take(&number, &a.columns.phases);
  const Index first_column = (along_row ? 4 : 1) * take(&number, &a.columns.pieces);
  const Index row_phase = take(&number, &a.rows.phases);
  const Index first_row = kDepthwiseRun * take(&number, &a.rows.pieces);
  if (along_row) channel = take(&number, &a.channel_pieces);
  const Index image = number;
  if (image >= (Index)a.batch) return;

  const Phase rows = phases[row_phase];
  const Phase columns = phases[(Index)a.rows.phases.value + column_phase];
  const Index multiplier = (Index)a.group_outputs;
  const int channels = live_lanes((Index)a.groups.value - channel);
  const Index step = along_row ? (Index)a.dy.column : multiplier * (Index)a.dy.channel;

  Quad sums[kDepthwiseRun];
  Quad window[kDepthwiseRun];
  UNROLL for (int i = 0; i < kDepthwiseRun; ++i) sums[i] = window[i] = splat(0.0f);
  ROLLED for (Index m = 0; m < multiplier; ++m) {
    ROLLED for (int column_tap = 0; column_tap < columns.taps; ++column_tap) {
      const Place source = {image, channel * multiplier + m, 0,
                            first_column + (Index)columns.first_output - column_tap * (Index)a.columns.output_step};
      const int first = along_row ? live_lanes(-source.column) : 0;
      const int end = along_row                                    ? live_lanes((Index)a.columns.output - source.column)
                      : is_within(source.column, a.columns.output) ? channels
                                                                   : 0;
      if (first >= end) continue;
      const Index at = offset_of(&a.dy, source);
      const GLOBAL float* weights =
          filter + ((columns.first_tap + column_tap * (Index)a.columns.tap_step) * (Index)a.columns.filter_stride +
                    m * (Index)a.pitch + channel);
      ROLLED for (int row_tap = 0; row_tap < rows.taps; ++row_tap) {
        const Index row = first_row + (Index)rows.first_output - row_tap * (Index)a.rows.output_step;
        const bool slides = row_tap > 0 && a.rows.output_step == 1;
        UNROLL for (int i = kDepthwiseRun - 1; i > 0; --i) {
          window[i] = slides ? window[i - 1] : load_row(&a, dy, at, row + i, step, first, end);
        }
        window[0] = load_row(&a, dy, at, row, step, first, end);
        const Index tap = (rows.first_tap + row_tap * (Index)a.rows.tap_step) * (Index)a.rows.filter_stride;
        const Quad weight = along_row ? splat(weights[tap]) : READ_VECTOR(Quad, weights + tap);
        UNROLL for (int i = 0; i < kDepthwiseRun; ++i) sums[i] += window[i] * weight;
      }
    }
  }

  Place place = {image, channel, 0, column_phase + first_column * (Index)a.columns.stride};
  int columns_left = 0;
  UNROLL for (int i = 0; i < 4; ++i) {
    columns_left += place.column + i * (Index)a.columns.stride < (Index)a.columns.input;
  }
  UNROLL for (int i = 0; i < kDepthwiseRun; ++i) {
    place.row = row_phase + (first_row + i) * (Index)a.rows.stride;
    if (place.row < (Index)a.rows.input && columns_left > 0) {
      finish(&a, add, gate, dx, place, along_row, along_row ? columns_left : channels, sums[i]);
    }
  }
}
