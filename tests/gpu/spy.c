// Stands between TensorFlow and the stand-in driver, to count more and to fail on request.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { WAITS, BYTES_WITHIN_DEVICE, TF32_PRODUCTS, COUNTS };
enum { CUBLAS_COMPUTE_32F_FAST_TF32 = 77 };
long spy_counts[COUNTS];

static int setting(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }

// The stand-in reads no argument past the twelfth, and none that is a float.
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
#define PARAMETERS \
  long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define SPY(name, before)                                           \
  int name(PARAMETERS) {                                            \
    static int (*real)(PARAMETERS);                                 \
    if (!real) real = dlsym(dlopen("standin.so", RTLD_NOW), #name); \
    before;                                                         \
    return real(ARGUMENTS);                                         \
  }
#define COUNT(which, amount) __atomic_add_fetch(&spy_counts[which], amount, __ATOMIC_RELAXED)

static int launch_error(void) {
  static long launches;
  return ++launches > setting("SPY_SOUND_LAUNCHES") ? setting("SPY_LAUNCH_ERROR") : 0;
}

SPY(cuStreamSynchronize, COUNT(WAITS, 1))
SPY(cuEventSynchronize, COUNT(WAITS, 1))
SPY(cuCtxSynchronize, COUNT(WAITS, 1))
SPY(cuMemcpyDtoDAsync_v2, COUNT(BYTES_WITHIN_DEVICE, c))
SPY(cublasLtMatmulDescCreate, COUNT(TF32_PRODUCTS, (int)b == CUBLAS_COMPUTE_32F_FAST_TF32))
SPY(cuInit, if (setting("SPY_INIT_ERROR")) return setting("SPY_INIT_ERROR"))
SPY(cuGraphLaunch, if (launch_error()) return setting("SPY_LAUNCH_ERROR"))
SPY(cuDeviceGetName, if (setting("SPY_MIXED") && (int)c) return !strcpy((char*)a, "Another GPU"))

// No kernel runs, so a result would be stale memory. As zeros, it is finite and ends every loop.
SPY(cuMemcpyDtoHAsync_v2, memset((void*)b, 0, c))

// A program's constants are on its GPU. The stand-in keeps them in memory that it takes for the
// host's, and would complain when the second GPU copies one.
int cuMemAlloc_v2(long* address, size_t bytes);
int cuModuleGetGlobal_v2(long* address, size_t* bytes, long module, const char* name) {
  int (*real)(long*, size_t*, long, const char*) =
      dlsym(dlopen("standin.so", RTLD_NOW), "cuModuleGetGlobal_v2");
  size_t size = 0;
  int error = real(NULL, &size, module, name);
  if (bytes) *bytes = size;
  return error || !address ? error : cuMemAlloc_v2(address, size);
}

int cuGetErrorName(int error, const char** name) {
  *name = error == 2     ? "CUDA_ERROR_OUT_OF_MEMORY"
          : error == 214 ? "CUDA_ERROR_ECC_UNCORRECTABLE"
                         : "CUDA_ERROR_LAUNCH_FAILED";
  return 0;
}
