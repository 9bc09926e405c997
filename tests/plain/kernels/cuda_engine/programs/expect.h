// These programs state what CUDA does. They also build with nvcc, to confirm that on a GPU:
//   nvcc -std=c++17 -arch=native --extended-lambda -DWITH_MAIN warps.cu && ./a.out
#pragma once
#include <cstdio>
#include <sstream>
#include <string>
#include <vector>

inline std::ostringstream failures;
inline std::vector<void (*)()> cases;
inline int expectations;

#define CASE(name)                                          \
  static void name();                                       \
  static bool name##_added = (cases.push_back(name), true); \
  static void name()

template <class A, class B>
void expect(const A& got, const B& wanted, const char* what, const char* file, int line) {
  expectations++;
  if (!(got == wanted) && failures.tellp() < 4000)
    failures << file << ":" << line << ": " << what << " is " << +got << ", not " << +wanted << "\n";
}
#define EXPECT(got, ...) expect(got, __VA_ARGS__, #got, __FILE__, __LINE__)

// Memory for both sides. Reading it waits for the device.
template <class T>
struct Array {
  T* data;
  size_t size;
  explicit Array(size_t size) : size(size) {
    cudaMallocManaged(&data, size * sizeof(T));
    for (size_t i = 0; i < size; i++) (*this)[i] = T();
  }
  Array(std::initializer_list<T> values) : Array(values.size()) { std::copy(values.begin(), values.end(), data); }
  Array(const Array&) = delete;
  ~Array() { cudaFree(data); }
  T& operator[](size_t i) { return cudaDeviceSynchronize(), data[i]; }
  T* end() { return data + size; }
};

#define EXPECT_ALL(array, ...)                                                              \
  do {                                                                                      \
    const std::vector<std::decay_t<decltype(array[0])>> wanted = {__VA_ARGS__};             \
    for (size_t at = 0; at < wanted.size(); at++) EXPECT(array[at], wanted[at]);            \
  } while (0)

template <class Work>
__global__ void each_thread(Work work) {
  work(threadIdx.x);
}

// Runs `got` in a block of `threads`, and compares it with `wanted`. Both are expressions of the thread's index `t`.
#define EXPECT_IN_BLOCK(threads, got, wanted)                                     \
  do {                                                                            \
    Array<double> results(threads);                                               \
    double* out = results.data;                                                   \
    each_thread<<<1, threads>>>([=] __device__(int t) { out[t] = got; });         \
    for (int t = 0; t < threads; t++) expect(results[t], double(wanted), #got, __FILE__, __LINE__); \
  } while (0)
#define EXPECT_ON_DEVICE(got, wanted) EXPECT_IN_BLOCK(1, got, wanted)

// Hides a value from the compiler, which would otherwise compute the result itself.
template <class T>
__device__ T opaque(T value) {
  volatile T copy = value;
  return copy;
}

// Returns what was not as expected.
extern "C" __attribute__((visibility("default"))) const char* run_cases() {
  static std::string report;
  failures.str("");
  for (auto run : cases) {
    try {
      run();
    } catch (const std::exception& error) {
      failures << error.what() << "\n";
    }
    EXPECT(int(cudaGetLastError()), 0);
  }
  if (expectations <= int(cases.size())) failures << "nothing was checked\n";
  return (report = failures.str()).c_str();
}

#ifdef WITH_MAIN
int main() {
  const char* report = run_cases();
  std::printf("%s%d expectations\n", report, expectations);
  return *report != 0;
}
#endif
