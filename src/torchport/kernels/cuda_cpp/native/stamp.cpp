// Linked into each extension: says what it was built for, and makes it need torchport's symbol as it is loaded.
#include <torchport_cuda/support.h>  // what the engine's compiler flags need in each library

extern "C" {
extern void* this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run[];
__attribute__((used)) void* torchport_gate = this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run;
__attribute__((used)) char torchport_stamp[] = TORCHPORT_STAMP;
}
