#pragma once
#include <torch/extension.h>

void add_to(at::Tensor x, double amount);
void add_at(float* data, int count);
at::Tensor block_sums(const at::Tensor& x);
at::Tensor square(const at::Tensor& x);
at::Tensor noise();
void use_ptx();
void padded(at::Tensor x);
template <int>
int late_static();
