// Stands for cuBLAS. A product is split along K: one kernel fills the workspace, and another makes C of that. A kernel of
// the mock driver's has one argument, so the first gets A, unless the handle has it find its operands in the workspace.
struct handle { void (*launch)(const char *, void *); void *workspace; int hides; };

int cublasGetPointerMode_v2(struct handle *handle, int *mode) { return *mode = 0; }
int cublasSetWorkspace_v2(struct handle *handle, void *workspace, unsigned long bytes) { return handle->workspace = workspace, 0; }
int cublasSgemm_v2(struct handle *handle, int turns_a, int turns_b, int m, int n, int k, void *alpha, void *a, int lda, void *b,
                   int ldb, void *beta, void *c, int ldc) {
  handle->launch("split", handle->hides ? handle->workspace : a), handle->launch("reduce", c);
  return 0;
}
