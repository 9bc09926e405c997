// The parts of cub that projects use. What is not here fails to compile.
#pragma once
#include <torchport_cuda/cub/block.h>
#include <torchport_cuda/cub/device.h>
#include <torchport_cuda/cub/warp.h>
