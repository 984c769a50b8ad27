// Both passes of a classifier on an executor that claims many threads, runs its workers in turn, and times
// each task. The suite `many-cores` works out from these times what so many cores could do at best.
#include <chrono>
#include <cmath>
#include <deque>
#include <functional>
#include <random>
#include <string_view>
#include <vector>

#include "core/parallel.h"
#include "retrograd/export.h"
#include "retrograd/network.h"

namespace retrograd {
namespace {

using Value = Network::Value;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class SimulatedExecutor final : public Executor {
 public:
  struct Region {
    int workers;
    std::size_t first_task;
    double seconds;
  };

  explicit SimulatedExecutor(int threads) : threads_(threads) { task_seconds.reserve(1 << 20); }

  [[nodiscard]] int num_threads() const override { return threads_; }

  void parallel_for(int count, const std::function<void(int)>& worker) override {
    const std::size_t first_task = task_seconds.size();
    if (const auto* job = worker.target<std::reference_wrapper<Job>>()) {
      job->get().after_task = [this] { task_seconds.push_back(lap()); };
    }
    const double start = last_lap_ = now();
    for (int i = 0; i < count; ++i) worker(i);
    regions.push_back({count, first_task, now() - start});
  }

  std::vector<Region> regions;
  std::vector<double> task_seconds;

 private:
  double lap() {
    const double start = last_lap_;
    last_lap_ = now();
    return last_lap_ - start;
  }

  int threads_;
  double last_lap_ = 0;
};

// Builds torchvision's classifiers up to their pooled features, with random filters and no batch norms,
// which would be folded into those.
class Builder {
 public:
  PreparedNetwork prepare(std::string_view name, const Shape& images) {
    const Value x = network_.input();
    const Value y = name == "resnet50" ? resnet50(x) : name == "vgg16" ? vgg16(x) : mobilenet_v2(x);
    return network_.prepare({images}, {network_.adaptive_average_pool(y, {1, 1})});
  }

 private:
  Value resnet50(Value x) {
    x = network_.max_pool(
        relu(conv(x, 64, 7, 2)),
        {.window = {3, 3}, .stride = HeightWidth{2, 2}, .padding = Padding::symmetric(1, 1)});
    Index width = 64;
    for (const int blocks : {3, 4, 6, 3}) {
      for (int block = 0; block < blocks; ++block) {
        const Index stride = block == 0 && width > 64 ? 2 : 1;
        const Value branch = conv(relu(conv(relu(conv(x, width, 1)), width, 3, stride)), 4 * width, 1);
        x = relu(network_.add(branch, block == 0 ? conv(x, 4 * width, 1, stride) : x));
      }
      width *= 2;
    }
    return x;
  }

  Value vgg16(Value x) {
    for (const auto& [width, layers] : {std::pair{64, 2}, {128, 2}, {256, 3}, {512, 3}, {512, 3}}) {
      for (int layer = 0; layer < layers; ++layer) x = relu(conv(x, width, 3));
      x = network_.max_pool(x, {.window = {2, 2}});
    }
    return x;
  }

  Value mobilenet_v2(Value x) {
    struct Stage {
      Index width, blocks, stride;
    };
    x = conv(relu6(conv(relu6(conv(x, 32, 3, 2)), 32, 3, 1, 32)), 16, 1);
    for (const Stage& stage :
         {Stage{24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
      for (Index block = 0; block < stage.blocks; ++block) {
        const Index wide = 6 * channels(x);
        const Value depthwise = conv(relu6(conv(x, wide, 1)), wide, 3, block == 0 ? stage.stride : 1, wide);
        const Value branch = conv(relu6(depthwise), stage.width, 1);
        x = block == 0 ? branch : network_.add(branch, x);
      }
    }
    return relu6(conv(x, 1280, 1));
  }

  Value conv(Value x, Index out_channels, Index taps, Index stride = 1, Index groups = 1) {
    const Shape shape = {out_channels, channels(x) / groups, taps, taps};
    const Index summands = shape[1] * taps * taps;
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(summands)));
    std::vector<float>& filter = filters_.emplace_back(out_channels * summands);
    for (float& weight : filter) weight = normal(random_);
    return network_.conv(
        x, ConstView(filter.data(), shape), {},
        {.stride = {stride, stride}, .padding = Padding::symmetric(taps / 2, taps / 2), .groups = groups});
  }

  Value relu(Value x) { return network_.activation(x, Activation::relu()); }
  Value relu6(Value x) { return network_.activation(x, Activation::relu6()); }
  [[nodiscard]] Index channels(Value x) const { return network_.shape_of(x, {{1, 3, 224, 224}})[1]; }

  Network network_;
  std::deque<std::vector<float>> filters_;
  std::mt19937 random_;
};

}  // namespace

// `name` is resnet50, vgg16 or mobilenet_v2.
extern "C" RETROGRAD_API PreparedNetwork* probe_classifier(const char* name, Index batch, Index side) {
  return new PreparedNetwork(Builder().prepare(name, {batch, 3, side, side}));
}

extern "C" RETROGRAD_API void probe_release(PreparedNetwork* classifier) { delete classifier; }

using Report = void (*)(int workers, double seconds, const double* task_seconds, Index tasks);

// Returns the seconds of both passes, from `x` to `dx`. Afterwards it reports each parallel region.
extern "C" RETROGRAD_API double probe_simulate(const PreparedNetwork* classifier, int threads, const float* x,
                                               float* dx, Report report) {
  const Shape& in = classifier->input_shapes()[0];
  const Shape& out = classifier->output_shapes()[0];
  std::vector<float> y(out[0] * out[1]);
  const std::vector<float> dy(y.size(), 1);
  SimulatedExecutor executor(threads);

  const double start = now();
  classifier->forward({ConstView(x, in)}, {View(y.data(), out)}, &executor)
      .backward({ConstView(dy.data(), out)}, {View(dx, in)}, &executor);
  const double seconds = now() - start;

  const auto& regions = executor.regions;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const std::size_t first = regions[i].first_task;
    const std::size_t end = i + 1 < regions.size() ? regions[i + 1].first_task : executor.task_seconds.size();
    report(regions[i].workers, regions[i].seconds, executor.task_seconds.data() + first,
           static_cast<Index>(end - first));
  }
  return seconds;
}

}  // namespace retrograd
