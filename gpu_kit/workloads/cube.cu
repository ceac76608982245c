__global__ void cube_each(float *values) {
  float value = values[threadIdx.x];
  values[threadIdx.x] = value * value * value;
}

extern "C" int cube(float *values, int count) {
  cube_each<<<1, count>>>(values);
  return cudaGetLastError() | cudaDeviceSynchronize();
}
