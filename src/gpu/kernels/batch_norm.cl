// One pass over the data writes dx and leaves two partial sums per slab and column. A second, small kernel
// adds up the slabs. The order of every sum follows from the shapes and strides alone.
//
// In channels-last data a quad's lanes are four channels; in channels-first data they are four terms of one
// channel, and are added together last.

// A thread's place in its group: `depth` threads share a column, and are `spacing` apart.
typedef struct {
  Index column;
  Index slab;
  int level;
  int depth;
  int spacing;
} Seat;

FUNCTION bool lanes_are_columns(const BatchNormArguments* a) { return a->column_axes[0] == 0; }

FUNCTION Seat seat_of(const BatchNormArguments* a, bool columns_first) {
  Seat seat;
  seat.depth = THREADS / a->width;
  seat.spacing = columns_first ? a->width : 1;
  seat.level = columns_first ? THREAD_ID / a->width : THREAD_ID % seat.depth;
  seat.slab = GROUP_ID;
  seat.column = take(&seat.slab, &a->column_groups) * a->width +
                (columns_first ? THREAD_ID % a->width : THREAD_ID / seat.depth);
  return seat;
}

// Adds up each column's threads as a tree. Its thread of level 0 then finds the two sums in its own places.
FUNCTION void reduce(LOCAL Quad* sums, Seat seat, Quad scale_sum, Quad bias_sum) {
  sums[THREAD_ID] = scale_sum;
  sums[THREADS + THREAD_ID] = bias_sum;
  ROLLED for (int reach = THREADS / 2; reach > 0; reach /= 2) {
    BARRIER();
    if (reach < seat.depth && seat.level < reach) {
      sums[THREAD_ID] += sums[THREAD_ID + reach * seat.spacing];
      sums[THREADS + THREAD_ID] += sums[THREADS + THREAD_ID + reach * seat.spacing];
    }
  }
}

FUNCTION Quad parameter(const BatchNormArguments* a, const GLOBAL char* data, const Index* at, int operand,
                        int lanes) {
  if (!lanes_are_columns(a)) return splat(load_any(data, a->parameter_type, at[operand]));
  return load_any_quad(data, a->parameter_type, at[operand], lane_step(&a->walk, operand), lanes);
}

FUNCTION Quad reciprocal_root(Quad a) {
  return VECTOR(Quad, 1.0f / sqrt(a.x), 1.0f / sqrt(a.y), 1.0f / sqrt(a.z), 1.0f / sqrt(a.w));
}

// x, gate, dx and partials may each be null.
KERNEL batch_norm(BUFFER(const Element, dy), BUFFER(const Element, x), BUFFER(const Element, gate),
                  BUFFER(Element, dx), BUFFER(const char, mean), BUFFER(const char, variance),
                  BUFFER(const char, scale), BUFFER(Quad, partials), const BatchNormArguments a) {
  SHARED Quad sums[2 * THREADS];
  APPLY_OFFSET(dy);
  APPLY_OFFSET(x);
  APPLY_OFFSET(gate);
  APPLY_OFFSET(dx);
  APPLY_OFFSET(mean);
  APPLY_OFFSET(variance);
  APPLY_OFFSET(scale);
  APPLY_OFFSET(partials);
  const Seat seat = seat_of(&a, lanes_are_columns(&a));
  Quad scale_sum = splat(0.0f);
  Quad bias_sum = splat(0.0f);
  if (seat.column < (Index)a.columns) {
    Index origin[kNormScale + 1] = {0, 0, 0, 0, 0, 0, 0};
    int lanes = 4;
    locate(&a.walk, a.column_axes[0], a.column_axes[1], seat.column, kNormScale + 1, origin, &lanes);
    const Quad centre = parameter(&a, mean, origin, kNormMean, lanes);
    const Quad factor = parameter(&a, scale, origin, kNormScale, lanes) *
                        reciprocal_root(parameter(&a, variance, origin, kNormVariance, lanes) + splat(a.epsilon));
    Index row = seat.slab * kNormRowsPerThread * seat.depth + seat.level;
    ROLLED for (int i = 0; i < kNormRowsPerThread && row < (Index)a.rows; ++i, row += seat.depth) {
      Index at[kNormDx + 1] = {origin[0], origin[1], origin[2], origin[3]};
      locate(&a.walk, a.row_axes[0], a.row_axes[1], row, kNormDx + 1, at, &lanes);
      const Fetched incoming = fetch(dy, at[kNormDy], lane_step(&a.walk, kNormDy), lanes);
      const Fetched input = fetch(x, at[kNormX], lane_step(&a.walk, kNormX), x ? lanes : 0);
      const Fetched mask = fetch(gate, at[kNormGate], lane_step(&a.walk, kNormGate), gate ? lanes : 0);
      const Quad gradient = gate ? where_positive(widen(mask), widen(incoming)) : widen(incoming);
      // A dead lane would turn an infinite mean into NaN.
      const Quad live = splat((float)lanes) - VECTOR(Quad, 0.0f, 1.0f, 2.0f, 3.0f);
      scale_sum += gradient * where_positive(live, widen(input) - centre);
      bias_sum += gradient;
      store(dx, at[kNormDx], lane_step(&a.walk, kNormDx), dx ? lanes : 0, gradient * factor);
    }
  }
  reduce(sums, seat, scale_sum, bias_sum);
  if (partials && seat.level == 0 && seat.column < (Index)a.columns) {
    const Index at = 2 * (seat.slab * (Index)a.columns + seat.column);
    partials[at] = sums[THREAD_ID];
    partials[at + 1] = sums[THREADS + THREAD_ID];
  }
}

FUNCTION Quad join_lanes(const BatchNormArguments* a, Quad sum) {
  return lanes_are_columns(a) ? sum : splat((sum.x + sum.y) + (sum.z + sum.w));
}

FUNCTION void store_parameter(const BatchNormArguments* a, GLOBAL char* data, const Index* at, int operand,
                              int lanes, Quad value) {
  const Index step = lane_step(&a->walk, operand);
  if (a->parameter_type == DTYPE) {
    store((GLOBAL Element*)data, at[operand], step, lanes, value);
    return;
  }
  UNROLL for (int lane = 0; lane < 4; ++lane) {
    if (lane < lanes) ((GLOBAL float*)data)[at[operand] + lane * step] = lane_of(value, lane);
  }
}

// dscale or dbias may be null.
KERNEL batch_norm_sums(BUFFER(const Quad, partials), BUFFER(const char, variance), BUFFER(char, dscale),
                       BUFFER(char, dbias), const BatchNormArguments a) {
  SHARED Quad sums[2 * THREADS];
  APPLY_OFFSET(partials);
  APPLY_OFFSET(variance);
  APPLY_OFFSET(dscale);
  APPLY_OFFSET(dbias);
  const Seat seat = seat_of(&a, true);
  LongSum scale_sum = {splat(0.0f), splat(0.0f)};
  LongSum bias_sum = scale_sum;
  const Index slabs = seat.column < (Index)a.columns ? (Index)a.slabs : 0;
  for (Index slab = seat.level; slab < slabs; slab += seat.depth) {
    const Index at = 2 * (slab * (Index)a.columns + seat.column);
    add_to(&scale_sum, partials[at]);
    add_to(&bias_sum, partials[at + 1]);
  }
  reduce(sums, seat, scale_sum.value, bias_sum.value);
  if (seat.level == 0 && seat.column < (Index)a.columns) {
    Index at[kWalkOperands] = {0, 0, 0, 0, 0, 0, 0, 0, 0};
    int lanes = 1;
    locate(&a.walk, a.column_axes[0], a.column_axes[1], seat.column, kWalkOperands, at, &lanes);
    const Quad reciprocal = reciprocal_root(parameter(&a, variance, at, kNormVariance, lanes) + splat(a.epsilon));
    const Quad scaled = slabs > 0 ? join_lanes(&a, sums[THREAD_ID]) * reciprocal : splat(0.0f);
    store_parameter(&a, dscale, at, kNormDscale, dscale ? lanes : 0, scaled);
    store_parameter(&a, dbias, at, kNormDbias, dbias ? lanes : 0, join_lanes(&a, sums[THREADS + THREAD_ID]));
  }
}
