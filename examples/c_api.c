/* A convolution's input gradient through a plan. */
#include <retrograd/c_api.h>
#include <stdio.h>

int main(void) {
  const float filter[] = {3, 4}, dy[] = {1, 2};
  float dx[4];
  const int64_t pair_shape[] = {1, 1, 1, 2}, dx_shape[] = {1, 1, 1, 4};
  const retrograd_view filter_view = RETROGRAD_VIEW_INIT(filter, RETROGRAD_FLOAT32, 4, pair_shape);
  const retrograd_view dy_view = RETROGRAD_VIEW_INIT(dy, RETROGRAD_FLOAT32, 4, pair_shape);
  const retrograd_view dx_view = RETROGRAD_VIEW_INIT(dx, RETROGRAD_FLOAT32, 4, dx_shape);

  retrograd_conv_options options = RETROGRAD_CONV_OPTIONS_INIT;
  options.stride[1] = 2;

  retrograd_conv_plan* plan = NULL;
  retrograd_status status = retrograd_conv_plan_create(&filter_view, dx_shape, &options, NULL, &plan);
  if (status == RETROGRAD_OK) status = retrograd_conv_plan_run(plan, &dy_view, &dx_view, NULL);
  retrograd_conv_plan_destroy(plan);
  if (status != RETROGRAD_OK) {
    fprintf(stderr, "%s\n", retrograd_last_error());
    return 1;
  }

  printf("%g %g %g %g\n", dx[0], dx[1], dx[2], dx[3]); /* Prints: 3 4 6 8 */
  return 0;
}
