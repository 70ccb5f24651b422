// Linked in place of the CUDA runtime. Each of its functions passes its arguments to `runtime.py`.
#include <driver_types.h>
#include <string.h>

typedef struct _object Object;
int Py_IsInitialized(void), PyGILState_Ensure(void);
void PyGILState_Release(int), Py_DecRef(Object *), PyErr_Print(void);
Object *PyImport_ImportModule(const char *);
Object *PyObject_CallMethod(Object *, const char *, const char *, ...);
long PyLong_AsLong(Object *);

static long forward(const char *name, long *words) {
  if (!Py_IsInitialized()) return 0;  // as in a destructor, at exit
  int state = PyGILState_Ensure();
  Object *module = PyImport_ImportModule("kerneljudge.runtimes.cuda.runtime");
  Object *result = module ? PyObject_CallMethod(module, "call", "sl", name, (long)words) : NULL;
  long value = result ? PyLong_AsLong(result) : cudaErrorUnknown;
  if (!result) PyErr_Print();
  Py_DecRef(result), Py_DecRef(module);
  PyGILState_Release(state);
  return value;
}

// Every argument is an integer, a pointer or a dim3, so each takes whole words, in order.
#define EIGHT(kind, p) kind p##0, kind p##1, kind p##2, kind p##3, kind p##4, kind p##5, kind p##6, kind p##7
#define FORWARD(name) \
  __attribute__((weak)) long name(EIGHT(long, a), EIGHT(long, b), EIGHT(long, c)) { \
    return forward(#name, (long[]){EIGHT(, a), EIGHT(, b), EIGHT(, c)}); \
  }

long cudaDeviceGetAttribute();

// In C, since the layout of the structure differs between releases.
#define PROPERTY(field, name) \
  cudaDeviceGetAttribute(&value, (long)cudaDevAttr##name, 0L), p->field = value;
long cudaGetDeviceProperties(struct cudaDeviceProp *p) {
  int value;
  memset(p, 0, sizeof *p);
  strcpy(p->name, "NVIDIA GPU (emulated)");
  p->totalGlobalMem = 80ull << 30;
  PROPERTY(major, ComputeCapabilityMajor) PROPERTY(minor, ComputeCapabilityMinor)
  PROPERTY(multiProcessorCount, MultiProcessorCount) PROPERTY(warpSize, WarpSize)
  PROPERTY(maxThreadsPerBlock, MaxThreadsPerBlock) PROPERTY(l2CacheSize, L2CacheSize)
  PROPERTY(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)
  PROPERTY(maxThreadsDim[0], MaxBlockDimX) PROPERTY(maxGridSize[0], MaxGridDimX)
  PROPERTY(maxThreadsDim[1], MaxBlockDimY) PROPERTY(maxGridSize[1], MaxGridDimY)
  PROPERTY(maxThreadsDim[2], MaxBlockDimZ) PROPERTY(maxGridSize[2], MaxGridDimZ)
  PROPERTY(sharedMemPerBlock, MaxSharedMemoryPerBlock) PROPERTY(regsPerBlock, MaxRegistersPerBlock)
  PROPERTY(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)
  PROPERTY(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor)
  PROPERTY(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)
  PROPERTY(totalConstMem, TotalConstantMemory)
  return 0;
}
long cudaGetDeviceProperties_v2(struct cudaDeviceProp *p) { return cudaGetDeviceProperties(p); }
