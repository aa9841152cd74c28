// nvcuda::wmma against loops, on small integers that every type holds exactly.
#pragma once
#include "expect.h"

#include <mma.h>

#include <vector>

namespace wmma = nvcuda::wmma;

constexpr int PITCH = 48, AREA = PITCH * PITCH;

template <class Layout> int place(int row, int column) {
  return std::is_same<Layout, wmma::row_major>::value ? row * PITCH + column : column * PITCH + row;
}

// d = a b + 2 c + a b, where c is in rows and d in columns.
template <int M, int N, int K, class Element, class LayoutA, class LayoutB, class In, class Out>
__global__ void multiply(const In *a, const In *b, const Out *c, Out *d) {
  wmma::fragment<wmma::matrix_a, M, N, K, Element, LayoutA> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Element, LayoutB> right;
  wmma::fragment<wmma::accumulator, M, N, K, Out> sum, given;
  wmma::load_matrix_sync(left, a, PITCH);
  wmma::load_matrix_sync(right, b, PITCH);
  wmma::load_matrix_sync(given, c, PITCH, wmma::mem_row_major);
  wmma::fill_fragment(sum, 0);
  wmma::mma_sync(sum, left, right, sum);
  for (int i = 0; i < sum.num_elements; i++) sum.x[i] += given.x[i] + given.x[i];
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(d, sum, PITCH, wmma::mem_col_major);
}

template <class T> T *matrix_of(unsigned seed, std::vector<int> &values) {
  std::vector<T> converted;
  for (int i = 0; i < AREA; i++) values.push_back((seed = seed * 1103515245 + 12345) >> 29), converted.push_back(T(values[i]));
  T *copy;
  OK(cudaMalloc(&copy, AREA * sizeof(T)));
  OK(cudaMemcpy(copy, converted.data(), AREA * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

template <int M, int N, int K, class In, class Out, class LayoutA, class LayoutB, class Element = In> void check_product() {
  std::vector<int> a, b, c, before;
  std::vector<Out> found(AREA);
  Out *d = matrix_of<Out>(4, before);
  multiply<M, N, K, Element, LayoutA, LayoutB><<<1, 32>>>(matrix_of<In>(1, a), matrix_of<In>(2, b), matrix_of<Out>(3, c), d);
  OK(cudaMemcpy(found.data(), d, AREA * sizeof(Out), cudaMemcpyDeviceToHost));
  for (int at = 0; at < AREA; at++) {
    int row = at % PITCH, column = at / PITCH, sum = c[row * PITCH + column];
    for (int k = 0; k < K; k++) sum += a[place<LayoutA>(row, k)] * b[place<LayoutB>(k, column)];
    EXPECT(float(found[at]) == (row < M && column < N ? 2 * sum : before[at]));
  }
}
