// The C interface: any call returns a status, and keeps the promises of Memory::check.
#include "retrograd/c_api.h"

#include "support.h"

namespace retrograd::fuzz {
namespace {

class Call {
 public:
  explicit Call(Draw& draw) : draw_(draw), dtype_(draw.between(0, 3)) {}

  void run() {
    const auto operation = draw_.one_of({&Call::conv, &Call::conv_plan, &Call::relu, &Call::batch_norm,
                                         &Call::resample, &Call::activation, &Call::pool});
    const retrograd_status status = (this->*operation)();
    if (status != RETROGRAD_OK) {
      require(status == RETROGRAD_INVALID_ARGUMENT || status == RETROGRAD_INVALID_TYPE,
              "a small call fails only for its arguments", retrograd_last_error());
      require_named(retrograd_last_error());
    }
    memory_.check(status == RETROGRAD_OK);
  }

 private:
  // As an older or a newer program would pass it, or one that did not set its size.
  template <class Struct>
  const Struct* sized(Struct given) {
    given.struct_size = draw_.mostly(sizeof given);
    const std::size_t bytes = given.struct_size > 4096 ? 0 : given.struct_size;
    char* kept = draw_.keep<char>(std::vector<char>(std::max(bytes, sizeof given)));
    std::memcpy(kept, &given, sizeof given);
    return reinterpret_cast<const Struct*>(kept);
  }

  int choice(int last) { return draw_.mostly(draw_.between(0, last)); }

  const retrograd_view* view(const Sizes& usual, bool is_output = false) {
    if (draw_.rarely()) return nullptr;
    const Sizes sizes = draw_.mostly(usual);
    Sizes strides = draw_.flip() ? draw_.strides(sizes, is_output) : Sizes();
    for (std::int64_t& stride : strides) {
      const bool reversed = draw_.between(0, 7) == 7;
      stride = draw_.mostly(static_cast<std::int64_t>(reversed ? 0 - std::uint64_t(stride) : stride));
    }
    const int dtype = draw_.mostly(dtype_);
    const std::size_t element_size = dtype == RETROGRAD_FLOAT64 ? 8 : (dtype == RETROGRAD_FLOAT32 ? 4 : 2);
    void* data = draw_.mostly(memory_.allocate(sizes, strides, element_size, is_output).origin);
    return sized(retrograd_view{0, data, dtype, static_cast<int>(sizes.size()),
                                draw_.mostly(draw_.keep<std::int64_t>(sizes)),
                                draw_.keep<std::int64_t>(strides)});
  }
  const retrograd_view* optional(const Sizes& sizes, bool is_output = false) {
    return draw_.flip() ? view(sizes, is_output) : nullptr;
  }

  const retrograd_executor* executor() {
    const auto backwards = +[](void* /*pool*/, int count, void (*worker)(void*, int), void* task) {
      while (count > 0) worker(task, --count);
    };
    return sized(retrograd_executor{0, nullptr, draw_.mostly(draw_.between(1, 7)), draw_.mostly(backwards)});
  }

  const retrograd_conv_options* options_of(const Convolution& conv) {
    const auto wide = [this](std::int64_t usual) { return draw_.mostly(usual); };
    const Convolution::Axis& height = conv.height;
    const Convolution::Axis& width = conv.width;
    return draw_.mostly(sized(retrograd_conv_options{
        .struct_size = 0,
        .stride = {wide(height.stride), wide(width.stride)},
        .dilation = {wide(height.dilation), wide(width.dilation)},
        .padding = {wide(height.before), wide(height.after), wide(width.before), wide(width.after)},
        .groups = wide(conv.groups),
        .padding_mode = draw_.mostly<int>(conv.is_same ? RETROGRAD_PADDING_SAME : RETROGRAD_PADDING_EXPLICIT),
        .algorithm = choice(RETROGRAD_ALGORITHM_WINOGRAD),
        .dy_scale = optional({conv.dy()[1]})}));
  }
  const retrograd_conv_run_options* run_options_of(const Convolution& conv) {
    return sized(retrograd_conv_run_options{0, optional(conv.dx()), optional(conv.dx()), executor()});
  }

  retrograd_status conv() {
    const Convolution conv(draw_);
    return retrograd_conv_input_grad(view(conv.dy()), view(conv.filter()), view(conv.dx(), true),
                                     options_of(conv), run_options_of(conv));
  }

  retrograd_status conv_plan() {
    const Convolution conv(draw_);
    Sizes input_shape = conv.dx();
    for (std::int64_t& size : input_shape) size = draw_.mostly(size);
    retrograd_conv_plan* plan = nullptr;
    retrograd_status status = retrograd_conv_plan_create(
        view(conv.filter()), draw_.mostly(input_shape.data()), options_of(conv), executor(), &plan);
    require((status == RETROGRAD_OK) == (plan != nullptr), "there is a plan exactly on success");
    if (plan != nullptr) {
      status = retrograd_conv_plan_run(plan, view(conv.dy()), view(conv.dx(), true), run_options_of(conv));
    }
    retrograd_conv_plan_destroy(plan);
    return status;
  }

  retrograd_status relu() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
    return retrograd_relu_grad(view(shape), view(shape), view(shape, true),
                               sized(retrograd_relu_options{0, choice(RETROGRAD_NAN_PASS), executor()}));
  }

  retrograd_status batch_norm() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
    const Sizes kept = shape.size() > 1 && draw_.flip() ? Sizes{shape[1]} : draw_.narrowed(shape);
    return retrograd_batch_norm_grad(
        view(shape), view(shape), view(kept), view(kept), view(kept), optional(shape, true),
        optional(kept, true), optional(kept, true),
        sized(retrograd_batch_norm_options{0, draw_.mostly(1e-5), optional(shape), executor()}));
  }

  retrograd_status resample() {
    const int rank = draw_.between(1, 8);
    const retrograd_view* dy = view(draw_.shape(rank));
    const auto per_axis = [&](bool is_given) {
      std::vector<double> values(is_given && dy != nullptr ? dy->rank : 0);
      for (double& value : values) value = draw_.mostly(draw_.between(1, 24) / 8.0);
      return draw_.mostly(draw_.keep<double>(values));
    };
    const bool is_linear = draw_.flip();
    const bool has_offsets = draw_.flip();
    const retrograd_resample_options options{
        .struct_size = 0,
        .mode = draw_.mostly<int>(is_linear ? RETROGRAD_RESAMPLE_LINEAR : RETROGRAD_RESAMPLE_NEAREST),
        .coordinates = has_offsets && draw_.flip()
                           ? RETROGRAD_COORDINATES_TENSORFLOW_DIRECTML
                           : choice(has_offsets ? 0 : RETROGRAD_COORDINATES_ALIGN_CORNERS),
        .rounding = choice(is_linear ? 0 : RETROGRAD_ROUNDING_HALF_UP),
        .scales = per_axis(draw_.flip()),
        .input_offsets = per_axis(has_offsets),
        .output_offsets = per_axis(has_offsets),
        .executor = executor()};
    return retrograd_resample_grad(dy, view(draw_.shape(rank), true), sized(options));
  }

  retrograd_status activation() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
#define RETROGRAD_NUMBER(name, NAME) RETROGRAD_ACTIVATION_##NAME,
    const int last_kind = std::max({RETROGRAD_FOR_EACH_CURVE(RETROGRAD_NUMBER)});
#undef RETROGRAD_NUMBER
    const retrograd_activation_options options{
        0, choice(last_kind), draw_.mostly(0.0), draw_.mostly(6.0), draw_.mostly(0.01), executor()};
    return retrograd_activation_grad(view(shape), view(shape), view(shape, true),
                                     draw_.mostly(sized(options)));
  }

  // A window moves as a filter does.
  retrograd_status pool() {
    Convolution conv(draw_);
    conv.group_outputs = conv.group_inputs;
    const retrograd_view* dy = view(conv.dy());
    const retrograd_view* dx = view(conv.dx(), true);
    const int kind = draw_.between(0, 2);
    if (kind == 0) return retrograd_adaptive_average_pool_grad(dy, dx, executor());

    const auto wide = [this](std::int64_t usual) { return draw_.mostly(usual); };
    const Convolution::Axis& height = conv.height;
    const Convolution::Axis& width = conv.width;
    const retrograd_pool_options* options = draw_.mostly(sized(retrograd_pool_options{
        .struct_size = 0,
        .window = {wide(height.taps), wide(width.taps)},
        .stride = {wide(height.stride), wide(width.stride)},
        .dilation = {wide(height.dilation), wide(width.dilation)},
        .padding = {wide(height.before), wide(height.after), wide(width.before), wide(width.after)},
        .padding_mode = draw_.mostly<int>(conv.is_same ? RETROGRAD_PADDING_SAME : RETROGRAD_PADDING_EXPLICIT),
        .ceil_mode = choice(1),
        .include_padding = choice(1),
        .executor = executor()}));
    return kind == 1 ? retrograd_max_pool_grad(dy, view(conv.dx()), dx, options)
                     : retrograd_average_pool_grad(dy, dx, options);
  }

  Draw& draw_;
  int dtype_;
  Memory memory_;
};

}  // namespace
}  // namespace retrograd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  retrograd::fuzz::Draw draw(data, size);
  retrograd::fuzz::Call(draw).run();
  return 0;
}
