// It cannot be built for the CPU.
#include <cutlass/cutlass.h>
