// What the tiling is worth: a network's convolutions on the first OpenCL device, beside a kernel with one
// thread per output. Both take channels-last float32 and a filter that was packed beforehand.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "retrograd/retrograd.h"

namespace {

using namespace retrograd;

// The columns of the CSV file that follow `net`.
struct Layer {
  int c_in, h, w, c_out, kh, kw, stride, pad_h, pad_w, dilation, groups, count;
};

// The filter is KH x KW x C_out x C_in, so that neighbouring threads read neighbouring weights.
constexpr const char* kPlainKernel = R"(
typedef struct { int c_in, h, w, c_out, kh, kw, stride, pad_h, pad_w, dilation, groups, count; } Layer;
__kernel void plain(__global const float* dy, __global const float* filter, __global float* dx, Layer l,
                    int out_h, int out_w, int elements) {
  const int at = get_global_id(0);
  if (at >= elements) return;
  const int c = at % l.c_in, j = at / l.c_in % l.w, i = at / l.c_in / l.w % l.h, n = at / l.c_in / l.w / l.h;
  float sum = 0;
  for (int a = 0; a < l.kh; ++a) {
    const int o = i + l.pad_h - a * l.dilation;
    if (o < 0 || o % l.stride != 0 || o / l.stride >= out_h) continue;
    for (int b = 0; b < l.kw; ++b) {
      const int p = j + l.pad_w - b * l.dilation;
      if (p < 0 || p % l.stride != 0 || p / l.stride >= out_w) continue;
      __global const float* gradients = dy + ((n * out_h + o / l.stride) * out_w + p / l.stride) * l.c_out;
      __global const float* weights = filter + (a * l.kw + b) * l.c_out * l.c_in + c;
      for (int k = 0; k < l.c_out; ++k) sum += gradients[k] * weights[k * l.c_in];
    }
  }
  dx[at] = sum;
})";

void check(cl_int status) {
  if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
}

template <class Create, class... Arguments>
auto created(Create create, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto object = create(arguments..., &status);
  check(status);
  return object;
}

// These last until the program ends.
struct OpenCl {
  OpenCl() {
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    check(clGetPlatformIDs(1, &platform, nullptr));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    context = created(clCreateContext, nullptr, 1, &device, nullptr, nullptr);
    queue = created(clCreateCommandQueue, context, device, 0);
    const char* source = kPlainKernel;
    cl_program program = created(clCreateProgramWithSource, context, 1, &source, nullptr);
    check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
    plain = created(clCreateKernel, program, "plain");
  }

  cl_context context;
  cl_command_queue queue;
  cl_kernel plain;
};

// Small integers, on which the two kernels must agree exactly.
struct Tensor {
  Tensor(const OpenCl& cl, const Device& device, const Shape& shape)
      : values(shape[0] * shape[1] * shape[2] * shape[3]),
        memory(created(clCreateBuffer, cl.context, CL_MEM_READ_WRITE, 4 * values.size(), nullptr)),
        buffer(DeviceBuffer::from_opencl_memory(device, memory)) {
    check(clReleaseMemObject(memory));
    static std::minstd_rand random;
    for (float& value : values) value = static_cast<float>(random() % 7) - 3;
    buffer.write(values.data(), buffer.size_in_bytes());
  }

  const std::vector<float>& fetch() {
    buffer.read(values.data(), buffer.size_in_bytes());
    return values;
  }

  std::vector<float> values;
  cl_mem memory;
  DeviceBuffer buffer;
};

// The median seconds of each, taking turns. The first round, which compiles, is dropped.
std::array<double, 2> race(const Device& device, const std::array<std::function<void()>, 2>& calls) {
  std::array<std::array<double, 4>, 2> seconds{};
  for (int round = 0; round < 4; ++round) {
    for (int side = 0; side < 2; ++side) {
      const auto start = std::chrono::steady_clock::now();
      calls[side]();
      device.synchronize();
      seconds[side][round] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
  for (auto& times : seconds) std::sort(times.begin() + 1, times.end());
  return {seconds[0][2], seconds[1][2]};
}

std::array<double, 2> time_layer(const OpenCl& cl, const Device& device, const Layer& l, int batch) {
  const Shape input{batch, l.c_in, l.h, l.w};
  const Shape filter{l.c_out, l.c_in, l.kh, l.kw};
  const ConvOptions options{
      {l.stride, l.stride}, {l.pad_h, l.pad_h, l.pad_w, l.pad_w}, {l.dilation, l.dilation}};
  const Shape output = conv_output_shape(input, filter, options);
  const Tensor dy(cl, device, output);
  const Tensor weights(cl, device, filter);
  Tensor tiled_dx(cl, device, input);
  Tensor plain_dx(cl, device, input);
  const Strides strides{l.c_in, 1, l.kw * l.c_out * l.c_in, l.c_out * l.c_in};
  const ConvInputGrad plan(View(weights.buffer.address(), DType::float32, filter, strides).on_device(), input,
                           options, device);

  const auto elements = static_cast<int>(plain_dx.values.size());
  const auto pass = [&](const auto&... values) {
    cl_uint index = 0;
    (check(clSetKernelArg(cl.plain, index++, sizeof values, &values)), ...);
  };
  pass(dy.memory, weights.memory, plain_dx.memory, l, static_cast<int>(output[2]),
       static_cast<int>(output[3]), elements);
  const std::size_t local = 256;
  const std::size_t global = (elements + local - 1) / local * local;
  const auto tiled = [&] {
    plan.run(dy.buffer.view(DType::float32, output, Layout::channels_last),
             tiled_dx.buffer.view(DType::float32, input, Layout::channels_last));
  };
  const auto plain = [&] {
    check(clEnqueueNDRangeKernel(cl.queue, cl.plain, 1, nullptr, &global, &local, 0, nullptr, nullptr));
  };
  const std::array<double, 2> seconds = race(device, {tiled, plain});
  if (tiled_dx.fetch() != plain_dx.fetch()) throw std::runtime_error("the two kernels disagree");
  return seconds;
}

void print(const std::string& name, const std::array<double, 2>& seconds) {
  std::printf("%-48s tiled %8.1f ms   plain %8.1f ms   %5.1fx\n", name.c_str(), 1e3 * seconds[0],
              1e3 * seconds[1], seconds[1] / seconds[0]);
}

void time_network(const char* path, const std::string& network, int batch) {
  const OpenCl cl;
  const Device device = Device::from_opencl_queue(cl.queue);
  std::printf("%s, batch %d\n", device.describe().c_str(), batch);
  std::array<double, 2> total{};
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(network + ",")) continue;
    std::istringstream fields(line.substr(network.size()));
    std::array<int, sizeof(Layer) / sizeof(int)> values{};
    for (int& value : values) fields.ignore() >> value;
    const auto layer = std::bit_cast<Layer>(values);
    if (!fields || layer.groups != 1) throw std::runtime_error("not a dense layer: " + line);
    const std::array<double, 2> seconds = time_layer(cl, device, layer, batch);
    print(line, seconds);
    for (int side = 0; side < 2; ++side) total[side] += layer.count * seconds[side];
  }
  if (total[0] == 0) throw std::runtime_error(std::string(path) + " has no layers of " + network);
  print("total", total);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("give a CSV file, a network and a batch size");
  time_network(argv[1], argv[2], std::stoi(argv[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "tiling: %s\n", error.what());
  return 1;
}
