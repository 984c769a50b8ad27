// What a launch passes by value. The host includes this file and every program embeds it, so the two cannot
// disagree. It is therefore in the C that C++, OpenCL C and CUDA share, and Int64 is defined before it.

// Division by `value` as a multiplication and a shift, exact for dividends below 2^31.
typedef struct {
  Int64 value;
  unsigned multiplier;
  unsigned shift;
} Divisor;

enum { kWalkAxes = 8, kWalkOperands = 9 };

typedef struct {
  Divisor size;
  Int64 stride[kWalkOperands];
} WalkAxis;

// An index space, innermost axis first, with each operand's strides. One axis is counted in quads, and has
// `lanes` elements. Where no axis can be, lane_axis is -1 and `lanes` is 1.
typedef struct {
  WalkAxis axes[kWalkAxes];
  Int64 lanes;
  Int64 count;
  int rank;
  int lane_axis;
} Walk;

enum { kReluDx, kReluDy, kReluX, kReluOperands };
enum { kReluQuadsPerThread = 2 };

typedef struct {
  Walk walk;
  int passes_nan;
} ReluArguments;

enum { kNormDy, kNormX, kNormGate, kNormDx, kNormMean, kNormVariance, kNormScale, kNormDscale, kNormDbias };

// A column is a quad with its own parameters, and a row is one term of each column's sums. Each is numbered
// by a range of the walk's axes. A group takes `width` columns of one slab of rows.
typedef struct {
  Walk walk;
  Divisor column_groups;
  Int64 columns;
  Int64 rows;
  Int64 slabs;
  int column_axes[2];
  int row_axes[2];
  int width;
  int parameter_type;
  float epsilon;
} BatchNormArguments;

enum { kNormRowsPerThread = 16 };

enum { kResampleDx, kResampleDy };

// For an axis of n inputs, the tables hold first[n], start[n + 1] and the weights from table[axis] on; that
// is -1 for an axis that is not resampled. The two innermost resampled axes are `inner` and `middle`.
typedef struct {
  Walk walk;
  Int64 table[kWalkAxes];
  int inner;
  int middle;
  int has_outer;
} ResampleArguments;

enum { kPackTarget, kPackWeight, kPackScale, kPackOperands };

typedef struct {
  Walk walk;
  int weight_type;
  int scale_type;
} PackArguments;

// Input `phase + stride * u` sums `taps` terms: term t is dy at `first_output + u - t * output_step`, times
// filter tap `first_tap + t * tap_step`.
typedef struct {
  Int64 first_output;
  int first_tap;
  int taps;
} Phase;

// One spatial axis. `pieces` counts what a phase is cut into: pixels, quads or runs.
typedef struct {
  Divisor phases;
  Divisor pieces;
  Int64 input;
  Int64 output;
  Int64 stride;
  Int64 tap_step;
  Int64 output_step;
  Int64 filter_stride;
} PhasedAxis;

// `phase_column` leads to the next pixel of the same phase.
typedef struct {
  Int64 image;
  Int64 channel;
  Int64 row;
  Int64 column;
  Int64 phase_column;
} ImageStrides;

enum { kDepthwiseRun = 4 };

typedef struct {
  PhasedAxis rows;
  PhasedAxis columns;
  ImageStrides dy;
  ImageStrides dx;
  ImageStrides add;
  ImageStrides gate;
  Divisor groups;
  Divisor channel_pieces;
  Int64 batch;
  Int64 group_inputs;
  Int64 group_outputs;
  // Between the packed filter's rows, in floats.
  Int64 pitch;
  // Whether neighbours in memory are neighbours in a row (channels-first) or in channel (channels-last).
  int dy_along_row;
  int dx_along_row;
} ConvArguments;
