// The one symbol that every extension needs; see torchport_torch/sides.h. It is kept apart from calls.cpp because it
// must be loaded globally, and torch's libraries must not.
extern "C" {
__attribute__((visibility("default"))) void* this_extension_was_built_for_the_CPU_and_loads_only_under_torchport_run[4];
}
