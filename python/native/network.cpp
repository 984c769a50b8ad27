// The Python classes pass lists as tuples, of which `out` has None for each array to allocate.
#include "network.h"

#include <vector>

#include "array.h"
#include "gil.h"
#include "layers.h"
#include "pytorch.h"
#include "retrograd/network.h"

namespace retrograd::python {
namespace {

using Object = nb::handle;
using Value = Network::Value;

// A network, and the arrays that it refers to.
struct Graph {
  ConstView weights(const Argument& argument) {
    // An alias keeps a tensor's memory, even if the tensor itself is given other data.
    const Object given = argument.value();
    const nb::object alias = pytorch::is_tensor(given) ? given.attr("detach")() : nb::borrow(given);
    return arrays.emplace_back(Array::input(argument.with(alias))).view();
  }
  std::optional<ConstView> optional_weights(const Argument& argument) {
    return argument.is_none() ? std::nullopt : std::optional(weights(argument));
  }

  Network network;
  std::vector<Array> arrays;
};

// Empty once its memory has been recycled.
struct Prepared {
  // A copy, since another thread may recycle the holder meanwhile.
  [[nodiscard]] PreparedNetwork get(const char* operation) const {
    if (network) return *network;
    throw nb::value_error(
        (std::string(operation) + ": this network was given to prepare() as recycle").c_str());
  }

  std::optional<PreparedNetwork> network;
};

struct Recording {
  Tape tape;
  std::vector<Shape> gradient_shapes;
};

Value value_of(const Argument& argument) {
  if (!nb::isinstance<Value>(argument.value())) {
    argument.refuse(PyExc_TypeError, "what one of the network's layers returned");
  }
  return nb::cast<Value>(argument.value());
}

std::vector<Value> values_of(const Argument& argument) {
  std::vector<Value> values;
  for (const Object item : argument.value()) values.push_back(value_of(argument.with(item)));
  return values;
}

std::vector<Shape> shapes_of(const Argument& argument) {
  std::vector<Shape> shapes;
  for (const Object item : argument.value()) shapes.push_back(argument.with(item).shape());
  return shapes;
}

Value input(Graph& graph, bool differentiable) { return graph.network.input(differentiable); }

ConvOptions conv_options(const char* name, Object stride, Object padding, Object dilation, Object groups) {
  return {.stride = Argument(name, "stride", stride).height_width(),
          .padding = Argument(name, "padding", padding).padding(),
          .dilation = Argument(name, "dilation", dilation).height_width(),
          .groups = Argument(name, "groups", groups).integer()};
}

Value conv(Graph& graph, Object x, Object weight, Object bias, Object stride, Object padding, Object dilation,
           Object groups) {
  constexpr const char* kName = "Network.conv";
  return graph.network.conv(value_of({kName, "x", x}), graph.weights({kName, "weight", weight}),
                            graph.optional_weights({kName, "bias", bias}),
                            conv_options(kName, stride, padding, dilation, groups));
}

Value conv_transpose(Graph& graph, Object x, Object weight, Object bias, Object stride, Object padding,
                     Object dilation, Object groups, Object output_padding) {
  constexpr const char* kName = "Network.conv_transpose";
  return graph.network.conv_transpose(value_of({kName, "x", x}), graph.weights({kName, "weight", weight}),
                                      graph.optional_weights({kName, "bias", bias}),
                                      conv_options(kName, stride, padding, dilation, groups),
                                      Argument(kName, "output_padding", output_padding).height_width());
}

Value linear(Graph& graph, Object x, Object weight, Object bias) {
  constexpr const char* kName = "Network.linear";
  return graph.network.linear(value_of({kName, "x", x}), graph.weights({kName, "weight", weight}),
                              graph.optional_weights({kName, "bias", bias}));
}

Value batch_norm(Graph& graph, Object x, Object mean, Object variance, Object scale, Object bias,
                 Object epsilon) {
  constexpr const char* kName = "Network.batch_norm";
  return graph.network.batch_norm(
      value_of({kName, "x", x}),
      {graph.weights({kName, "mean", mean}), graph.weights({kName, "variance", variance}),
       graph.weights({kName, "scale", scale})},
      graph.optional_weights({kName, "bias", bias}), Argument(kName, "epsilon", epsilon).real());
}

Value activation(Graph& graph, Object x, Object name, Object slope, Object lower, Object upper) {
  constexpr const char* kName = "Network.activation";
  return graph.network.activation(value_of({kName, "x", x}),
                                  activation_named(kName, name, slope, lower, upper));
}

Value add(Graph& graph, Object a, Object b) {
  return graph.network.add(value_of({"Network.add", "a", a}), value_of({"Network.add", "b", b}));
}

Value multiply(Graph& graph, Object a, Object b) {
  return graph.network.multiply(value_of({"Network.multiply", "a", a}),
                                value_of({"Network.multiply", "b", b}));
}

Value concatenate(Graph& graph, Object parts) {
  return graph.network.concatenate(values_of({"Network.concatenate", "a part", parts}));
}

Value flatten(Graph& graph, Object x) { return graph.network.flatten(value_of({"Network.flatten", "x", x})); }

Value max_pool(Graph& graph, Object x, Object window, Object stride, Object padding, Object dilation,
               Object ceil_mode) {
  constexpr const char* kName = "Network.max_pool";
  return graph.network.max_pool(value_of({kName, "x", x}),
                                max_pool_options(kName, window, stride, padding, dilation, ceil_mode));
}

Value average_pool(Graph& graph, Object x, Object window, Object stride, Object padding, Object ceil_mode,
                   Object include_padding) {
  constexpr const char* kName = "Network.average_pool";
  return graph.network.average_pool(
      value_of({kName, "x", x}),
      average_pool_options(kName, window, stride, padding, ceil_mode, include_padding));
}

Value adaptive_average_pool(Graph& graph, Object x, Object size) {
  constexpr const char* kName = "Network.adaptive_average_pool";
  return graph.network.adaptive_average_pool(value_of({kName, "x", x}),
                                             Argument(kName, "size", size).height_width());
}

Value resample(Graph& graph, Object x, Object size, Object mode, Object coordinates, Object rounding,
               Object scales) {
  constexpr const char* kName = "Network.resample";
  ResampleOptions options = resample_convention(kName, mode, coordinates, rounding);
  options.scales = Argument(kName, "scales", scales).reals();
  return graph.network.resample(
      value_of({kName, "x", x}),
      size.is_none() ? std::nullopt : std::optional(Argument(kName, "size", size).height_width()), options);
}

nb::tuple shape_of(const Graph& graph, Object value, Object shapes) {
  constexpr const char* kName = "Network.shape_of";
  return to_tuple(
      graph.network.shape_of(value_of({kName, "value", value}), shapes_of({kName, "input_shape", shapes})));
}

// Holds the GIL, so that no other thread adds a layer meanwhile.
Prepared prepare(const Graph& graph, Object shapes, Object outputs, Object algorithm, Object reuse,
                 Object recycle) {
  constexpr const char* kName = "Network.prepare";
  const std::vector<Shape> input_shapes = shapes_of({kName, "input_shape", shapes});
  const std::vector<Value> values = values_of({kName, "output", outputs});
  const ConvAlgorithm wanted = Argument(kName, "algorithm", algorithm).algorithm();
  std::vector<PreparedNetwork> earlier;
  for (const Object item : reuse) earlier.push_back(nb::cast<const Prepared&>(item).get(kName));
  if (!recycle.is_none()) {
    auto& outdated = nb::cast<Prepared&>(recycle);
    earlier.push_back(outdated.get(kName));
    outdated.network.reset();
  }
  Executor* const executor = graph.arrays.empty() ? nullptr : graph.arrays.front().executor();
  return {graph.network.prepare(input_shapes, values, wanted, executor, std::move(earlier))};
}

std::uint64_t fingerprint_of(Object tensors) {
  std::vector<Array> arrays;
  std::vector<ConstView> views;
  for (const Object item : tensors)
    views.emplace_back(arrays.emplace_back(Array::input({"fingerprint", "a tensor", item})).view());
  Executor* const executor = arrays.empty() ? nullptr : arrays.front().executor();
  const WithoutGil released;
  return fingerprint(views, executor);
}

// The arrays that a pass writes. New ones take after `model`.
class Targets {
 public:
  Targets(const Argument& out, const Array& model, const std::vector<Shape>& shapes) {
    if (!out.is_none() && nb::len(out.value()) != shapes.size()) {
      out.refuse(PyExc_ValueError, "as many arrays as there are results: " + std::to_string(shapes.size()));
    }
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const nb::object given = out.is_none() ? nb::none() : nb::object(out.value()[i]);
      views_.push_back(arrays_.emplace_back(model.output(out.with(given), shapes[i], DType::float32)).view());
    }
  }

  [[nodiscard]] const std::vector<View>& views() const { return views_; }
  [[nodiscard]] nb::tuple results() const {
    nb::list list;
    for (const Array& array : arrays_) list.append(array.result());
    return nb::tuple(list);
  }

 private:
  std::vector<Array> arrays_;
  std::vector<View> views_;
};

std::vector<Shape> with_batch(std::vector<Shape> shapes, std::int64_t batch) {
  for (Shape& shape : shapes) shape[0] = batch;
  return shapes;
}

nb::tuple forward(const Prepared& holder, Object inputs, Object out) {
  constexpr const char* kName = "Network.forward";
  const PreparedNetwork prepared = holder.get(kName);
  std::vector<Array> arrays;
  std::vector<ConstView> views;
  for (const Object item : inputs)
    views.emplace_back(arrays.emplace_back(Array::input({kName, "x", item})).view());
  if (arrays.empty()) Argument(kName, "x", inputs).refuse(PyExc_ValueError, "an array for each input");
  const std::int64_t batch = views.front().shape()[0];
  const Targets targets({kName, "out", out}, arrays.front(), with_batch(prepared.output_shapes(), batch));
  const Tape tape = [&] {
    const WithoutGil released;
    return prepared.forward(views, targets.views(), arrays.front().executor());
  }();
  return nb::make_tuple(targets.results(), Recording{tape, with_batch(prepared.gradient_shapes(), batch)});
}

nb::tuple backward(const Recording& recording, Object gradients, Object out) {
  constexpr const char* kName = "Network.backward";
  std::vector<Array> arrays;
  std::vector<std::optional<ConstView>> views;
  for (const Object item : gradients) {
    views.emplace_back();
    if (!item.is_none()) views.back() = arrays.emplace_back(Array::input({kName, "dy", item})).view();
  }
  if (arrays.empty()) Argument(kName, "dy", gradients).refuse(PyExc_ValueError, "an array for some output");
  const Targets targets({kName, "out", out}, arrays.front(), recording.gradient_shapes);
  {
    const WithoutGil released;
    recording.tape.backward(views, targets.views(), arrays.front().executor());
  }
  return targets.results();
}

}  // namespace

void define_network(nb::module_& module) {
  nb::class_<Graph>(module, "Graph").def(nb::init());
  const nb::class_<Value> value(module, "Value", "The result of one of a Network's layers.");
  nb::class_<Prepared>(module, "Prepared").def("describe", [](const Prepared& prepared) {
    return nb::str(prepared.get("Network.describe").describe().c_str());
  });
  nb::class_<Recording>(module, "Tape").def("bytes", [](const Recording& each) { return each.tape.bytes(); });
  define(module, "network_input", input);
  define(module, "network_conv", conv);
  define(module, "network_conv_transpose", conv_transpose);
  define(module, "network_linear", linear);
  define(module, "network_batch_norm", batch_norm);
  define(module, "network_activation", activation);
  define(module, "network_add", add);
  define(module, "network_multiply", multiply);
  define(module, "network_concatenate", concatenate);
  define(module, "network_flatten", flatten);
  define(module, "network_max_pool", max_pool);
  define(module, "network_average_pool", average_pool);
  define(module, "network_adaptive_average_pool", adaptive_average_pool);
  define(module, "network_resample", resample);
  define(module, "network_shape_of", shape_of);
  define(module, "network_prepare", prepare);
  define(module, "fingerprint", fingerprint_of);
  define(module, "network_forward", forward);
  define(module, "network_backward", backward);
}

}  // namespace retrograd::python
