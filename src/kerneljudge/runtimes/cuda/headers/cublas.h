// cuBLAS's products. `cublas.py` has PyTorch compute them.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

typedef struct cublasContext *cublasHandle_t;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I = 72, CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
};

extern "C" {
cublasStatus_t cublasCreate(cublasHandle_t *);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k, const void *alpha,
    const void *a, cudaDataType, int lda, long long, const void *b, cudaDataType, int ldb, long long,
    const void *beta, void *c, cudaDataType, int ldc, long long, int batch, int compute, cublasGemmAlgo_t);
}
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
inline const char *cublasGetStatusString(cublasStatus_t status) { return status ? "invalid value" : "success"; }

inline cublasStatus_t cublasGemmEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
    int ldb, const void *beta, void *c, cudaDataType c_type, int ldc, int compute, cublasGemmAlgo_t how) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                    ldb, 0, beta, c, c_type, ldc, 0, 1, compute, how);
}

#define KERNELJUDGE_GEMM(letter, T, TYPE) \
  inline cublasStatus_t cublas##letter##gemmStridedBatched( \
      cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k, \
      const T *alpha, const T *a, int lda, long long a_step, const T *b, int ldb, long long b_step, \
      const T *beta, T *c, int ldc, long long c_step, int batch) { \
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, TYPE, lda, a_step, b, TYPE, \
                                      ldb, b_step, beta, c, TYPE, ldc, c_step, batch, TYPE, CUBLAS_GEMM_DEFAULT); \
  } \
  inline cublasStatus_t cublas##letter##gemm( \
      cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k, \
      const T *alpha, const T *a, int lda, const T *b, int ldb, const T *beta, T *c, int ldc) { \
    return cublas##letter##gemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, \
                                              beta, c, ldc, 0, 1); \
  }
KERNELJUDGE_GEMM(S, float, CUDA_R_32F)
KERNELJUDGE_GEMM(D, double, CUDA_R_64F)
KERNELJUDGE_GEMM(H, __half, CUDA_R_16F)
