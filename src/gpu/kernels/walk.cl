// From a thread's number to its place in each tensor.

// Returns *number modulo the divisor, and leaves the quotient in *number.
FUNCTION Index take(Index* number, const Divisor* divisor) {
  const Index whole = *number;
#if WIDE
  *number = whole / divisor->value;
#else
  *number = (Index)((multiply_high((unsigned)whole, divisor->multiplier) + (unsigned)whole) >> divisor->shift);
#endif
  return whole - *number * (Index)divisor->value;
}

FUNCTION Index lane_step(const Walk* walk, int operand) {
  return (Index)walk->axes[walk->lane_axis < 0 ? 0 : walk->lane_axis].stride[operand];
}

// Adds to at[] the offsets of quad `number` of the axes [begin, end). If the lane axis is among them, *lanes
// becomes the count of the quad's live lanes.
FUNCTION void locate(const Walk* walk, int begin, int end, Index number, int operands, Index* at, int* lanes) {
  ROLLED for (int axis = begin; axis < end; ++axis) {
    Index position = take(&number, &walk->axes[axis].size);
    if (axis == walk->lane_axis) {
      position *= 4;
      *lanes = live_lanes((Index)walk->lanes - position);
    }
    UNROLL for (int i = 0; i < operands; ++i) at[i] += position * (Index)walk->axes[axis].stride[i];
  }
}
