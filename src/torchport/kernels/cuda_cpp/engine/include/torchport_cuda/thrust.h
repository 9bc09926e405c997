// The parts of thrust that projects use. What is not here fails to compile.
#pragma once
#include <torchport_cuda/thrust/algorithms.h>
#include <torchport_cuda/thrust/types.h>
