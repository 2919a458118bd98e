#include "runtime/cuda/CudnnGraph.hpp"

#include <algorithm>

namespace quadrel::runtime {
namespace {

using namespace api;

struct Tensor {
  CudnnDescriptor descriptor;
  Shape shape;
};

/// cuDNN names channels second, wherever they lie.
Shape channelsSecond(Shape values) {
  std::rotate(values.begin() + 1, values.end() - 1, values.end());
  return values;
}

Shape headsSecond(Shape values) {
  std::swap(values[1], values[2]);
  return values;
}

class GraphWriter {
public:
  explicit GraphWriter(const Addresses &addresses) : addresses_(addresses) {}

  void add(const cuda::ConvolutionCall &call) {
    const cuda::Epilogue &epilogue = call.epilogue;
    const auto image = [&](cuda::BufferId buffer, const Shape &shape) {
      return stored(buffer, channelsSecond(shape), channelsSecond(rowMajorStrides(shape)));
    };
    const Tensor input = image(call.input.address.buffer, call.input.shape);
    if (call.givesWeights) {
      const Tensor cotangent = image(call.weights.address.buffer, call.resultShape);
      return addWeightGradient(input, cotangent, call.window,
                               image(epilogue.result, call.weights.shape));
    }
    const Tensor weights = image(call.weights.address.buffer, call.weights.shape);
    const Tensor result = image(epilogue.result, call.resultShape);

    std::vector<std::pair<int, std::optional<Tensor>>> steps;
    if (epilogue.residual)
      steps.emplace_back(CUDNN_POINTWISE_ADD, image(epilogue.residual->buffer, call.resultShape));
    if (epilogue.bias) {
      Shape shape(call.resultShape.size(), 1);
      shape.back() = call.resultShape.back();
      steps.emplace_back(CUDNN_POINTWISE_ADD, image(epilogue.bias->buffer, shape));
    }
    if (epilogue.activation != cuda::Activation::None)
      steps.emplace_back(epilogue.activation == cuda::Activation::Relu
                             ? CUDNN_POINTWISE_RELU_FWD
                             : CUDNN_POINTWISE_GELU_APPROX_TANH_FWD,
                         std::nullopt);
    const auto target = [&](size_t step) {
      return step == steps.size()
                 ? result
                 : temporary(result.shape, channelsSecond(rowMajorStrides(call.resultShape)));
    };
    Tensor value = convolve(input, weights, call.window, target(0));
    for (size_t i = 0; i < steps.size(); ++i)
      value = map(steps[i].first, value, steps[i].second, target(i + 1));
  }

  /// cuDNN takes [B, H, S, D]. Versions before 9.13 lack the operation, and refuse the graph.
  void add(const cuda::AttentionCall &call) {
    const auto heads = [&](const cuda::Strided &x) {
      return stored(x.address.buffer, headsSecond(x.shape), headsSecond(x.strides)).descriptor;
    };
    Shape shape = call.queries.shape;
    shape[3] = call.values.shape[3];
    const Shape one(4, 1);
    operations_.push_back(
        CudnnDescriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, {heads(call.queries)})
            .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, {heads(call.keys)})
            .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, {heads(call.values)})
            .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
                 {heads({{call.result}, shape, rowMajorStrides(shape)})})
            .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
                 {tensor(CUDNN_DATA_FLOAT, one, one, CUDNN_ATTR_TENSOR_IS_BY_VALUE).descriptor})
            .finalize());
  }

  CudnnDescriptor finish(Handle handle) const {
    return CudnnDescriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .finalize();
  }

private:
  int typeOf(cuda::BufferId buffer) const {
    const DType type = addresses_.typeOf(buffer);
    return type == DType::F16    ? CUDNN_DATA_HALF
           : type == DType::BF16 ? CUDNN_DATA_BFLOAT16
                                 : CUDNN_DATA_FLOAT;
  }

  Tensor tensor(int type, const Shape &shape, const Shape &strides, std::optional<int> flag) {
    CudnnDescriptor descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    descriptor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, ++tensors_)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16});
    if (flag)
      descriptor.set(*flag, CUDNN_TYPE_BOOLEAN, std::uint8_t{1});
    return {descriptor.finalize(), shape};
  }
  Tensor stored(cuda::BufferId buffer, const Shape &shape, const Shape &strides) {
    return tensor(typeOf(buffer), shape, strides, std::nullopt);
  }
  Tensor temporary(const Shape &shape, const Shape &strides) {
    return tensor(CUDNN_DATA_FLOAT, shape, strides, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  }

  static CudnnDescriptor convolutionOf(const std::vector<ir::Window> &window) {
    const auto each = [&](int64_t ir::Window::*field) {
      Axes values;
      for (const ir::Window &along : window)
        values.push_back(along.*field);
      return values;
    };
    return CudnnDescriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(window))
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, each(&ir::Window::padLow))
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, each(&ir::Window::padHigh))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, each(&ir::Window::dilation))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, each(&ir::Window::stride))
        .finalize();
  }

  void addWeightGradient(const Tensor &x, const Tensor &g, const std::vector<ir::Window> &window,
                         const Tensor &result) {
    operations_.push_back(
        CudnnDescriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, {x.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, {g.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, {result.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, {convolutionOf(window)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT, 0.0F)
            .finalize());
  }

  // Each of these adds an operation that writes `y`, and returns that.

  Tensor convolve(const Tensor &x, const Tensor &w, const std::vector<ir::Window> &window,
                  Tensor y) {
    operations_.push_back(
        CudnnDescriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {x.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {w.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {y.descriptor})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {convolutionOf(window)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
            .finalize());
    return y;
  }

  Tensor map(int mode, const Tensor &x, const std::optional<Tensor> &other, Tensor y) {
    CudnnDescriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation
        .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
             {CudnnDescriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                  .finalize()})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {x.descriptor})
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {y.descriptor});
    if (other)
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {other->descriptor});
    operations_.push_back(operation.finalize());
    return y;
  }

  const Addresses &addresses_;
  std::vector<CudnnDescriptor> operations_;
  int64_t tensors_ = 0;
};

} // namespace

CudnnDescriptor::CudnnDescriptor(int kind) {
  Handle made = nullptr;
  isValid_ = cudnn()->cudnnBackendCreateDescriptor(kind, &made) == 0;
  if (isValid_)
    descriptor_.reset(made, cudnn()->cudnnBackendDestroyDescriptor);
}

CudnnDescriptor &CudnnDescriptor::set(int attribute, const std::vector<CudnnDescriptor> &others) {
  std::vector<Handle> handles;
  for (const CudnnDescriptor &other : others) {
    isValid_ = isValid_ && other.isValid_;
    handles.push_back(other.handle());
    parts_.push_back(other);
  }
  return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
}

CudnnDescriptor &CudnnDescriptor::finalize() {
  isValid_ = isValid_ && cudnn()->cudnnBackendFinalize(handle()) == 0;
  return *this;
}

std::vector<CudnnDescriptor> CudnnDescriptor::get(int attribute, int kind, int64_t most) const {
  std::vector<CudnnDescriptor> found;
  std::vector<Handle> handles;
  for (int64_t i = 0; i < most; ++i) {
    handles.push_back(found.emplace_back(kind).handle());
    found.back().parts_.push_back(*this);
  }
  found.erase(found.begin() + get(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(handles)),
              found.end());
  return found;
}

CudnnDescriptor cudnnGraphOf(Handle handle, const cuda::Launch &call, const Addresses &addresses) {
  GraphWriter writer(addresses);
  if (const auto *attention = std::get_if<cuda::AttentionCall>(&call))
    writer.add(*attention);
  else
    writer.add(std::get<cuda::ConvolutionCall>(call));
  return writer.finish(handle);
}

std::vector<cuda::Address> cudnnOperandsOf(const cuda::Launch &call) {
  if (const auto *attention = std::get_if<cuda::AttentionCall>(&call))
    return {attention->queries.address,
            attention->keys.address,
            attention->values.address,
            {attention->result}};
  const auto &convolution = std::get<cuda::ConvolutionCall>(call);
  const cuda::Epilogue &epilogue = convolution.epilogue;
  std::vector<cuda::Address> operands{
      convolution.input.address, convolution.weights.address, {epilogue.result}};
  for (const std::optional<cuda::Address> &address : {epilogue.residual, epilogue.bias})
    if (address)
      operands.push_back(*address);
  return operands;
}

} // namespace quadrel::runtime
