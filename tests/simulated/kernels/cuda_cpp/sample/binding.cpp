#include "declarations.h"

std::string side(const at::Tensor& x) {
  const bool is_cuda = x.is_cuda();
  TORCH_CHECK(x.is_cpu() != is_cuda && x.options().device().is_cuda() == is_cuda && x.get_device() == is_cuda - 1);
  return x.device().str();
}

std::vector<at::Tensor> made(const at::Tensor& x) {
  static float memory[2] = {5, 6};
  const at::DeviceGuard guard(x.device());
  return {x + 1, x.cpu(), x.cuda(), x.cpu() + 1, at::zeros({2}), at::zeros({2}, x.options()), at::ones({2}, "cuda"),
          torch::tensor({3, 4}, torch::kCUDA), torch::from_blob(memory, {2}, torch::kCUDA).clone()};
}

struct Counter {
  at::Tensor counts;
  void step() { add_to(counts, 1); }
};

float* kept_pointer;
auto& kept_tensor = *new at::Tensor;

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("side", side).def("made", made).def("add_to", add_to).def("block_sums", block_sums);
  m.def("square", square).def("noise", noise).def("use_ptx", use_ptx);
  m.def("late_static", late_static<7>);
  m.def("same", [](at::Tensor x) { return x; });
  m.def("tail", [](at::Tensor x) { return x.slice(0, 1); });
  m.def("grow", [](at::Tensor x) { x.resize_({300}).fill_(7); });
  m.def("scratch", [] { return at::empty({0}, at::device(at::kCUDA).dtype(at::kByte)).resize_({1000}); });
  m.def("address", [](at::Tensor x) { return reinterpret_cast<uintptr_t>(x.data_ptr()); });
  m.def("first_long", [](at::Tensor x) { return x.data_ptr<long>()[0] + x.data_ptr<long long>()[0]; });
  m.def("add_at", [](uintptr_t address) { add_at(reinterpret_cast<float*>(address), 1); });
  m.def("descend", [](at::Tensor x) {
    if (x.grad().defined()) x.data().sub_(x.grad()), x.mutable_grad().reset();
  });
  m.def("padded", padded);
  m.def("square_and_more", [](at::Tensor x) { return ::square(x).exp() + 1; });
  m.def("square_of_tail", [](at::Tensor x) { return ::square(x.slice(0, 1)); });
  m.def("spoiled_exp", [](at::Tensor x) { return x.exp().add_(1) * 2; });
  m.def("keep_and_square", [](at::Tensor kept, at::Tensor x) { return kept_tensor = kept, ::square(x); });
  m.def("keep_as_double", [](at::Tensor x) { return kept_tensor = x.to(at::kDouble).clone(); });
  m.def("step_kept", [] { add_to(kept_tensor, 1); });
  m.def("drop_kept", [] { kept_tensor.reset(); });
  m.def("keep_pointer", [](at::Tensor x) { kept_pointer = x.data_ptr<float>(); });
  m.def("use_pointer", [] { add_at(kept_pointer, 2); });
  py::class_<Counter>(m, "Counter").def(py::init<at::Tensor>()).def("step", &Counter::step).def_readonly("counts", &Counter::counts);
}

TORCH_LIBRARY(sample, m) {
  m.def("add_to(Tensor x, float amount) -> ()");
  m.def("by_device(Tensor x) -> Tensor");
  m.def("square", square);
  m.def("ones() -> Tensor", [] { return at::ones({2}, at::kCUDA); });
}
TORCH_LIBRARY_IMPL(sample, CUDA, m) {
  m.impl("add_to", add_to);
  m.impl("by_device", [](const at::Tensor& x) { return x * 3; });
}
TORCH_LIBRARY_IMPL(sample, CPU, m) {
  m.impl("by_device", [](const at::Tensor& x) { return x * 5; });
}
