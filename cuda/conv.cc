#include <map>

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

// cuDNN documents these as deterministic. They are fixed: a choice by timing, or by the memory that
// happens to be free, would change the bits from one run to the next.
constexpr auto kForward = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
constexpr auto kForwardForAnyShape = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
constexpr auto kToInput = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
constexpr auto kToFilter = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;

constexpr float kOne = 1;
constexpr float kZero = 0;

// Filters are in PyTorch's order, which cuDNN takes as it is: it reads the weights, and writes
// their gradient, in the flat vectors.
class Conv final : public Operator {
 public:
  Conv(const op::Conv& op, const Site& site, const CompileOptions& options)
      : Operator(site),
        weight_(op.weight),
        filter_(
            gpu().Create(&Api::cudnnCreateFilterDescriptor, &Api::cudnnDestroyFilterDescriptor)),
        conv_(gpu().Create(&Api::cudnnCreateConvolutionDescriptor,
                           &Api::cudnnDestroyConvolutionDescriptor)) {
    const auto& [kernel, stride, padding, dilation] = op.window;
    gpu().Call(&Api::cudnnSetFilter4dDescriptor, filter_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
               site.out.channels, site.in.channels / op.groups, kernel[0], kernel[1]);
    gpu().Call(&Api::cudnnSetConvolution2dDescriptor, conv_.get(), padding[0], padding[1],
               stride[0], stride[1], dilation[0], dilation[1], CUDNN_CROSS_CORRELATION,
               CUDNN_DATA_FLOAT);
    gpu().Call(&Api::cudnnSetConvolutionGroupCount, conv_.get(), op.groups);
    // The default allows TF32.
    gpu().Call(&Api::cudnnSetConvolutionMathType, conv_.get(),
               options.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
    for (const int64_t examples : options.training_sizes) PlanBackward(PlanForward(examples));
    for (const int64_t examples : options.evaluation_sizes) PlanForward(examples);
  }

  void Forward(const Pass& pass) override {
    const Problem& problem = problems_.at(pass.examples);
    gpu().Call(&Api::cudnnConvolutionForward, lane().cudnn(), &kOne, problem.x.get(), site().x,
               filter_.get(), pass.Weight(weight_), conv_.get(), problem.forward, lane().scratch(),
               problem.forward_bytes, &kZero, problem.y.get(), site().y);
  }

  void Backward(const Pass& pass) override {
    const Problem& problem = problems_.at(pass.examples);
    if (site().trains) {
      gpu().Call(&Api::cudnnConvolutionBackwardFilter, lane().cudnn(), &kOne, problem.x.get(),
                 site().x, problem.y.get(), site().dy, conv_.get(), kToFilter, lane().scratch(),
                 problem.to_filter_bytes, &kZero, filter_.get(), pass.Gradient(weight_));
    }
    if (site().dx == nullptr) return;
    gpu().Call(&Api::cudnnConvolutionBackwardData, lane().cudnn(), &kOne, filter_.get(),
               pass.Weight(weight_), problem.y.get(), site().dy, conv_.get(), kToInput,
               lane().scratch(), problem.to_input_bytes, &kZero, problem.x.get(), site().dx);
  }

 private:
  // For one batch size. Each call is offered just the workspace that it asked for, so that what
  // other layers need cannot sway it.
  struct Problem {
    Owned<cudnnTensorDescriptor_t> x;
    Owned<cudnnTensorDescriptor_t> y;
    cudnnConvolutionFwdAlgo_t forward = kForward;
    size_t forward_bytes = 0;
    size_t to_filter_bytes = 0;
    size_t to_input_bytes = 0;
  };

  Owned<cudnnTensorDescriptor_t> Describe(int64_t examples, Image image) const {
    auto tensor =
        gpu().Create(&Api::cudnnCreateTensorDescriptor, &Api::cudnnDestroyTensorDescriptor);
    gpu().Call(&Api::cudnnSetTensor4dDescriptor, tensor.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT,
               examples, image.channels, image.height, image.width);
    return tensor;
  }

  Problem& PlanForward(int64_t examples) {
    Problem& problem = problems_[examples];
    problem.x = Describe(examples, site().in);
    problem.y = Describe(examples, site().out);
    if (!gpu().Try(&Api::cudnnGetConvolutionForwardWorkspaceSize, lane().cudnn(), problem.x.get(),
                   filter_.get(), conv_.get(), problem.y.get(), kForward, &problem.forward_bytes)) {
      problem.forward = kForwardForAnyShape;
      gpu().Call(&Api::cudnnGetConvolutionForwardWorkspaceSize, lane().cudnn(), problem.x.get(),
                 filter_.get(), conv_.get(), problem.y.get(), problem.forward,
                 &problem.forward_bytes);
    }
    lane().ReserveScratch(problem.forward_bytes);
    return problem;
  }

  void PlanBackward(Problem& problem) {
    if (site().trains) {
      gpu().Call(&Api::cudnnGetConvolutionBackwardFilterWorkspaceSize, lane().cudnn(),
                 problem.x.get(), problem.y.get(), conv_.get(), filter_.get(), kToFilter,
                 &problem.to_filter_bytes);
      lane().ReserveScratch(problem.to_filter_bytes);
    }
    if (site().dx == nullptr) return;
    gpu().Call(&Api::cudnnGetConvolutionBackwardDataWorkspaceSize, lane().cudnn(), filter_.get(),
               problem.y.get(), conv_.get(), problem.x.get(), kToInput, &problem.to_input_bytes);
    lane().ReserveScratch(problem.to_input_bytes);
  }

  int weight_;
  Owned<cudnnFilterDescriptor_t> filter_;
  Owned<cudnnConvolutionDescriptor_t> conv_;
  std::map<int64_t, Problem> problems_;  // By examples.
};

}  // namespace

OperatorPtr Plan(const op::Conv& op, const Site& site, const CompileOptions& options) {
  return WithBias(std::make_unique<Conv>(op, site, options), op.bias, site, options);
}

}  // namespace tally::cuda
