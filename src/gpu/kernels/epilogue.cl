// What the two convolution kernels share: their arguments, and the fused store dx = gate > 0 ? sum + add : 0.

// `add` and `gate` may be null. The phase table holds the rows' phases and then the columns'.
#define CONV_PARAMETERS                                                                    \
  BUFFER(const Element, dy), BUFFER(const float, filter), BUFFER(const Phase, phases),     \
      BUFFER(const Element, add), BUFFER(const Element, gate), BUFFER(Element, dx), const ConvArguments a

#define APPLY_CONV_OFFSETS() \
  APPLY_OFFSET(dy);          \
  APPLY_OFFSET(filter);      \
  APPLY_OFFSET(phases);      \
  APPLY_OFFSET(add);         \
  APPLY_OFFSET(gate);        \
  APPLY_OFFSET(dx)

typedef struct {
  Index image;
  Index channel;
  Index row;
  Index column;
} Place;

FUNCTION Index offset_of(const ImageStrides* strides, Place place) {
  return place.image * (Index)strides->image + place.channel * (Index)strides->channel +
         place.row * (Index)strides->row + place.column * (Index)strides->column;
}

FUNCTION Index step_of(const ImageStrides* strides, bool along_row) {
  return (Index)(along_row ? strides->phase_column : strides->channel);
}

FUNCTION bool is_within(Index position, Int64 size) { return position >= 0 && position < (Index)size; }

// The quad starts at `place`, and runs along the channels or along one phase of the row.
FUNCTION void finish(const ConvArguments* a, const GLOBAL Element* add, const GLOBAL Element* gate,
                     GLOBAL Element* dx, Place place, bool along_row, int lanes, Quad sum) {
  if (add) sum += widen(fetch(add, offset_of(&a->add, place), step_of(&a->add, along_row), lanes));
  if (gate) {
    sum = where_positive(widen(fetch(gate, offset_of(&a->gate, place), step_of(&a->gate, along_row), lanes)), sum);
  }
  store(dx, offset_of(&a->dx, place), step_of(&a->dx, along_row), lanes, sum);
}
