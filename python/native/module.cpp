// The extension module. Its functions take every argument by position; the signatures, defaults and
// docstrings that users see are in the Python package. Each converts its arguments, then runs without the
// GIL.
#include <nanobind/nanobind.h>

#include <optional>
#include <utility>

#include "arguments.h"
#include "array.h"
#include "pytorch.h"
#include "raw_ops.h"
#include "retrograd/retrograd.h"

namespace retrograd::python {
namespace {

using Object = nb::handle;

constexpr const char* kConv = "conv_input_grad";

template <class Call>
auto without_gil(const Call& call) {
  const nb::gil_scoped_release release;
  return call();
}

// What a plan and a one-shot call share.
struct ConvSetup {
  ConvSetup(Object weight_value, Object shape, Object stride, Object padding, Object dilation, Object groups,
            Object scale, Object algorithm)
      : weight(Array::input({kConv, "weight", weight_value})),
        dy_scale(Array::optional_input({kConv, "dy_scale", scale})),
        input_shape(Argument(kConv, "input_shape", shape).shape()),
        options{.stride = Argument(kConv, "stride", stride).height_width(),
                .padding = Argument(kConv, "padding", padding).padding(),
                .dilation = Argument(kConv, "dilation", dilation).height_width(),
                .groups = Argument(kConv, "groups", groups).integer(),
                .dy_scale = view_of(dy_scale),
                .algorithm = Argument(kConv, "algorithm", algorithm)
                                 .choice<ConvAlgorithm>({{"auto", ConvAlgorithm::automatic},
                                                         {"direct", ConvAlgorithm::direct},
                                                         {"winograd", ConvAlgorithm::winograd}})} {}

  Array weight;
  std::optional<Array> dy_scale;
  Shape input_shape;
  ConvOptions options;
};

template <class Run>
nb::object run_conv(const Shape& input_shape, Object dy_value, Object add_value, Object gate_value,
                    Object out, const Run& run) {
  const Array dy = Array::input({kConv, "dy", dy_value});
  const auto add = Array::optional_input({kConv, "add", add_value});
  const auto gate = Array::optional_input({kConv, "gate", gate_value});
  const Array dx = dy.output({kConv, "out", out}, input_shape);
  const ConvRunOptions options{.add = view_of(add), .gate = view_of(gate), .executor = dy.executor()};
  without_gil([&] { run(dy.view(), dx.view(), options); });
  return dx.result();
}

nb::object conv_once(Object dy, Object weight, Object input_shape, Object stride, Object padding,
                     Object dilation, Object groups, Object dy_scale, Object algorithm, Object add,
                     Object gate, Object out) {
  const ConvSetup setup(weight, input_shape, stride, padding, dilation, groups, dy_scale, algorithm);
  return run_conv(setup.input_shape, dy, add, gate, out,
                  [&](const ConstView& incoming, const View& dx, const ConvRunOptions& options) {
                    conv_input_grad(incoming, setup.weight.view(), dx, setup.options, options);
                  });
}

ConvInputGrad plan_conv(Object weight, Object input_shape, Object stride, Object padding, Object dilation,
                        Object groups, Object dy_scale, Object algorithm) {
  const ConvSetup setup(weight, input_shape, stride, padding, dilation, groups, dy_scale, algorithm);
  return without_gil([&] {
    return ConvInputGrad(setup.weight.view(), setup.input_shape, setup.options, setup.weight.executor());
  });
}

nb::object run_plan(const ConvInputGrad& plan, Object dy, Object add, Object gate, Object out) {
  return run_conv(plan.input_shape(), dy, add, gate, out,
                  [&](const ConstView& incoming, const View& dx, const ConvRunOptions& options) {
                    plan.run(incoming, dx, options);
                  });
}

nb::object relu(Object dy_value, Object x_value, Object nan, Object out) {
  constexpr const char* kName = "relu_grad";
  const Array dy = Array::input({kName, "dy", dy_value});
  const Array x = Array::input({kName, "x", x_value});
  const ReluOptions options{
      .nan = Argument(kName, "nan", nan).choice<ReluNan>({{"zero", ReluNan::zero}, {"pass", ReluNan::pass}}),
      .executor = dy.executor()};
  const Array dx = dy.output({kName, "out", out}, dy.shape());
  without_gil([&] { relu_grad(dy.view(), x.view(), dx.view(), options); });
  return dx.result();
}

// Each of the last three is False to skip that output, None to allocate it, or the array to write.
nb::tuple batch_norm(Object dy_value, Object x_value, Object mean_value, Object variance_value,
                     Object scale_value, Object epsilon, Object gate_value, Object dx_out, Object dscale_out,
                     Object dbias_out) {
  constexpr const char* kName = "batch_norm_grad";
  const Array dy = Array::input({kName, "dy", dy_value});
  const Array x = Array::input({kName, "x", x_value});
  const Array mean = Array::input({kName, "mean", mean_value});
  const Array variance = Array::input({kName, "variance", variance_value});
  const Array scale = Array::input({kName, "scale", scale_value});
  const auto gate = Array::optional_input({kName, "dy_gate", gate_value});
  const BatchNormOptions options{.epsilon = Argument(kName, "epsilon", epsilon).real(),
                                 .dy_gate = view_of(gate),
                                 .executor = dy.executor()};

  const auto output = [&](const char* name, Object out, const Array& model) -> std::optional<Array> {
    if (out.ptr() == Py_False) return std::nullopt;
    return dy.output({kName, name, out}, model.shape(), model.view().dtype());
  };
  const auto dx = output("dx (out)", dx_out, dy);
  const auto dscale = output("dscale (out)", dscale_out, mean);
  const auto dbias = output("dbias (out)", dbias_out, mean);
  const auto target = [](const std::optional<Array>& array) {
    return array ? std::optional(array->view()) : std::nullopt;
  };
  without_gil([&] {
    batch_norm_grad(dy.view(), x.view(), {mean.view(), variance.view(), scale.view()},
                    {target(dx), target(dscale), target(dbias)}, options);
  });
  const auto result = [](const std::optional<Array>& array) { return array ? array->result() : nb::none(); };
  return nb::make_tuple(result(dx), result(dscale), result(dbias));
}

nb::object resample(Object dy_value, Object input_shape, Object mode, Object coordinates, Object rounding,
                    Object scales, Object input_offsets, Object output_offsets, Object out) {
  constexpr const char* kName = "resample_grad";
  const Array dy = Array::input({kName, "dy", dy_value});
  ResampleOptions options{.mode = Argument(kName, "mode", mode)
                                      .choice<ResampleMode>({{"nearest", ResampleMode::nearest},
                                                             {"linear", ResampleMode::linear}}),
                          .scales = Argument(kName, "scales", scales).reals(),
                          .input_offsets = Argument(kName, "input_offsets", input_offsets).reals(),
                          .output_offsets = Argument(kName, "output_offsets", output_offsets).reals(),
                          .executor = dy.executor()};
  if (!coordinates.is_none()) {
    options.coordinates =
        Argument(kName, "coordinates", coordinates)
            .choice<ResampleCoordinates>({{"asymmetric", ResampleCoordinates::asymmetric},
                                          {"half_pixel", ResampleCoordinates::half_pixel},
                                          {"align_corners", ResampleCoordinates::align_corners}});
  }
  if (!rounding.is_none()) {
    options.rounding = Argument(kName, "rounding", rounding)
                           .choice<ResampleRounding>({{"floor", ResampleRounding::floor},
                                                      {"ceil", ResampleRounding::ceil},
                                                      {"half_down", ResampleRounding::half_down},
                                                      {"half_up", ResampleRounding::half_up}});
  }
  const Array dx = dy.output({kName, "out", out}, Argument(kName, "input_shape", input_shape).shape());
  without_gil([&] { resample_grad(dy.view(), dx.view(), options); });
  return dx.result();
}

void set_threads(Object value) {
  const Argument argument("set_num_threads", "the count", value);
  const std::int64_t count = argument.integer();
  if (!std::in_range<int>(count)) argument.refuse(PyExc_ValueError, "from 1 to 1024");
  set_num_threads(static_cast<int>(count));
  pytorch::limit_threads(static_cast<int>(count));
}

// nanobind refuses None unless each argument is marked as taking it.
template <class Result, class... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, ((void)sizeof(Arguments), nb::arg().none())...);
}

void translate_type_error(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const InvalidType& wrong_type) {
    PyErr_SetString(PyExc_TypeError, wrong_type.what());
  }
}

void define_module(nb::module_& module) {
  // Plans that a daemon thread or a reference cycle still holds at exit are not worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_type_error);
  pytorch::watch_forks();

  nb::class_<ConvInputGrad>(module, "ConvPlan")
      .def_prop_ro("input_shape", [](const ConvInputGrad& plan) { return to_tuple(plan.input_shape()); })
      .def_prop_ro("output_shape", [](const ConvInputGrad& plan) { return to_tuple(plan.output_shape()); })
      .def("describe", [](const ConvInputGrad& plan) { return nb::str(plan.describe().c_str()); });
  define(module, "plan_conv", plan_conv);
  define(module, "run_plan", run_plan);
  define(module, "conv_input_grad", conv_once);
  define(module, "relu_grad", relu);
  define(module, "batch_norm_grad", batch_norm);
  define(module, "resample_grad", resample);
  define(module, "set_num_threads", set_threads);
  module.def("get_num_threads", get_num_threads);
  module.def("instruction_set", instruction_set);
  module.def("version", version);
  define_raw_ops(module);
}

}  // namespace
}  // namespace retrograd::python

NB_MODULE(_native, module) { retrograd::python::define_module(module); }
