// dx = x > 0 ? dy : 0. A thread issues all its loads before it uses any.

FUNCTION float nan_as(float x, float stand_in) { return isnan(x) ? stand_in : x; }

KERNEL relu(BUFFER(const Element, dy), BUFFER(const Element, x), BUFFER(Element, dx), const ReluArguments a) {
  APPLY_OFFSET(dy);
  APPLY_OFFSET(x);
  APPLY_OFFSET(dx);
  Fetched gradients[kReluQuadsPerThread];
  Fetched inputs[kReluQuadsPerThread];
  Index targets[kReluQuadsPerThread];
  int lanes[kReluQuadsPerThread];
  UNROLL for (int i = 0; i < kReluQuadsPerThread; ++i) {
    const Index number = (GROUP_ID * kReluQuadsPerThread + i) * THREADS + THREAD_ID;
    Index at[kReluOperands] = {0, 0, 0};
    lanes[i] = 0;
    if (number < (Index)a.walk.count) locate(&a.walk, 0, a.walk.rank, number, kReluOperands, at, &lanes[i]);
    gradients[i] = fetch(dy, at[kReluDy], lane_step(&a.walk, kReluDy), lanes[i]);
    inputs[i] = fetch(x, at[kReluX], lane_step(&a.walk, kReluX), lanes[i]);
    targets[i] = at[kReluDx];
  }
  const float stand_in = (float)a.passes_nan;
  UNROLL for (int i = 0; i < kReluQuadsPerThread; ++i) {
    const Quad input = widen(inputs[i]);
    const Quad gate = VECTOR(Quad, nan_as(input.x, stand_in), nan_as(input.y, stand_in),
                             nan_as(input.z, stand_in), nan_as(input.w, stand_in));
    store(dx, targets[i], lane_step(&a.walk, kReluDx), lanes[i], where_positive(gate, widen(gradients[i])));
  }
}
