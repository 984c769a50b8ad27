// Turns a filter of any type and strides into whole, aligned quads of float32, with dy_scale folded in.

// `scale` may be null.
KERNEL pack(BUFFER(const char, weights), BUFFER(const char, scale), BUFFER(float, packed), const PackArguments a) {
  APPLY_OFFSET(weights);
  APPLY_OFFSET(scale);
  APPLY_OFFSET(packed);
  const Index number = GROUP_ID * THREADS + THREAD_ID;
  if (number >= (Index)a.walk.count) return;
  Index at[kPackOperands] = {0, 0, 0};
  int lanes = 0;
  locate(&a.walk, 0, a.walk.rank, number, kPackOperands, at, &lanes);
  Quad value = load_any_quad(weights, a.weight_type, at[kPackWeight], lane_step(&a.walk, kPackWeight), lanes);
  if (scale) {
    value = value * load_any_quad(scale, a.scale_type, at[kPackScale], lane_step(&a.walk, kPackScale), lanes);
  }
  WRITE_VECTOR(Quad, packed + at[kPackTarget], value);
}
