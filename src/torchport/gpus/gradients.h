// An op may take a tensor from another location: a host scalar, or the source of `copy_`. On CUDA its gradient travels
// back. On the CPU autograd sees one device and moves nothing, so a hook on the op's backward function does.
#pragma once
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

namespace gradients {

// Gives the gradient in memory at the location.
using Move = at::Tensor (*)(const at::Tensor& gradient, int location);

struct Return final : torch::autograd::FunctionPostHook {
  size_t position;
  int location;
  Move move;

  Return(size_t position, int location, Move move) : position(position), location(location), move(move) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& given,
                                            const torch::autograd::variable_list&) override {
    auto moved = given;
    if (position < moved.size() && moved[position].defined()) moved[position] = move(moved[position], location);
    return moved;
  }
};

inline void return_to(const at::Tensor& input, int location, const at::Tensor& output, Move move) {
  if (!output.requires_grad() || output.is_same(input)) return;
  const auto edge = torch::autograd::impl::gradient_edge(input);
  const auto hook = [&](const auto& function) {
    for (size_t position = 0; function && position < function->num_outputs(); ++position)
      if (function->next_edge(position) == edge)
        function->add_post_hook(std::make_unique<Return>(position, location, move));
  };
  // A write into a view is recorded on its base.
  hook(output.is_view() ? output._base().grad_fn() : output.grad_fn());
}

}  // namespace gradients
