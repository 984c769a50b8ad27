// Each element of dx gathers the outputs that read it. Threads follow dx's memory order, and a quad lies along
// the innermost axis that is not resampled: four channels, which share every table entry, in either layout.

// What one input gathers along one axis. Entry 0 of the tables is the weight 1, for an axis that is not there.
typedef struct {
  Index first;
  Index count;
  Index weights;
  Index stride;
} Span;

FUNCTION Span span_of(const ResampleArguments* a, const GLOBAL int* tables, int axis, Index input) {
  const Index inputs = (Index)a->walk.axes[axis].size.value;
  const Index first = (Index)a->table[axis];
  const Index start = first + inputs;
  const Span span = {tables[first + input], tables[start + input + 1] - tables[start + input],
                     start + inputs + 1 + tables[start + input], (Index)a->walk.axes[axis].stride[kResampleDy]};
  return span;
}

FUNCTION float weight_of(const GLOBAL int* tables, Span span, Index k) {
  return float_of_bits((unsigned)tables[span.weights + k]);
}

// Resampled axes beyond two share one loop. Moves *at to its term number `term`, and returns the weight.
FUNCTION float outer_term(const ResampleArguments* a, const GLOBAL int* tables, Index number, Index term,
                          Index* at) {
  float weight = 1.0f;
  ROLLED for (int axis = 0; axis < a->walk.rank; ++axis) {
    const Index position = take(&number, &a->walk.axes[axis].size);
    if (a->table[axis] < 0 || axis <= a->middle) continue;
    const Span span = span_of(a, tables, axis, position);
    const Index k = term % span.count;
    term /= span.count;
    *at += k * span.stride;
    weight *= weight_of(tables, span, k);
  }
  return weight;
}

// The most terms that are added up without compensation.
#define BLOCK 64

KERNEL resample(BUFFER(const Element, dy), BUFFER(const int, tables), BUFFER(Element, dx),
                const ResampleArguments a) {
  APPLY_OFFSET(dy);
  APPLY_OFFSET(tables);
  APPLY_OFFSET(dx);
  const Index number = GROUP_ID * THREADS + THREAD_ID;
  if (number >= (Index)a.walk.count) return;

  Span inner = {0, 1, 0, 0};
  Span middle = inner;
  Index outer_terms = 1;
  Index source = 0;
  Index target = 0;
  int lanes = 1;
  Index rest = number;
  ROLLED for (int axis = 0; axis < a.walk.rank; ++axis) {
    Index position = take(&rest, &a.walk.axes[axis].size);
    if (axis == a.walk.lane_axis) {
      position *= 4;
      lanes = live_lanes((Index)a.walk.lanes - position);
    }
    target += position * (Index)a.walk.axes[axis].stride[kResampleDx];
    if (a.table[axis] >= 0) {
      const Span span = span_of(&a, tables, axis, position);
      if (axis == a.inner) inner = span;
      if (axis == a.middle) middle = span;
      if (axis != a.inner && axis != a.middle) outer_terms *= span.count;
      position = span.count > 0 ? span.first : 0;
    }
    source += position * (Index)a.walk.axes[axis].stride[kResampleDy];
  }

  const Index step = lane_step(&a.walk, kResampleDy);
  LongSum sum = {splat(0.0f), splat(0.0f)};
  ROLLED for (Index term = 0; term < outer_terms; ++term) {
    Index at = source;
    const float outer_weight = a.has_outer ? outer_term(&a, tables, number, term, &at) : 1.0f;
    ROLLED for (Index j = 0; j < middle.count; ++j) {
      const float weight = outer_weight * weight_of(tables, middle, j);
      ROLLED for (Index begin = 0; begin < inner.count; begin += BLOCK) {
        const Index end = inner.count - begin < BLOCK ? inner.count : begin + BLOCK;
        Quad block = splat(0.0f);
        for (Index k = begin; k < end; ++k) {
          const Fetched gradient = fetch(dy, at + j * middle.stride + k * inner.stride, step, lanes);
          block += widen(gradient) * splat(weight_of(tables, inner, k));
        }
        add_to(&sum, block * splat(weight));
      }
    }
  }
  store(dx, target, lane_step(&a.walk, kResampleDx), lanes, sum.value);
}
